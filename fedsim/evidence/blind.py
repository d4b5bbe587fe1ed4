"""The baseline that never sees a model: can members be told from others by their rows alone?"""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from fedsim.core.arrays import Bools, Floats
from fedsim.core.streams import Stream
from fedsim.evidence.judgement import AttackResult, judge

_MOST_ROWS = 10_000


def blind_baseline(features: Floats, truth: Bools, seed: int) -> AttackResult:
    """It learns from half of each side and is judged on the rest (Das, Zhang and Tramèr 2024)."""
    rng = Stream.EVIDENCE.rng(seed, 1)
    sides = [rng.permutation(np.flatnonzero(side))[: _MOST_ROWS // 2] for side in (truth, ~truth)]
    learnt, tested = (np.concatenate([rows[half::2] for rows in sides]) for half in (0, 1))
    forest = RandomForestClassifier(60, min_samples_leaf=3, random_state=int(rng.integers(2**32)))
    scores = forest.fit(features[learnt], truth[learnt]).predict_proba(features[tested])[:, 1]
    return judge(
        scores, truth[tested], attack="membership", method="blind", mode="passive", rng=rng
    )


def blind_notes(blind: AttackResult | None) -> list[str]:
    if blind is None or blind.verdict != "leaks":
        return []
    return [
        f"Members and others can be told apart by their rows alone (AUC {blind.auc:.3f}), so an "
        "attack may be reading that difference and no leak. Draw both from one population."
    ]
