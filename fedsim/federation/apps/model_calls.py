"""Keeps what an app's model reads and gives while it trains, and a copy of the model itself."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.core.errors import InputError
from fedsim.federation.apps.choosing import RowChoice
from fedsim.federation.apps.discovery import TrainingData
from fedsim.federation.apps.watching import Finished
from fedsim.models.layers import trainable
from fedsim.models.outputs import logits_of

TOKENS = "input_ids"
_BESIDE_TOKENS = {"attention_mask", "token_type_ids", "labels"}
_MOST_KEPT = 2_048


@dataclass
class ModelCall:
    """One batch. Texts are padded with 0, and a language model's outputs are not kept."""

    records: NDArray[Any]
    outputs: Floats
    errors: Floats
    """The loss, differentiated by the outputs."""


class ModelCalls(RowChoice):
    """The model is the first trained module that a step calls from outside any other."""

    def __init__(
        self, data: TrainingData, rows: Ints, *, copies: bool = False, stops: bool = False
    ) -> None:
        """It `stops` the app once the model has read as many records as there are rows."""
        super().__init__(data, rows)
        self.calls: list[ModelCall] = []
        self.examples = self.steps = 0
        self.model: nn.Module | None = None
        """As it was at its first call, if this watcher `copies` it."""
        self.keyword: str | None = None
        """The name under which the model takes the records, if not by position."""
        self.refusal = ""
        self._copies, self._stops, self._inside = copies, stops, 0
        self._pending: list[ModelCall] = []
        """The calls of `_called` since the last step."""
        self._called: nn.Module | None = None

    def after_backward(self) -> None:
        super().after_backward()
        if self.examples < min(_MOST_KEPT, len(self.rows)):
            self.calls += self._pending
        self.examples += sum(len(call.records) for call in self._pending)
        self.steps += bool(self._pending)
        self._pending = []
        if self._stops and self.examples >= len(self.rows):
            raise Finished

    def batch_given(self, loader: Any) -> None:
        super().batch_given(loader)
        self._pending = []  # The last calls led to no step.

    @contextmanager
    def watching(self) -> Iterator[None]:
        call = nn.Module.__call__

        def calling(module: nn.Module, *arguments: Any, **named: Any) -> Any:
            is_model = not self._inside and torch.is_grad_enabled() and bool(trainable(module))
            is_model = is_model and (not self._pending or module is self._called)
            if is_model and self._copies and self.model is None:
                self.model = _bare_copy(module)
            self._inside += 1
            try:
                output = call(module, *arguments, **named)
            finally:
                self._inside -= 1
            if is_model:
                self._called = module
                self._keep({**dict(enumerate(arguments)), **named}, output)
            return output

        with patch.object(nn.Module, "__call__", calling), super().watching():
            yield

    def _keep(self, arguments: Mapping[Any, Any], output: Any) -> None:
        given = {name: each for name, each in arguments.items() if name not in _BESIDE_TOKENS}
        if len(given) != 1 or not torch.is_tensor(records := next(iter(given.values()))):
            self.refusal = "its model does not take its records as one tensor"
            return
        if not (records.ndim > 1 if records.is_floating_point() else records.ndim == 2):
            self.refusal = f"its model takes {records.dtype} of shape {tuple(records.shape)}"
            return
        try:
            logits = logits_of(output)
        except InputError:
            self.refusal = "no tensor that its model gives is clearly the logits"
            return
        [name] = given
        self.keyword = name if isinstance(name, str) else None
        if (mask := arguments.get("attention_mask")) is not None:
            records = records * mask
        kind = torch.float32 if records.is_floating_point() else torch.int64
        has_few = records.is_floating_point() or logits.ndim < 3
        outputs = _flat(logits) if has_few else np.zeros((len(records), 1), np.float32)
        call = ModelCall(
            records.detach().to("cpu", kind).numpy().copy(), outputs, np.zeros_like(outputs)
        )
        self._pending.append(call)
        if has_few and logits.requires_grad:
            logits.register_hook(lambda errors: setattr(call, "errors", _flat(errors)))  # type: ignore[no-untyped-call]


def _flat(tensor: torch.Tensor) -> Floats:
    return tensor.detach().to("cpu", torch.float32).reshape(len(tensor), -1).numpy().copy()


def _bare_copy(module: nn.Module) -> nn.Module:
    """Without the hooks by which Opacus, for one, gathers each row's gradient."""
    bare = copy.deepcopy(module)
    for layer in bare.modules():
        layer._forward_hooks.clear()
        layer._backward_hooks.clear()
    return bare.to("cpu", torch.float32)
