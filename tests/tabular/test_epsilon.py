import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsim
from fedsim import table
from fedsim.tabular.classes import Classes
from fedsim.tabular.epsilon import DirichletAdversary
from tests.tabular.examples import census


def epsilon(counts, **settings):
    data = pd.DataFrame({"age": "<20", "disease": list(counts), "n": list(counts.values())})
    return table.epsilon(data, qi="age", sensitive="disease", count="n", **settings)


@pytest.mark.parametrize(
    ("settings", "without"),
    [
        ({}, [0.26316, 0.63158, 0.10526]),
        ({"stubbornness": 2250}, [0.31034, 0.62069, 0.06897]),
        ({"adversary": "III"}, [0.11111, 0.66667, 0.22222]),
    ],
)
def test_beliefs_with_and_without_the_target(settings, without):
    prior, target = "heart=500,viral=3000,cancer=1000", "disease=heart"
    found = epsilon({"heart": 2001, "viral": 3000}, prior=prior, target=target, **settings)
    assert [each.value for each in found.beliefs] == ["heart", "viral", "cancer"]
    assert [round(each.inside, 5) for each in found.beliefs] == [0.40012, 0.59988, 0]
    assert [round(each.outside, 5) for each in found.beliefs] == without


def test_the_smallest_epsilon():
    assert epsilon({"a": 3, "b": 3}, prior={"a": 2, "b": 2}).epsilon == pytest.approx(9 / 8)
    assert epsilon({"a": 3}, prior="uniform").epsilon is None


def test_a_less_stubborn_adversary_can_be_the_harder_one():
    firm, loose = (epsilon({"a": 1, "b": 1}, prior={"a": n, "b": n}).epsilon for n in (10, 1))
    assert firm <= 1.2 < loose


@given(st.tuples(*[st.integers(1, 9)] * 4), st.integers(0, 3), st.integers(11, 60))
def test_the_ratios_agree_with_the_papers_closed_form(figures, known, tenths):
    counts, prior, bound = figures[:2], figures[2:], Fraction(tenths, 10)

    def holds(count, weight):
        rest, stubborn = sum(counts) - known, sum(prior) + known - 1
        if rest <= count:
            return False
        share, slack, own = (
            Fraction(count, rest),
            (bound - 1) * rest / stubborn,
            Fraction(weight - 1, stubborn),
        )
        return share * (1 - slack) <= bound * own and share <= 1 - (1 - own) / (bound + slack)

    classes = Classes.of(np.zeros(sum(counts), int), np.repeat([0, 1], counts))
    for shape, weights in ((np.array(prior) / sum(prior), prior), (None, (1, 1))):
        [found] = DirichletAdversary(shape, sum(prior), known).smallest_epsilon(classes)
        assert (found <= bound + 1e-9) == all(map(holds, counts, weights))


def test_class_iii_is_the_limit_of_class_i():
    classes, shape = Classes.of(np.zeros(5, int), np.array([0, 0, 0, 1, 1])), np.array([0.2, 0.8])
    found = [
        DirichletAdversary(shape, each).smallest_epsilon(classes)[0] for each in (1e12, math.inf)
    ]
    assert found == pytest.approx([3, 3])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adversary": 4}, "No release is ε-private against class IV"),
        ({"adversary": "II"}, "needs a --stubbornness"),
        ({"prior": "a=1"}, 'no count for "b"'),
        ({"prior": "a=0.5,b=0.5"}, "looks like shares"),
        ({"target": "disease=c"}, 'No row has "c"'),
    ],
)
def test_an_impossible_adversary_is_refused(settings, message):
    with pytest.raises(fedsim.InputError, match=message):
        epsilon({"a": 3, "b": 3}, **settings)


@pytest.mark.slow
def test_the_tradeoff_finds_what_anonymize_finds():
    common = {"qi": "age,job", "sensitive": "disease"}
    found = table.tradeoff(census(), stubbornness=[10, 1e6], **common).guarantees
    by_name = {(each.name, each.stubbornness): each.release for each in found}
    alone = {
        ("class II", 10): {"epsilon": 2.5, "adversary": "II", "stubbornness": 10},
        ("class III, uniform prior", None): {"epsilon": 2.5, "prior": "uniform"},
        ("recursive (4, 2)-diversity", None): {"l": 2, "c": 4, "diversity": "recursive"},
        ("0.2-closeness", None): {"t": 0.2},
    }
    for key, criteria in alone.items():
        assert by_name[key].levels == table.anonymize(census(), **common, **criteria).levels
    assert by_name["class II", 1e6] is None
