"""Plausible mistakes in lesson 06's exercises."""

import math

from torch.nn.functional import cross_entropy

import dalab


def rounds_down(B, p, epsilon, goal):
    return int(B / (1 + p * (p - goal) / (epsilon * (goal - epsilon))))


def counts_the_mistakes_twice(B, p, epsilon, goal):
    return math.ceil(B * epsilon * (goal - epsilon) / (p * (p - goal)))


def takes_the_mean_probability(B, p, epsilon, goal):
    return math.ceil(B * (goal - epsilon) / (p - epsilon))


def confident_sum(Z):
    confidence, guess = Z.softmax(dim=1).max(dim=1)
    passes = confidence >= 0.8
    return cross_entropy(Z[passes], guess[passes], reduction="sum"), passes.sum()


class MeanOfTheConfident(dalab.Method):
    def loss(self, batch):
        total, count = confident_sum(batch.target_logits)
        return total / count


class GuardedMeanOfTheConfident(dalab.Method):
    def loss(self, batch):
        total, count = confident_sum(batch.target_logits)
        return total / count.clamp(min=1)


class DetachesEverything(dalab.Method):
    def loss(self, batch):
        return confident_sum(batch.target_logits.detach())[0] / len(batch.target_logits)


WRONG = {
    "mistakes_wanted": [rounds_down, counts_the_mistakes_twice, takes_the_mean_probability],
    "PseudoLabels": [MeanOfTheConfident, GuardedMeanOfTheConfident, DetachesEverything],
}
