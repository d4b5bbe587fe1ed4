"""Why CSI's region falls short of the paper: what a batch's set of tokens can tell at all.

No model is trained. The token test of `likelihood` is given each batch's exact tokens, in the
paper's game, while the adversary's rows vary. It needs FEDSIM_DATA.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from fedsim.data import texts
from fedsim.evidence.roc import auc
from fedsim.leakage.attacks.property.token_odds import token_log_odds
from fedsim.leakage.settings import RunSettings

SEEDS, BATCHES, BATCH = range(20), 200, 32
PROPERTIES = {"region": "Antwerpen", "gender": "Female", "veracity": "truthful"}


def token_sets(reviews):
    limit, size = (RunSettings.model_fields[name].default for name in ("max_tokens", "vocabulary"))
    words = [texts.words(text, limit) for text in reviews.text]
    numbers, known = texts.number_tokens(words, np.arange(len(words)), size)
    count = len(known)
    held = np.zeros((len(words), count), np.float32)
    np.put_along_axis(held, numbers, 1, axis=1)
    return sparse.csr_array(held[:, 1:])


def splits(authors, rng):
    """The adversary's rows and the victim's. The paper's game gives the first 45% of the rows."""
    rows = rng.permutation(len(authors))
    known, victim = np.split(rows, [round(0.45 * len(rows))])
    yield "Half of the adversary's rows", known[: len(known) // 2], victim
    yield "The paper's game", known, victim
    apart = np.isin(authors, rng.permutation(np.unique(authors))[: round(0.45 * len(set(authors)))])
    yield "No author on both sides", np.flatnonzero(apart), np.flatnonzero(~apart)
    for share in (0.1, 0.25):
        seen = victim[: round(share * len(victim))]
        yield f"It also has {share:.0%} of the victim's rows", np.r_[known, seen], victim


def batch_auc(tokens, holds, known, victim, rng):
    without, with_property = (
        BATCH * (holds[known] == side) / (holds[known] == side).sum() for side in (False, True)
    )
    odds = token_log_odds(tokens[known], without, with_property - without)
    truth = np.arange(BATCHES) % 2 == 0
    batches = (rng.choice(victim[holds[victim] == side], BATCH, replace=False) for side in truth)
    return auc(np.array([odds[tokens[rows].sum(axis=0) > 0].sum() for rows in batches]), truth)


def main():
    everything = pd.read_csv(Path(os.environ["FEDSIM_DATA"]) / "csi/reviews.csv.gz")
    figures = []
    for column, value in PROPERTIES.items():
        reviews = everything.dropna(subset=column)
        tokens, holds = token_sets(reviews), (reviews[column] == value).to_numpy()
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            for name, known, victim in splits(reviews.author.to_numpy(), rng):
                figures.append((name, column, batch_auc(tokens, holds, known, victim, rng)))
    table = pd.DataFrame(figures, columns=["adversary", "property", "auc"])
    spread = table.pivot_table("auc", "adversary", "property", ["mean", "std"], sort=False)
    print(spread.round(2).to_string())


if __name__ == "__main__":
    main()
