"""What makes training quick on a processor. None of it changes what is computed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def one_thread() -> Iterator[None]:
    """For small models, which gain little from more threads and can lose a great deal.

    Threads meet after every operation. On a busy machine, each meeting waits some milliseconds
    for a thread's turn on a core, which is far longer than a small operation takes.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class QuickDropout(nn.Dropout):
    """torch draws a random number for each entry, which is half of a step on frozen features.

    Here each 64-bit number decides four entries.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.device.type == "cpu"):
            return super().forward(x)
        bits = torch.randint(-(2**63), 2**63 - 1, (x.numel() // 4 + 1,))
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)  # even on [−2¹⁵, 2¹⁵)
        kept = draws >= int(self.p * 2**16) - 2**15
        return (x * kept.view(torch.uint8).to(x.dtype)).div_(1 - self.p)
