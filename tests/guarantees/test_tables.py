"""The ε of ε-privacy, against beliefs that are worked out from the written release."""

import pandas as pd
import pytest

from fedsim import table
from tests.tabular.examples import census

STUBBORNNESS = 30
ADVERSARY = {"sensitive": "disease", "prior": "uniform", "stubbornness": STUBBORNNESS}


def worst_ratio(release):
    """Over every row: the belief in its value with the row released, and with it left out."""
    prior, worst = STUBBORNNESS / release.disease.nunique(), 1
    for _, group in release.groupby(["age", "job"]):
        for count in group.disease.value_counts():
            inside = count / len(group)
            outside = (count - 1 + prior) / (len(group) - 1 + STUBBORNNESS)
            worst = max(worst, inside / outside, (1 - outside) / max(1 - inside, 1e-12))
    return worst


@pytest.mark.slow
def test_no_row_of_a_release_moves_a_belief_by_more_than_its_epsilon(tmp_path):
    path = tmp_path / "release.csv"
    table.anonymize(census(), qi="age,job", epsilon=1.5, output=path, **ADVERSARY)
    observed = worst_ratio(pd.read_csv(path, dtype=str))
    assert observed == pytest.approx(table.epsilon(path, qi="age,job", **ADVERSARY).epsilon)
    assert observed <= 1.5 < worst_ratio(census())
