import numpy as np

from fedsim.leakage.attacks.reconstruction.dense import DenseLayer
from fedsim.leakage.attacks.reconstruction.problem import EXACT
from fedsim.leakage.attacks.reconstruction.row_space import RowSpace


def test_one_direction_is_trusted_for_one_record_but_may_be_the_mean_of_several():
    rng = np.random.default_rng(0)
    row = np.append(rng.normal(size=5), 1)
    gradient = np.outer(rng.normal(size=16), row)
    layer = DenseLayer("first", np.zeros_like(gradient), gradient, biased=True)
    alone, among_others = (
        layer.likely_errors(RowSpace.of(gradient, records), row[None], records).item()
        for records in (1, 4)
    )
    assert alone < EXACT < among_others
