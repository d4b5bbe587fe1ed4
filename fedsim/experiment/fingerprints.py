"""Names a run by all that decides it, so that a stored one is reused only if it is the same."""

import hashlib
import inspect
import json
import sys
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import joblib

from fedsim.data.sources import BUNDLED
from fedsim.experiment.job import Job
from fedsim.experiment.settings import RunSettings
from fedsim.report.results import current_versions


class Fingerprints:
    """Reads each input once, however many runs share it."""

    def __init__(self) -> None:
        self._versions = current_versions()
        self._known: dict[Any, str] = {}

    def of(self, job: Job[RunSettings]) -> str:
        settings = job.settings
        if (data := settings.data) is None:
            inputs = [self._object(job.source)]
        else:
            inputs = [data if data in BUNDLED else self._files(data)]
        inputs += [self._files(settings.images)] if settings.images else []
        for name in (settings.model, settings.strategy or "", *settings.mod, *settings.method):
            if name in job.parts.given:
                inputs.append(self._object(job.parts[name]))
            elif ":" in name:
                job.parts[name]  # Imports it.
                module = sys.modules.get(name.partition(":")[0])
                inputs.append(self._files(getattr(module, "__file__", None) or name))
        values = settings.model_dump(mode="json", exclude={"data", "images"})
        text = json.dumps([values, inputs, self._versions], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _files(self, name: str) -> str:
        if name not in self._known:
            root, digest = Path(name).expanduser(), hashlib.sha256()
            for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
                # The run itself says what is wrong with a file that cannot be read.
                with suppress(OSError), path.open("rb") as file:
                    digest.update(bytes(path.relative_to(root)))
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            self._known[name] = digest.hexdigest()
        return self._known[name]

    def _object(self, given: Any) -> str:
        """What cannot be pinned down, such as a closure, gets a new name and so is run again."""
        if id(given) not in self._known:
            self._known[id(given)] = token_hex()
            with suppress(Exception):
                state = given
                if hasattr(given, "state_dict") and not isinstance(given, type):
                    state = repr(given), {k: v.numpy() for k, v in given.state_dict().items()}
                code = inspect.getsource(given if hasattr(given, "__qualname__") else type(given))
                self._known[id(given)] = joblib.hash((state, code))
        return self._known[id(given)]
