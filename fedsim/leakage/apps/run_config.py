"""Changes to an app's run config, as users type them."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from fedsim.core.errors import InputError, suggestion
from fedsim.data.apps import flattened

_ASSIGNMENT = re.compile(r"""[\s,]*([\w.-]+)\s*=\s*("(?:\\.|[^"\\])*"|'[^']*'|\S*[^\s,])[\s,]*""")


def parsed(given: Any) -> dict[str, Any]:
    """From a table, or from texts in the form that `flwr run --run-config` takes.

    >>> parsed(['lr=0.1 name="a b"', "shuffle=true"])
    {'lr': '0.1', 'name': '"a b"', 'shuffle': 'true'}
    """
    if isinstance(given, Mapping):
        return flattened(given)
    values: dict[str, Any] = {}
    for text in map(str, given if isinstance(given, list | tuple) else [given]):
        if _ASSIGNMENT.sub("", text).strip():
            raise InputError(
                f'Cannot read --run-config "{text}". Write it like --run-config '
                "'lr=0.1 name=\"small model\"'."
            )
        values |= dict(_ASSIGNMENT.findall(text))
    return values


def key_in(config: Mapping[str, Any], name: str) -> str | None:
    """A setting's name has lost its capitals and its hyphens."""
    alike = (key for key in config if _plain(key) == _plain(name))
    return name if name in config else next(alike, None)


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def fitted(changes: Mapping[str, Any], config: Mapping[str, Any] | None) -> dict[str, Any]:
    """With the app's own keys and types. An app that was given as objects has no `config`."""
    if config is None:
        return {name: _value(name, each, None) for name, each in changes.items()}
    values = {}
    for name, each in changes.items():
        if (key := key_in(config, name)) is None:
            advice = suggestion(name, config) if config else "Add it under [tool.flwr.app.config]."
            raise InputError(f'The app\'s run config has no key "{name}". {advice}')
        values[key] = _value(key, each, config[key])
    return values


def _value(key: str, given: Any, default: Any) -> Any:
    value = given
    if isinstance(given, str) and (given[:1] in "\"'" or not isinstance(default, str)):
        try:
            spelt = given.lower() if given.lower() in ("true", "false") else given
            value = tomllib.loads(f"value = {spelt}")["value"]
        except (ValueError, RecursionError):
            value = given
    is_text = isinstance(value, str)
    if not isinstance(value, str | int | float) or (
        is_text and not isinstance(default, str | None)
    ):
        example = "text, a number, true or false" if default is None else f"like {default!r}"
        raise InputError(f'In the run config, "{key}" cannot be {given!r}: it should be {example}.')
    return value
