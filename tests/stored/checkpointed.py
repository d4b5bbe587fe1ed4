"""The runs whose checkpoints are stored, each killed after its tenth round."""

import numpy as np
from flwr.serverapp.strategy import FedAvgM
from torch import nn

from tests.support import QUICK, people, reviews


def frozen_and_tied(inputs, classes):
    first, tied = nn.Linear(inputs, 8).requires_grad_(False), nn.Linear(8, 8)
    return nn.Sequential(first, tied, nn.BatchNorm1d(8), nn.ReLU(), tied, nn.Linear(8, classes))


def with_momentum():
    return FedAvgM(server_momentum=0.3)


class RunningMean:
    def __init__(self):
        self.mean, self.rounds = np.zeros(2), 0

    def __call__(self, observed):
        self.rounds += 1
        self.mean += (observed.gradients["5.bias"] - self.mean) / self.rounds
        return self.rounds + self.mean[0]


_SHORT = QUICK | {"rounds": 24, "warmup": 0}
_STATEFUL = {"aggregation": "sketch", "compression": 1, "strategy": "FedAvgM", "active": True}
_TEXT = {"text": "text", "vocabulary": 20, "attack": "membership", "candidates": 40, "clients": 2}
_OWN = {
    "model": frozen_and_tied,
    "strategy": with_momentum,
    "method": ["batch-norm", RunningMean()],
}
RUNS = {
    "property": (people, _SHORT | _STATEFUL),
    "membership": (
        reviews,
        _SHORT | _TEXT | {"model": "bag", "defence": "dp:noise=0.001", "active": True},
    ),
    "own": (people, _SHORT | _OWN),
}
