"""The combinations of settings that a sweep goes through."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from fedsim.core.checked import commas
from fedsim.core.errors import InputError
from fedsim.jobs.experiment_files import parse_overrides, with_setting_names

MAX_RUNS = 10_000

# A defence has commas of its own, so only one before another defence's name separates two.
_NEXT_DEFENCE = re.compile(r",\s*(?=[\w-]+\s*(?::|,|$))")


def parse_vary(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """Read `--vary` arguments. Values with commas of their own go in a TOML list.

    >>> parse_vary(["clients=2,5", "defence=none,dp:noise=1,clip=2", "hidden=[[8], [8, 4]]"])
    {'clients': ['2', '5'], 'defence': ['none', 'dp:noise=1,clip=2'], 'hidden': [[8], [8, 4]]}
    """
    varied: dict[str, list[Any]] = {}
    for argument in arguments:
        if "=" not in argument:
            raise InputError(f'Cannot read --vary "{argument}". Write it like --vary clients=2,5.')
        [(name, values)] = parse_overrides([argument]).items()
        if name in varied:
            raise InputError(f'"{name}" is varied twice. Give all its values in one --vary.')
        if name == "defence" and isinstance(values, str):
            values = _NEXT_DEFENCE.split(values)
        varied[name] = commas(values)
    return varied


def checked(varied: Any, seeds: int) -> dict[str, list[Any]]:
    if not isinstance(varied, Mapping):
        raise InputError("vary should be a table of lists, such as clients = [2, 5] under [vary].")
    flat = with_setting_names(dict(_flattened(varied)))
    lists = {}
    for name, values in flat.items():
        if name == "seed":
            raise InputError("A sweep varies the seed itself. Use --seeds and --seed.")
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        lists[name] = (
            [v.item() if isinstance(v, np.generic) else v for v in values] if listed else []
        )
        if not lists[name]:
            raise InputError(f'"{name}" has no list of values to vary. Write {name}=A,B,C.')
    if not isinstance(seeds, int) or seeds < 1:
        raise InputError(f"--seeds cannot be {seeds!r}: give a whole number from 1 up.")
    if (runs := seeds * math.prod(map(len, lists.values()))) > MAX_RUNS:
        raise InputError(
            f"That is {runs:,} runs, and the limit is {MAX_RUNS:,}. Vary less at once."
        )
    return lists


def _flattened(varied: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads dp.noise as a table within a table."""
    for name, values in varied.items():
        if isinstance(values, Mapping):
            yield from ((f"{name}.{key}", inner) for key, inner in values.items())
        else:
            yield name, values


def combinations(varied: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]
