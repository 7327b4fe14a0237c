"""Plausible mistakes in lesson 02's exercises."""

import torch


def resoften(P, T):
    """Treats probabilities as logits."""
    return (P / T).softmax(dim=1)


def cross_entropy_gradient(z, label, T):
    """Forgets the chain rule's 1 / T."""
    return (z / T).softmax(dim=0) - torch.eye(len(z))[label]
