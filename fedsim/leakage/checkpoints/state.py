"""The state of live objects as plain values and tensors, and the way back.

A state names no class and holds no code. Objects are built as at the start of a run, and are then
filled in where they are. Each of fedsim's parts has a `state_dict()` and a `STATE_VERSION`. The
state of a user's object without a `state_dict()` is all of its attributes.
"""

import inspect
import logging
import random
from collections import OrderedDict, deque
from collections.abc import Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

import numpy as np
import torch

from fedsim.core.errors import InputError
from fedsim.federation import records

Tensors = dict[str, torch.Tensor]

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_CONSTANT = (type, ModuleType, Enum, PurePath, logging.Logger, np.dtype, torch.device)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


class StateWriter:
    """Writes down the state of `parts`, which must be as they are at the start of a run."""

    def __init__(self, parts: Mapping[str, object]) -> None:
        self._parts = dict(parts)
        self._there_at_start: dict[int, object] = {}
        self._tensors: Tensors = {}
        self._met: dict[int, tuple[object, dict[str, Any]]] = {}
        self._starting = True
        self.initial = self.write()[0]
        """The parts' plain values at the start, without what may be drawn at random."""
        self._starting = False

    def write(self) -> tuple[Any, Tensors]:
        """A tree for JSON, and the tensors that it names."""
        try:
            tree = {name: self._tree(part, name) for name, part in self._parts.items()}
            return tree, self._tensors
        except RecursionError:
            raise _unsaveable("an object that refers to itself") from None
        finally:
            self._tensors, self._met = {}, {}

    def _tree(self, value: Any, place: str) -> Any:
        if value is None or type(value) in (bool, int, float, str, np.float64):
            return value
        if id(value) in self._met:  # What two places share, they share again afterwards.
            first = self._met[id(value)][1]
            return {"same": first.setdefault("id", list(self._met).index(id(value)))}
        node = self._node(value, place)
        if isinstance(value, list | dict | set | np.ndarray | torch.Tensor):
            self._met[id(value)] = value, node
        return node

    def _node(self, value: Any, place: str) -> dict[str, Any]:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return {"array" if isinstance(value, np.ndarray) else "number": self._stored(value)}
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided:
                raise _unsaveable(f"the sparse tensor in {place}")
            return {"tensor": self._stored(value)}
        if isinstance(value, bytes):
            return {"bytes": self._stored(np.frombuffer(value, np.uint8))}
        if records.is_record(value):
            return {"record": self._tree(records.packed(value), place)}
        if type(value) in _SEQUENCES.values():
            ordered = sorted(value, key=repr) if isinstance(value, set) else value
            return {type(value).__name__: [self._tree(each, place) for each in ordered]}
        if type(value) in (dict, OrderedDict):
            pairs = value.items()
            return {"dict": [[self._tree(k, place), self._tree(v, place)] for k, v in pairs]}
        if inspect.ismethod(value):
            return {"method": self._tree(value.__self__, place)}
        if self._starting:
            self._there_at_start[id(value)] = value
        elif id(value) not in self._there_at_start:
            raise _unsaveable(f"the {type(value).__name__} that {place} made during the run")
        drawn = self._starting and isinstance(value, _GENERATORS)
        if drawn or inspect.isroutine(value) or isinstance(value, _CONSTANT):
            return {"constant": None}
        if (state := _state_of(value)) is None:
            raise _unsaveable(f"the {type(value).__name__} in {place}")
        node = {"object": self._tree(state, type(value).__name__)}
        if hasattr(value, "STATE_VERSION") and not self._starting:
            node["version"] = value.STATE_VERSION
        return node

    def _stored(self, values: Any) -> str:
        tensor = (
            values.detach().cpu() if torch.is_tensor(values) else torch.tensor(np.array(values))
        )
        self._tensors[name := str(len(self._tensors))] = tensor.clone().contiguous()
        return name


def _unsaveable(what: str) -> InputError:
    return InputError(
        f"A checkpoint cannot hold {what}. Give your strategy, mod or attack the methods "
        "state_dict() and load_state_dict(), with arrays and numbers only, or drop --checkpoint."
    )


def _state_of(value: Any) -> Any:
    """None if it cannot be read."""
    match value:
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState() | torch.Generator():
            return value.get_state()
        case random.SystemRandom():
            return ()
        case random.Random():
            return value.getstate()
        case partial():
            return value.func, value.args, dict(value.keywords)
        case _ if hasattr(value, "load_state_dict"):
            return dict(value.state_dict())
        case dict():
            return dict(value)
        case deque():
            return list(value)
        case _ if hasattr(value, "__dict__") and not isinstance(value, list | tuple | set):
            return dict(vars(value))
    return None


def _set_state(fresh: Any, state: Any) -> None:
    match fresh:
        case np.random.Generator():
            fresh.bit_generator.state = state
        case np.random.RandomState() | torch.Generator():
            fresh.set_state(state)
        case random.SystemRandom():
            pass
        case random.Random():
            fresh.setstate(state)
        case partial():
            fresh.__setstate__((*state, vars(fresh)))  # type: ignore[attr-defined]
        case _ if hasattr(fresh, "load_state_dict"):
            fresh.load_state_dict(state)
        case deque():
            fresh.clear()
            fresh.extend(state)
        case _:
            entries = fresh if isinstance(fresh, dict) else vars(fresh)
            entries.clear()
            dict.update(entries, state)  # A Counter's own would add.


class StateReader:
    """Turns what a `StateWriter` wrote back into values."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._shared: dict[int, Any] = {}

    def read(self, fresh: Any, tree: Any) -> Any:
        """`fresh` is what stands in this place at the start of a run, if anything does."""
        if not isinstance(tree, dict):
            return tree
        if tree.get("version", 1) > getattr(fresh, "STATE_VERSION", 1):
            raise InputError("A later fedsim wrote it. Upgrade fedsim to go on from it")
        value = self._value(fresh, *next(iter(tree.items())))
        if "id" in tree:
            self._shared[tree["id"]] = value
        return value

    def _value(self, fresh: Any, kind: str, content: Any) -> Any:
        match kind:
            case "same":
                return self._shared[content]
            case "array" | "number":
                array = self._tensors[content].numpy().copy()
                return array if kind == "array" else array[()]
            case "tensor":
                if torch.is_tensor(fresh) and fresh.shape == self._tensors[content].shape:
                    fresh.detach().copy_(self._tensors[content])  # An optimiser may hold it too.
                    return fresh
                return self._tensors[content].clone()
            case "bytes":
                return self._tensors[content].numpy().tobytes()
            case "record":
                return records.unpacked(self.read(None, content))
            case "dict":
                known = fresh if isinstance(fresh, dict) else {}
                pairs = ((self.read(None, key), value) for key, value in content)
                return {key: self.read(known.get(key), value) for key, value in pairs}
            case "method":
                self.read(fresh.__self__, content)
            case "object":
                _set_state(fresh, self.read(_state_of(fresh), content))
            case "list" | "tuple" | "set":
                earlier = dict(enumerate(fresh)) if isinstance(fresh, list | tuple) else {}
                items = (self.read(earlier.get(at), each) for at, each in enumerate(content))
                return _SEQUENCES[kind](items)
        return fresh
