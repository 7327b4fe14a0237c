"""`auto`'s steps put together: from a backbone's features to what its classifier reads."""

import torch
from torch import Tensor, nn

from dalab.auto import space
from dalab.auto.geometry import class_means, nearest, thinned, unit
from dalab.auto.threshold import NOT_CHECKED, UNKNOWN
from dalab.engine.runtime import in_chunks

SOURCE_VOTES = 5.0  # a source class's mean counts as this many checked examples
RIDGE = 1.0
FW = 3.0


def anchors(prototypes: Tensor, target: Tensor) -> Tensor:
    """Each class as the target shows it: the mean of the examples that are most like it.

    Comparing with these, and not with the source, keeps the domain gap from counting against every
    example. The less like its class an anchor is, the shorter it is, so an absent class claims little.
    """
    closest = nearest(prototypes, target, max(3, len(target) // (3 * len(prototypes))))[1]
    look_alikes = unit(target[closest].mean(dim=1))
    return look_alikes * (look_alikes * prototypes).sum(dim=1, keepdim=True).clamp(min=0).sqrt()


class Adapter(nn.Module):
    """Whitens both domains; shifts and smooths the target, and says how familiar it looks."""

    def __init__(self) -> None:
        super().__init__()
        self.whiten, self.neighbours = space.Whitening(), space.Neighbours()
        # The target is seen in two views, shifted and as it is. These have an entry for each.
        self.shifts, self.samples = nn.Buffer(torch.empty(0)), nn.Buffer(torch.empty(0))
        self.anchors = nn.Buffer(torch.empty(0))
        self.prototypes, self.counts = nn.Buffer(torch.empty(0)), nn.Buffer(torch.empty(0))
        self.correction = nn.Buffer(torch.empty(0))  # of the familiarity, by checked labels
        self.adapts = nn.Buffer(torch.tensor(True))

    def fit(self, source: Tensor, y_s: Tensor, target: Tensor, checked: Tensor, width: int) -> None:
        """`checked` has a class number, UNKNOWN or NOT_CHECKED for each target example."""
        self.whiten.fit(source, y_s, thinned(target), width)
        means, sample = class_means(self.whiten(source), y_s), self.whiten(thinned(target))
        self.neighbours.fit(sample, len(means))
        edges = self.neighbours.edges(sample)
        shift, self.counts = space.fit_shift(sample, edges, means)
        self.shifts = torch.stack([shift, torch.zeros_like(shift)])
        self.samples = torch.stack([space.smoothed(unit(sample - s), edges) for s in self.shifts])
        self.prototypes, self.correction = unit(means), torch.zeros_like(shift)
        self._anchor()
        if (given := checked != NOT_CHECKED).any():
            self._learn_from(target[given], checked[given], means)

    def _anchor(self) -> None:
        self.anchors = torch.stack([anchors(self.prototypes, unit(x)) for x in self.samples])

    def _learn_from(self, x: Tensor, labels: Tensor, means: Tensor) -> None:
        """Choose between adapting and not; then correct the classes, and the familiarity."""
        adapted, plain = (
            (view @ self.prototypes.T).argmax(dim=1) == labels
            for view in (self(x)[0], self.whiten(x))
        )
        lost, won = int((plain & ~adapted).sum()), int((adapted & ~plain).sum())
        self.adapts = torch.tensor(lost - won <= 2 * (lost + won) ** 0.5)  # unless beyond chance

        known, x_checked = labels != UNKNOWN, self(x)[0]
        K = max(len(means), int(labels.max()) + 1)  # a checked label may name a new class
        totals = x.new_zeros(K, means.shape[1]).index_add_(0, labels[known], x_checked[known])
        totals[: len(means)] += SOURCE_VOTES * self.prototypes
        self.prototypes = unit(totals)
        self.counts = (unit(self.samples[0]) @ self.prototypes.T).argmax(1).bincount(
            minlength=K
        ) + 0.0
        self._anchor()
        if known.any() and not known.all():
            # Ridge regression of "is known" on the features, for what the familiarity gets wrong.
            familiarity = self(x)[1]
            step = FW * familiarity.std()
            errors = step * (known.float() - known.float().mean()) - (
                familiarity - familiarity.mean()
            )
            kernel = x_checked @ x_checked.T + RIDGE * torch.eye(len(x))
            self.correction = x_checked.T @ torch.linalg.solve(kernel, errors)

    def forward(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """The features that the classifier reads, and the familiarity, of target examples."""
        both = in_chunks(self._read, self.whiten(target))
        return both[:, :-1], both[:, -1]

    def _read(self, x: Tensor) -> Tensor:
        edges = self.neighbours.edges(x)
        views = torch.stack(
            [
                unit(space.average(unit(x - shift), edges, sample))
                for shift, sample in zip(self.shifts, self.samples, strict=True)
            ]
        )
        features = views[0] if self.adapts else x
        familiarity = (views @ self.anchors.mT).amax(dim=2).mean(dim=0) + features @ self.correction
        return torch.cat([features, familiarity[:, None]], dim=1)
