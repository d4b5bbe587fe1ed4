"""The state of live objects as plain values and tensors, and the way back.

A snapshot names no class and holds no code. Objects are built as at the start of a run, and then
filled in. An object's state is its `state_dict()`, or the attributes that it lists in `SAVED`, or
else all of its attributes.
"""

import inspect
import logging
from collections import OrderedDict
from collections.abc import Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np
import torch

from fedsim.errors import InputError
from fedsim.federation import records

Tensors = dict[str, torch.Tensor]

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_CONSTANT = (type, partial, ModuleType, Enum, PurePath, logging.Logger, np.dtype, torch.device)


class Camera:
    """Takes snapshots of `parts`, which must be as they are at the start of a run."""

    def __init__(self, parts: Mapping[str, object]) -> None:
        self._parts = dict(parts)
        self._rebuilt: dict[int, object] = {}
        self._tensors: Tensors = {}
        self._starting = True
        self.take()
        self._starting = False

    def take(self) -> tuple[Any, Tensors]:
        """A tree for JSON, and the tensors that it names."""
        self._tensors = {}
        try:
            tree = {name: self._shot(part, name) for name, part in self._parts.items()}
        except RecursionError:
            raise _unsaveable("an object that refers to itself") from None
        tensors, self._tensors = self._tensors, {}
        return tree, tensors

    def restore(self, tree: Any, tensors: Tensors) -> None:
        for name, part in self._parts.items():
            _restored(part, tree[name], tensors)

    def _shot(self, value: Any, place: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "number"
            return value.item() if type(value) is np.float64 else {kind: self._kept(value)}
        if isinstance(value, torch.Tensor):
            return {"tensor": self._kept(value)}
        if isinstance(value, bytes):
            return {"bytes": self._kept(np.frombuffer(value, np.uint8))}
        if records.is_record(value):
            return {"record": self._shot(records.packed(value), place)}
        if type(value) in _SEQUENCES.values():
            return {type(value).__name__: [self._shot(each, place) for each in value]}
        if type(value) in (dict, OrderedDict):
            pairs = value.items()
            return {"dict": [[self._shot(k, place), self._shot(v, place)] for k, v in pairs]}
        if inspect.ismethod(value):
            return {"method": self._shot(value.__self__, place)}
        self._check_rebuilt(value, place)
        if inspect.isroutine(value) or isinstance(value, _CONSTANT):
            return {"constant": None}
        return {"object": self._shot(self._state_of(value, place), type(value).__name__)}

    def _state_of(self, value: Any, place: str) -> dict[Any, Any]:
        if isinstance(value, np.random.Generator):
            return dict(value.bit_generator.state)
        if hasattr(value, "load_state_dict"):
            return dict(value.state_dict())
        if isinstance(value, dict):
            return dict(value)
        if not hasattr(value, "__dict__") or isinstance(value, list | tuple | set):
            raise _unsaveable(f"the {type(value).__name__} in {place}")
        return _listed(value) if hasattr(value, "SAVED") else dict(vars(value))

    def _check_rebuilt(self, value: object, place: str) -> None:
        if self._starting:
            self._rebuilt[id(value)] = value
        elif id(value) not in self._rebuilt:
            raise _unsaveable(f"the {type(value).__name__} that {place} made during the run")

    def _kept(self, values: Any) -> str:
        tensor = (
            values.detach().cpu() if torch.is_tensor(values) else torch.tensor(np.array(values))
        )
        self._tensors[name := str(len(self._tensors))] = tensor.clone().contiguous()
        return name


def _listed(value: Any) -> dict[str, Any]:
    """These names are part of the stored format."""
    return {name.lstrip("_"): vars(value)[name] for name in value.SAVED}


def _unsaveable(what: str) -> InputError:
    return InputError(
        f"A checkpoint cannot hold {what}. Give your strategy, mod or attack the methods "
        "state_dict() and load_state_dict(), with arrays and numbers only, or drop --checkpoint."
    )


def _restored(fresh: Any, tree: Any, tensors: Tensors) -> Any:
    """`fresh` is what stands in this place at the start of a run, if anything does."""
    if not isinstance(tree, dict):
        return tree
    [(kind, content)] = tree.items()
    match kind:
        case "array" | "number":
            return tensors[content].numpy().copy()[... if kind == "array" else ()]
        case "tensor":
            if torch.is_tensor(fresh) and fresh.shape == tensors[content].shape:
                fresh.detach().copy_(tensors[content])  # An optimiser may hold it too.
                return fresh
            return tensors[content].clone()
        case "bytes":
            return tensors[content].numpy().tobytes()
        case "record":
            return records.unpacked(_restored(None, content, tensors))
        case "dict":
            known = fresh if isinstance(fresh, dict) else {}
            keys = [_restored(None, key, tensors) for key, _ in content]
            pairs = zip(keys, content, strict=True)
            return {key: _restored(known.get(key), value, tensors) for key, (_, value) in pairs}
        case "constant":
            return fresh
        case "method":
            _restored(fresh.__self__, content, tensors)
            return fresh
        case "object":
            _fill(fresh, content, tensors)
            return fresh
    earlier = dict(enumerate(fresh)) if isinstance(fresh, list | tuple) else {}
    return _SEQUENCES[kind](
        _restored(earlier.get(at), each, tensors) for at, each in enumerate(content)
    )


def _fill(fresh: Any, tree: Any, tensors: Tensors) -> None:
    if isinstance(fresh, np.random.Generator):
        fresh.bit_generator.state = _restored(None, tree, tensors)
    elif hasattr(fresh, "load_state_dict"):
        fresh.load_state_dict(_restored(None, tree, tensors))
    elif hasattr(fresh, "SAVED"):
        state = _restored(_listed(fresh), tree, tensors)
        vars(fresh).update({name: state[name.lstrip("_")] for name in fresh.SAVED})
    else:
        entries = fresh if isinstance(fresh, dict) else vars(fresh)
        state = _restored(entries, tree, tensors)
        entries.clear()
        dict.update(entries, state)
