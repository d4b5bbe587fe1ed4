"""The default model for tables."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def mlp(inputs: int, hidden: Sequence[int], classes: int) -> nn.Module:
    """Dense layers with ReLU between them, returning logits."""
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise([inputs, *hidden, classes]):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
