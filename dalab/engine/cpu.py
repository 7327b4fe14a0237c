"""What makes training quick on a processor. None of it changes what is computed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_spare_threads = 1  # how many there were before `keep_to_one_thread`


def keep_to_one_thread() -> None:
    """From now on only large work, such as a pretrained backbone's, gets the other threads."""
    global _spare_threads
    _spare_threads = max(_spare_threads, torch.get_num_threads())
    torch.set_num_threads(1)


@contextmanager
def threads(small: bool) -> Iterator[None]:
    """One thread for small work, which gains little from more and can lose a great deal.

    Threads meet after every operation. On a busy machine, each meeting waits some milliseconds
    for a thread's turn on a core, which is far longer than a small operation takes.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if small else max(before, _spare_threads))
    try:
        yield
    finally:
        torch.set_num_threads(before)


class FlatBatchNorm(nn.BatchNorm2d):
    """BatchNorm, then Flatten. Its gradient is several times slower if the two differ in layout."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.contiguous()).flatten(1)


class QuickDropout(nn.Dropout):
    """torch draws a random number for each entry, which is half of a step on frozen features.

    Here each 64-bit number decides four entries.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.device.type == "cpu"):
            return super().forward(x)
        bits = torch.randint(-(2**63), 2**63 - 1, (x.numel() // 4 + 1,))
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)  # even on [−2¹⁵, 2¹⁵)
        kept = draws.ge_(int(self.p * 2**16) - 2**15)  # in place, since booleans convert slowly
        return kept.to(x.dtype).mul_(x).div_(1 - self.p)
