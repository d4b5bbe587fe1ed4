"""The job that every simulator is given, and the plain torch loop that does it.

It imports nothing of fedsim's, since pfl-research runs in an environment of its own.
"""

import time

import numpy as np
import torch
from torch import nn

BATCH, LR, ROWS = 32, 0.1, 5_000
PIXELS, HIDDEN, CLASSES = 784, 128, 10

rng = np.random.default_rng(0)


def mlp():
    return nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))


def table():
    return rng.random((ROWS, PIXELS), np.float32), rng.integers(CLASSES, size=ROWS)


def per_round(times):
    """From the times at which rounds ended. The first round, with any start-up, is left out."""
    return (times[-1] - times[0]) / (len(times) - 1)


def plain_loop(module, features, labels, clients, rounds):
    """Seconds a round: each client loads the model and takes a step, and the steps are averaged."""
    features, labels = torch.from_numpy(features), torch.from_numpy(labels)
    optimizer, times = torch.optim.SGD(module.parameters(), LR), []
    shared = {name: value.clone() for name, value in module.state_dict().items()}
    for _ in range(rounds):
        total = {name: torch.zeros_like(value) for name, value in shared.items()}
        for _ in range(clients):
            module.load_state_dict(shared)
            rows = rng.integers(len(labels), size=BATCH)
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(features[rows]), labels[rows]).backward()
            optimizer.step()
            for name, value in module.state_dict().items():
                total[name] += value
        shared = {name: value / clients for name, value in total.items()}
        times.append(time.perf_counter())
    return per_round(times)
