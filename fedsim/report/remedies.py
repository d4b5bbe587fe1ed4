"""Turns the fixes that an inconclusive audit names into the command that applies them."""

import re
from collections.abc import Mapping
from typing import Any

from fedsim.core.checked import flag
from fedsim.core.settings import Group
from fedsim.report.command_lines import command_line
from fedsim.report.result import Result

_MORE = 4
# By setting, the words with which a cause asks for more of it.
_RAISED = {
    "rounds": r"[Rr]aise (--candidates and )?--rounds|, with --rounds",
    "candidates": r"[Rr]aise --candidates",
    "targets": r"Raise --targets",
    "rows": r"Raise --rows",
    "epochs": r"for longer, with --epochs",
}
_GIVEN = re.compile(r"(?:Add|Give) --(candidates|canaries) (\d+)")
_NO_PASS = "Do not release on this result."


def remedies(causes: str, settings: Mapping[str, Any], kind: type[Group]) -> dict[str, Any]:
    """The changes of settings that the `causes` ask for, within the limits of that `kind`."""
    changes: dict[str, Any] = {
        name: _MORE * settings[name]
        for name, words in _RAISED.items()
        if re.search(words, causes) and isinstance(settings.get(name), int)
    }
    changes |= {name: int(count) for name, count in _GIVEN.findall(causes)}
    changes = {name: min(count, _most(kind, name)) for name, count in changes.items()}
    if "Raise the learning rate, --lr" in causes and "lr" in kind.model_fields and "lr" in settings:
        usual = kind.implied_by(settings).get("lr", kind.model_fields["lr"].default)
        changes["lr"] = max(float(f"{10 * settings['lr']:.3g}"), usual)
    if re.search("Drop --method|dropping --method", causes):
        changes["method"] = []
    if "Use --adversary server with --aggregation masked" in causes:
        changes |= {"adversary": "server", "aggregation": "masked"}
    return {name: value for name, value in changes.items() if value != settings.get(name)}


def _most(kind: type[Group], name: str) -> float:
    limits = kind.model_fields[name].metadata if name in kind.model_fields else []
    return min((each.le for each in limits if hasattr(each, "le")), default=float("inf"))


def advice(changes: Mapping[str, Any]) -> str:
    if not changes:
        return f"{_NO_PASS} Fix the cause that is named above, and then run the same audit again."
    return (
        f"{_NO_PASS} Audit again with this command, which changes "
        f"{' and '.join(map(flag, changes))}. First fix any other cause that is named above."
    )


def after_inconclusive(result: Result, kind: type[Group]) -> tuple[str, str]:
    """The advice, and a command if a setting can help."""
    changes = remedies(result.finding, result.settings, kind)
    attacks = getattr(result, "attacks", [])
    if attacks and attacks[0].trials < (result.settings.get("candidates") or 0):
        changes.pop("candidates", None)  # The data has no more of them.
    return advice(changes), command_with(result, kind, changes)


def command_with(
    result: Result,
    kind: type[Group],
    changes: Mapping[str, Any],
    defaults: type[Group] | None = None,
) -> str:
    """The result's own command with these changes. It is empty if they change nothing."""
    values = {**result.settings, **changes}
    if values == result.settings:
        return ""
    return command_line(result.command, kind, values, defaults)
