"""Shadow gradients: what the adversary would observe if its own rows played every part."""

import math
from collections.abc import Sequence

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.federation.view import Rules
from fedsim.leakage.attacks.knowledge import Auxiliary
from fedsim.leakage.attacks.observed import Embedding, Layer, Observed
from fedsim.models.devices import product

PER_ROUND = 16
TRUTH: Bools = np.arange(PER_ROUND) % 2 == 1
"""Which of a round's shadows have the property."""

_MAX_BYSTANDER_GROUPS = 32


class Shadows:
    def __init__(self, auxiliary: Auxiliary, rules: Rules, rng: np.random.Generator) -> None:
        self._twins = auxiliary.twins
        self._bystanders = auxiliary.like_bystanders(rules)
        self._rules = rules
        self._rng = rng

    def draw(self, observed: Observed) -> list[Floats]:
        """For each layer, `PER_ROUND` sums like its observed gradient, stacked."""
        victims = self._victim_rows()
        groups, mixing = self._bystander_rows(observed.bystander_examples)
        sums = self._shared(observed.layers, victims)
        if len(groups):
            for total, others in zip(sums, self._shared(observed.layers, groups), strict=True):
                total += np.tensordot(mixing, others, axes=1)
        if observed.noise:
            for total in sums:
                total += observed.noise * self._rng.standard_normal(total.shape, np.float32)
        if observed.compress is None:
            return sums
        shadows = (observed.compress(list(shadow)) for shadow in zip(*sums, strict=True))
        return [np.stack(layer) for layer in zip(*shadows, strict=True)]

    def draw_tokens(self, embedding: Embedding, bystander_examples: int) -> Bools:
        """Shape (`PER_ROUND`, tokens): which tokens each shadow would show.

        Under a defence, tokens are hidden at random until as many show as were observed.
        """
        others = self._rng.choice(self._bystanders, (PER_ROUND, bystander_examples))
        sums = np.hstack([self._victim_rows(), others])
        seen = np.stack([embedding.tokens[np.unique(rows)].sum(axis=0) > 0 for rows in sums])
        if self._rules.defences.share or self._rules.defences.noisy:
            seen &= self._rng.random(seen.shape) < embedding.seen.mean() / seen.mean()
        return seen

    def _shared(self, layers: Sequence[Layer], rows: Ints) -> list[Floats]:
        """By layer, the summed gradient of each line of `rows`, less what is not shared."""
        sums: list[Floats] = [
            product(layer.errors[rows].transpose(0, 2, 1), layer.inputs[rows], layer.device)
            for layer in layers
        ]
        if sums and (share := self._rules.defences.share):
            sizes = np.abs(np.hstack([total.reshape(len(rows), -1) for total in sums]))
            kept = math.ceil(share.fraction * sizes.shape[1])
            least = np.partition(sizes, -kept)[:, -kept, None, None]
            sums = [total * (np.abs(total) >= least) for total in sums]
        return sums

    def _victim_rows(self) -> Ints:
        size, steps = self._rules.batch_size, self._rules.local_steps
        drawn = self._rng.integers(len(self._twins), size=(PER_ROUND, size * steps))
        sides = np.outer(TRUTH, np.arange(size * steps) % size < self._rules.property_rows)
        return np.asarray(self._twins[drawn, sides.astype(int)])

    def _bystander_rows(self, examples: int) -> tuple[Ints, Floats]:
        """Groups of rows, and how much of each group's gradient goes into each shadow.

        Sharing groups among the shadows costs one pass over the auxiliary rows at most, however
        many clients there are.
        """
        rows = self._rng.permutation(self._bystanders)[: PER_ROUND * examples]
        if examples == 0:
            return rows.reshape(0, 0), np.zeros((PER_ROUND, 0), np.float32)
        count = min(_MAX_BYSTANDER_GROUPS, len(rows))
        groups = rows[: len(rows) // count * count].reshape(count, -1)
        needed = examples / groups.shape[1]
        used = int(np.clip(round(needed), 1, count))
        mixing = np.tile(np.arange(count) < used, (PER_ROUND, 1)) * np.sqrt(needed / used)
        mixing = self._rng.permuted(mixing, axis=1)
        if used > count / 2:
            # Every shadow would hold nearly the same rows. Random signs keep the right variance.
            mixing *= self._rng.choice([-1, 1], mixing.shape)
        return groups, mixing.astype(np.float32)
