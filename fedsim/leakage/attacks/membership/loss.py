"""The baseline, which reads no gradient: the shared model fits its members better."""

from typing import ClassVar

import numpy as np
import torch

from fedsim.core.arrays import Floats
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.observation import Observation, Observer

_LOOKS = 10


class Loss:
    """A candidate's log-odds of its label, at ten rounds in the second half of the run.

    Under an active adversary this watches the victim repair the damage (Nasr et al., S&P 2019).
    """

    SAVED: ClassVar[tuple[str, ...]] = ("_seen", "_odds")

    def __init__(self, observer: Observer, rules: Rules, rng: np.random.Generator) -> None:
        self._model, rows = observer.model, observer.auxiliary
        self._features = rows.features[: rows.candidates]
        self._labels = torch.from_numpy(rows.labels[: rows.candidates])
        self._looks = set(np.linspace(0.5, 1, _LOOKS).dot(rules.scored_rounds).round().tolist())
        self._seen = 0
        self._odds: list[Floats] = []

    def see(self, observation: Observation) -> None:
        self._seen += 1
        if self._seen in self._looks:
            self._odds.append(self._look())

    def scores(self) -> Floats:
        return np.asarray(np.mean(self._odds or [self._look()], axis=0))

    def _look(self) -> Floats:
        return log_odds(self._model.logits(self._features), self._labels).numpy()


def log_odds(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Of each row's label against all others. Unlike the loss, it does not flatten out at 0."""
    others = logits.scatter(1, labels[:, None], -torch.inf).logsumexp(dim=1)
    return logits.gather(1, labels[:, None])[:, 0] - others
