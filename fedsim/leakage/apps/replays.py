"""Repeats the victim's training outside the real run: for the control, and at other sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints, cosine
from fedsim.core.errors import InputError
from fedsim.evidence.control import NOT_RUN, Control, judge_control
from fedsim.evidence.folds import Folds
from fedsim.federation.apps.shadow_calls import ShadowCalls
from fedsim.leakage.apps.games import Membership, Property
from fedsim.leakage.attacks.app_regression import AppRegression, Scores

_NOTABLE_NOISE = 0.5


@dataclass
class Played:
    """A game, and the attacks' scores so far."""

    game: Membership | Property
    scores: Scores
    turns: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, game: Membership | Property) -> Self:
        if isinstance(game, Membership):
            return cls(game, Scores(len(game.candidates), None))
        return cls(game, Scores(0, game.known_twins))

    def add(self, turn: int, coefficients: dict[str, Floats]) -> None:
        self.scores.add(coefficients)
        self.turns.append(turn)

    def trials(self) -> tuple[Bools, Folds | None]:
        return self.game.trials(self.turns)


class Replays:
    def __init__(self, games: Sequence[Membership | Property]) -> None:
        self.played = [Played.of(game) for game in games]
        """Those that the app could train in."""
        self.failure = ""
        self.spared: list[str] = []
        """The arrays that the noise in the app's own training leaves out."""
        self._without_noise: Played | None = None
        self._is_first = True

    @property
    def app_adds_noise(self) -> bool:
        return self._without_noise is not None

    def play(self, victim: ShadowCalls, turn: int, regression: AppRegression) -> None:
        # Gradients are read under the seed 0. An app's draws must not favour the control.
        seed = turn + 1
        for each in list(self.played):
            try:
                update = _update(victim, each.game.rows_in(turn), seed)
            except InputError as error:  # The audit itself goes on.
                self.failure = self.failure or str(error)
                self.played.remove(each)
            else:
                each.add(turn, regression.coefficients(update))
        if self._is_first and self.played and victim.data.backward_passes:
            self._look_for_noise(victim, self.played[0].game, turn)
        self._is_first = False
        if bare := self._without_noise:
            descent = -victim.summed_gradient(bare.game.rows_in(turn), seed)
            bare.add(turn, regression.coefficients(descent, is_sent=False))

    def _look_for_noise(self, victim: ShadowCalls, game: Membership | Property, turn: int) -> None:
        rows = game.rows_in(turn)
        update = victim.update(rows, 0)
        # Shuffling and dropout also make updates differ, but not once the gradients are zero.
        if cosine(update, victim.update(rows, 1)) > 1 - _NOTABLE_NOISE:
            return
        noise, has_gradient = victim.noise(rows)
        if np.linalg.norm(noise[has_gradient]) > _NOTABLE_NOISE * np.linalg.norm(update):
            self._without_noise = Played.of(game)
            # On copies of one row, not even shuffling changes BatchNorm's statistics.
            noise, _ = victim.noise(np.full_like(rows, rows[0]))
            self.spared = victim.weights.spared(update, noise)

    def control(self, *, tried: int, seed: int) -> Control:
        """Noise in the app's own training is a defence, and the control has none."""
        played = self._without_noise or next(iter(self.played), None)
        if played is None or len(set(played.trials()[0])) < 2:
            return NOT_RUN
        scores = played.scores.by_method.values()
        return judge_control(scores, *played.trials(), tried=tried, seed=seed)


def _update(victim: ShadowCalls, rows: Ints, seed: int) -> Floats:
    if not (update := victim.update(rows, seed)).any():
        raise InputError(f"On {len(rows):,} rows, the app takes no step. Raise --candidates.")
    return update


def check_rows_matter(victim: ShadowCalls, rows: Ints) -> None:
    """What the hook gives back may have been dropped, and then no game is being played."""
    if victim.data.marks:
        return
    others = np.setdiff1d(victim.data.rows, rows)[: len(rows)]
    first, second = victim.update(rows, 0), victim.update(others, 0)
    if first.any() and np.array_equal(first, second):
        raise InputError(
            "The app's update is the same whichever rows fedsim.flower.rows gives back, so it "
            "does not train on them. Assign its result, as in `X, y = fedsim.flower.rows(X, y)`, "
            "just before the training."
        )
