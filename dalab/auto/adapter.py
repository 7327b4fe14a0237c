"""`auto`'s steps put together: from a backbone's features to what its classifier reads."""

import torch
from torch import Tensor, nn

from dalab.auto import space
from dalab.auto.geometry import class_means, nearest, thinned, unit
from dalab.auto.threshold import NOT_CHECKED, UNKNOWN
from dalab.engine.runtime import in_chunks

SOURCE_VOTES = 20  # a source class's mean counts as this many checked examples
THIN = 100  # a target of this size is adapted by half
ANCHOR_POWER = 0.6  # how much an anchor is shortened for being unlike its class


def anchors(prototypes: Tensor, target: Tensor) -> Tensor:
    """Each class as the target shows it: the mean of the examples that are most like it.

    Comparing with these, and not with the source, keeps the domain gap from counting against every
    example. An anchor that is unlike its class is short, so that an absent class claims little.
    """
    closest = nearest(prototypes, target, max(3, len(target) // (3 * len(prototypes))))[1]
    look_alikes = unit(target[closest].mean(dim=1))
    likeness = (look_alikes * prototypes).sum(dim=1, keepdim=True)
    return look_alikes * likeness.clamp(min=0) ** ANCHOR_POWER


def correction(x: Tensor, familiarity: Tensor, known: Tensor) -> Tensor:
    """A linear term that mends the familiarity of checked examples, by ridge regression."""
    wanted = 3 * familiarity.std() * known  # known ones well above unknown ones
    errors = wanted - familiarity
    return x.T @ torch.linalg.solve(x @ x.T + torch.eye(len(x)), errors - errors.mean())


class Adapter(nn.Module):
    """Whitens both domains; shifts and smooths the target, and says how familiar it looks."""

    shifts: Tensor  # the target is seen in two views, shifted and as it is: an entry for each
    samples: Tensor  # the smoothed sample of the target, in each view
    anchors: Tensor  # for each class, in each view
    prototypes: Tensor  # where the classifier starts
    counts: Tensor  # how many target examples each class seems to have
    correction: Tensor  # of the familiarity, by checked labels
    adapts: Tensor  # false if checked labels show that adapting does harm

    def __init__(self) -> None:
        super().__init__()
        self.whiten, self.neighbours = space.Whitening(), space.Neighbours()
        for name in ("shifts", "samples", "anchors", "prototypes", "counts", "correction"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("adapts", torch.tensor(True))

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
            self._learn_from(target[given], checked[given])

    def _anchor(self) -> None:
        self.anchors = torch.stack([anchors(self.prototypes, unit(x)) for x in self.samples])

    def _learn_from(self, x: Tensor, labels: Tensor) -> None:
        """Choose between adapting and not; then correct the classes, and the familiarity."""
        adapted = (self(x)[0] @ self.prototypes.T).argmax(dim=1) == labels
        plain = (self.whiten(x) @ self.prototypes.T).argmax(dim=1) == labels
        lost, won = int((plain & ~adapted).sum()), int((adapted & ~plain).sum())
        self.adapts = torch.tensor(lost - won <= 2 * (lost + won) ** 0.5)  # unless beyond chance

        known, features = labels != UNKNOWN, self(x)[0]
        K = max(len(self.prototypes), int(labels.max()) + 1)  # a label may name a new class
        totals = x.new_zeros(K, features.shape[1]).index_add_(0, labels[known], features[known])
        totals[: len(self.prototypes)] += SOURCE_VOTES * self.prototypes
        self.prototypes = unit(totals)
        nearest_class = (self.samples[0] @ self.prototypes.T).argmax(dim=1)
        self.counts = nearest_class.bincount(minlength=K).float() if self.adapts else torch.ones(K)
        self._anchor()
        if known.any() and not known.all():
            self.correction = correction(features, self(x)[1], known)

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
        # The less of the target there is to learn from, the more an example stays as it came.
        doubt = (THIN / self.samples.shape[1]) ** 2
        features = unit(views[0] + doubt * x) if self.adapts else x
        familiarity = (views @ self.anchors.mT).amax(dim=2).mean(dim=0) + features @ self.correction
        return torch.cat([features, familiarity[:, None]], dim=1)
