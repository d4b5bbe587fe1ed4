"""Copies of a user's mods, which can be run without changing the originals."""

import copy
import random
from collections import deque
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np
import torch

_Value = TypeVar("_Value")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)
_STATEFUL = (dict, list, set, deque, np.ndarray, torch.Tensor, *_GENERATORS)


def copied(mods: list[_Value], rng: np.random.Generator | None = None) -> list[_Value]:
    """With `rng`, the copies' generators are seeded anew, or they would repeat the real noise."""
    memo: dict[int, Any] = {}
    copies = [_copy(mod, memo) for mod in mods]
    for value in memo.values():
        if rng and isinstance(value, _GENERATORS):
            _reseed(value, int(rng.integers(2**32)))
    return copies


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    """As `deepcopy`, which would leave a function its own closure and global variables."""
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, ModuleType):
        return value
    if type(value) is partial:
        arguments, keywords = copy.deepcopy((value.args, value.keywords), memo)
        return partial(_copy(value.func, memo), *arguments, **keywords)
    if not isinstance(value, FunctionType):
        return copy.deepcopy(value, memo)

    original, closure = value.__globals__, value.__closure__ or ()
    if id(original) not in memo:
        memo[id(original)] = dict(original)
    scope = memo[id(original)]
    cells = tuple(memo.setdefault(id(cell), CellType()) for cell in closure)
    made = memo[id(value)] = FunctionType(value.__code__, scope, value.__name__, None, cells)
    made.__defaults__, made.__kwdefaults__, made.__dict__ = copy.deepcopy(
        (value.__defaults__, value.__kwdefaults__, vars(value)), memo
    )
    for cell, source in zip(cells, closure, strict=True):
        cell.cell_contents = _copy(source.cell_contents, memo)
    for name in sorted(_names_in(value.__code__) & original.keys()):
        used = original[name]
        own = getattr(used, "__module__", None) == value.__module__
        if own or isinstance(used, _STATEFUL):
            scope[name] = _copy(used, memo)
    return made


def _names_in(code: CodeType) -> set[str]:
    nested = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def _reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)
