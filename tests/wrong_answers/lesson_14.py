"""Plausible mistakes in lesson 14's exercises."""

import torch

WRONG = {
    "settled": [
        lambda x, a, omega: (omega * x + a @ x) / (omega + a.sum(dim=1, keepdim=True)),
        lambda x, a, omega: torch.linalg.solve(torch.diag(omega + a.sum(dim=1)) - a, x),
        lambda x, a, omega: torch.linalg.solve(torch.diag(omega + a.sum(dim=0)) - a, omega * x),
    ],
    "certain_shift": [
        lambda x_bar, m: x_bar - m.mean(dim=0),
        lambda x_bar, m: x_bar - x_bar @ torch.linalg.pinv(m) @ m,
        lambda x_bar, m: x_bar - m[(m - x_bar).norm(dim=1).argmin()],
    ],
    "break_even": [
        lambda recall, false_alarms, accuracy: false_alarms * accuracy / recall,
        lambda recall, false_alarms, accuracy: false_alarms / (recall + false_alarms),
        lambda recall, false_alarms, accuracy: recall / (recall + false_alarms * accuracy),
    ],
}
