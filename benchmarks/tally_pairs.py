"""How many of the pairs that people picked a tally's sketch proves. It needs FEDSIM_DATA."""

import os
from pathlib import Path

import numpy as np

from fedsim.analytics.tally.messages import RoundSpec
from fedsim.data.ratings import read_views
from fedsim.data.sources import load

RATINGS = Path(os.environ["FEDSIM_DATA"], "movietweetings", "ratings.dat.gz")

if __name__ == "__main__":
    table = load(RATINGS, "")
    for films in (1_000, 2_000):
        everyone = read_views(table, None, None, films).watched
        for clients in (30, 300, 1_000):
            watched = everyone[np.random.default_rng(0).permutation(everyone.shape[0])[:clients]]
            coviews = (watched.T @ watched).toarray()
            code = RoundSpec(items=list(map(str, range(films))), clients=clients).code()
            picked = np.triu(coviews, 1) > 0
            proven = np.triu(code.decode_proven(code.encode_counts(coviews)), 1) > 0
            print(
                f"{films:,} films, {clients:,} clients, {code.size:,} values: {picked.sum():,} "
                f"pairs picked, {proven.sum():,} proven, {(proven & ~picked).sum()} of them false"
            )
