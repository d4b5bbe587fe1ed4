"""A file from which a killed run goes on to the same result."""

import hashlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel

from fedsim.core.checked import expanded, flag
from fedsim.core.errors import InputError
from fedsim.data import writing
from fedsim.leakage.checkpoints.state import Camera, Tensors
from fedsim.leakage.population import Population
from fedsim.leakage.settings import TrainingSettings
from fedsim.models import files

# A run may go on elsewhere. The data is known by its digest.
_FREE_TO_CHANGE = {"data", "images", "engine", "ray_address", "device", "save_model"}
_TREE = "tree"


class _Card(BaseModel):
    format: Literal[1]
    holds: Literal["checkpoint"]
    settings: dict[str, Any]
    """Those that differ from their default."""
    inputs: str
    content: str = ""


class Checkpoint:
    """One `play` of a run. Opening it puts `parts` back as the file has them, if it has them.

    The user's `own` objects are among the parts, and must start out as they did then.
    """

    def __init__(
        self,
        settings: TrainingSettings,
        population: Population,
        parameters: int,
        play: str,
        parts: Mapping[str, object],
        own: Sequence[object],
    ) -> None:
        assert settings.checkpoint
        self._name, self._every = settings.checkpoint, settings.checkpoint_every
        self._prefix, self._camera = f"{play}/", Camera(parts)
        self._outline = Camera({"own": list(own)}).outline
        known = population.features, population.labels, population.holds, *population.clients
        self._card = _Card(
            format=1,
            holds="checkpoint",
            settings=settings.model_dump(
                mode="json", exclude=_FREE_TO_CHANGE, exclude_defaults=True
            ),
            inputs=_digest([np.array(parameters), *known]),
        )
        stored = self._read() if expanded(self._name).exists() else {}
        played = {
            k.removeprefix(self._prefix): v for k, v in stored.items() if self._is_of_this_play(k)
        }
        self._others = {
            name: value for name, value in stored.items() if not self._is_of_this_play(name)
        }
        if played:
            self._restore(played)
        self._due = 0.0  # The first is written early, to show at once whether that works.

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self) -> None:
        tree, tensors = self._camera.take()
        # As a tensor, because the file's header is too small for a long run's scores.
        text = json.dumps({"own": self._outline, "parts": tree})
        tensors[_TREE] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
        tensors = self._others | {self._prefix + name: value for name, value in tensors.items()}
        with writing.drafted(self._name) as draft:
            card = self._card.model_copy(update={"content": _content_digest(tensors)})
            files.write_tensors(draft, tensors, card)
            with draft.open("r+b") as written:
                os.fsync(written.fileno())  # A crash of the machine must not leave half of it.
        self._due = time.monotonic() + self._every

    def _is_of_this_play(self, name: str) -> bool:
        return name.startswith(self._prefix)

    def _read(self) -> Tensors:
        card, tensors = files.read(self._name, _Card, "--checkpoint")
        theirs, ours = card.settings, self._card.settings
        changed = sorted(name for name in {*theirs, *ours} if theirs.get(name) != ours.get(name))
        if changed or card.inputs != self._card.inputs:
            what = ", ".join(map(flag, changed)) or "the data or the model"
            raise self._unusable(f"belongs to a run that differs in {what}")
        if card.content != _content_digest(tensors):
            raise self._unusable("is damaged")
        return tensors

    def _restore(self, tensors: Tensors) -> None:
        try:
            tree = json.loads(tensors[_TREE].numpy().tobytes())
            if same := tree["own"] == self._outline:
                self._camera.restore(tree["parts"], tensors)
        except Exception as error:  # The user's own parts may have changed in any way.
            why = f"does not fit this run's parts ({type(error).__name__}: {error})"
            raise self._unusable(why) from None
        if not same:
            raise self._unusable("began with other values in your own strategy, mod or attack")

    def _unusable(self, why: str) -> InputError:
        return InputError(f"{self._name} {why}. Delete it, or name another --checkpoint.")


def _content_digest(tensors: Tensors) -> str:
    filled = (tensors[name] for name in sorted(tensors) if tensors[name].numel())
    return _digest([tensor.view(-1).view(torch.uint8).numpy() for tensor in filled])


def _digest(arrays: list[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
