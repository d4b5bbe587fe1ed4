"""The combinations of settings that a sweep goes through."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from fedsim.checked import commas
from fedsim.defences import specs
from fedsim.errors import InputError
from fedsim.experiment.files import parse_overrides, with_setting_names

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
    for name, values in flat.items():
        if name == "seed":
            raise InputError("A sweep varies the seed itself. Use --seeds and --seed.")
        if isinstance(values, str) or not isinstance(values, Iterable) or not list(values):
            raise InputError(f'"{name}" has no list of values to vary. Write {name}=A,B,C.')
    # NumPy's numbers are no JSON.
    lists = {
        name: [value.item() if hasattr(value, "item") else value for value in values]
        for name, values in flat.items()
    }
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


def applied(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A change such as `dp.noise` sets one value of a defence, and adds the defence if need be."""
    result = dict(values) | {name: value for name, value in changes.items() if "." not in name}
    for name, value in changes.items():
        if "." in name:
            result["defence"] = _with_value(result.get("defence", ()), name, value)
    return result


def _with_value(defences: Any, name: str, value: Any) -> list[str]:
    given = specs.listed(defences)
    by_kind = dict(map(specs.split, given))
    kind, _, key = name.partition(".")
    by_kind.setdefault(specs.split(kind)[0], {})[key] = value
    return [
        f"{kind}:" + ",".join(f"{k}={v}" for k, v in rest.items()) for kind, rest in by_kind.items()
    ]
