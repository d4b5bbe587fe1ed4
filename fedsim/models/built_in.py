"""The built-in models, by name."""

import math
from collections.abc import Sequence
from typing import cast

from torch import nn

from fedsim.models.cnn import Cnn
from fedsim.models.mlp import mlp
from fedsim.models.tokens import Bag, TextCnn


def built_in(
    name: str, hidden: Sequence[int], size: int | tuple[int, ...], outputs: int
) -> nn.Module:
    if isinstance(size, tuple):
        if name == "cnn":
            return Cnn(size, outputs)
        layers = cast(nn.Sequential, mlp(math.prod(size), hidden, outputs))
        return nn.Sequential(nn.Flatten(), *layers)
    if name == "mlp":
        return mlp(size, hidden, outputs)
    return (TextCnn if name == "text" else Bag)(size, outputs)
