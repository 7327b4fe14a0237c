"""Plausible mistakes in lesson 02's exercises."""

import torch

WRONG = {
    "resoften": [lambda P, T: (P / T).softmax(dim=1), lambda P, T: P ** (1 / T)],
    "cross_entropy_gradient": [
        lambda z, label, T: (z / T).softmax(dim=0) - torch.eye(len(z))[label],
        lambda z, label, T: (torch.eye(len(z))[label] - (z / T).softmax(dim=0)) / T,
    ],
}
