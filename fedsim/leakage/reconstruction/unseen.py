"""Deals out, round by round, the rows that no one trained on."""

import numpy as np

from fedsim.core.arrays import Bools, Ints
from fedsim.leakage.attacks.reconstruction.problem import MOST_GUESSES


class UnseenRows:
    """No row is a trial twice, and all rounds have members and unseen rows in one proportion."""

    def __init__(self, rows: Ints, victim_rows: int, rounds: int) -> None:
        self._left, self._victim_rows, self._rounds = rows, victim_rows, rounds
        self._per_member = 0.0
        self._tried: set[int] = set()

    def decoys(self, count: int) -> Ints:
        """For a placebo: rows that are scored in place of the victim's."""
        count = min(count, -(-len(self._left) // (2 * self._rounds)))
        taken, self._left = np.split(self._left, [count])
        return taken

    def beside(self, members: Ints) -> tuple[Bools, Ints]:
        """Which of the `members` are new, and unseen rows to go with those."""
        is_new = np.array([row not in self._tried for row in members.tolist()], bool)
        self._tried.update(members.tolist())
        if not self._per_member:
            expected = min(self._victim_rows, self._rounds * len(members))
            self._per_member = min(len(self._left) / expected, MOST_GUESSES / len(members))
        taken, self._left = np.split(self._left, [round(self._per_member * is_new.sum())])
        return is_new & bool(len(taken)), taken
