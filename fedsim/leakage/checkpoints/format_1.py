"""Rewrites the state in a checkpoint of format 1 as format 2 has it.

That format kept a part's attributes under their own names, less any underscore. Where a part's
`state_dict()` of version 1 has those very keys, its state stays as it is.
"""

import json
from typing import Any

_Tree = dict[str, Any]


def upgraded(stored: _Tree, own: _Tree) -> _Tree:
    """`own` is the initial state of this run's own parts, which says how many there are of each."""
    parts = stored["parts"]
    policy = _entries(parts["policy"])
    source = {
        "federation": parts["position"],
        "outcome": parts["outcome"],
        "monitor": parts["monitor"],
        "strategy": policy["strategy"],
        "noise": _entries(policy["noise"])["rng"] if policy["noise"] else None,
        "mods": parts["mods"],
        "sketch": parts["protocol"],
    }
    return {
        "own": _own(json.loads(stored["own"])["own"]["list"], own),
        "parts": {
            "source": _object(source),
            "adversary": _adversary(_entries(parts["adversary"])) if parts["adversary"] else None,
            "steering": parts["steering"],
        },
    }


def _own(stored: list[Any], own: _Tree) -> _Tree:
    """They were one list: the mods, the attacks, and then any strategy."""
    mods, attacks = len(own["mods"]["list"]), len(own["attacks"]["list"])
    strategy = stored[mods + attacks :]
    return {
        "mods": {"list": stored[:mods]},
        "attacks": {"list": stored[mods : mods + attacks]},
        "strategy": strategy[0] if strategy else None,
    }


def _adversary(stored: _Tree) -> _Tree:
    observer = _entries(stored["observer"])
    module = _entries(observer["model"])["module"]
    return _object(
        {
            "observer": _object({"rounds_seen": observer["seen"], "model": module}),
            "methods": {"dict": stored["built_in"]["dict"] + stored["own"]["dict"]},
            "unfit": stored["unfit"],
        }
    )


def _entries(part: _Tree) -> _Tree:
    return dict(part["object"]["dict"])


def _object(entries: _Tree) -> _Tree:
    return {"object": {"dict": list(entries.items())}}
