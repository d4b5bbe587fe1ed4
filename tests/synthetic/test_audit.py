import numpy as np
import pandas as pd
import pytest

import fedsim
from fedsim import synth
from fedsim.synthetic.utility import UtilityQueries
from tests.trained.examples import mixed, noise, pictures

pytestmark = pytest.mark.usefixtures("few_draws")

SIDES = {"members": mixed(400, 1), "others": mixed(400, 2), "allow_overlap": True}


def verdicts(result):
    return {each.method: each.verdict for each in result.attacks}


@pytest.mark.slow
def test_a_generator_that_copies_its_rows_is_flagged_by_every_attack(tmp_path):
    copy = SIDES["members"].sample(frac=1, random_state=0).rename(columns=str.upper).iloc[:, ::-1]
    copy.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    found = synth.audit(tmp_path / "a.csv", label="y", **SIDES)
    assert verdicts(found) == dict.fromkeys(["nearest", "logan", "copies"], "leaks")
    assert (found.exact_copies, found.copied_members.rate, found.utility.two_way) == (
        400,
        1,
        pytest.approx(0),
    )


def test_slightly_blurred_copies_are_still_near():
    found = synth.audit(SIDES["members"].assign(pay=lambda x: x.pay + 0.013), **SIDES)
    assert (found.exact_copies, verdicts(found)["nearest"]) == (0, "leaks")


@pytest.mark.slow
def test_a_fresh_sample_is_not_flagged_and_is_as_useful_as_real_rows():
    found = synth.audit(mixed(400, 3), label="y", discriminator=lambda rows: rows.pay, **SIDES)
    assert set(verdicts(found).values()) == {"not detected"}
    assert found.transfer.synthetic.rate == pytest.approx(found.transfer.real.rate, abs=0.05)
    assert found.utility.two_way == pytest.approx(found.fresh_utility.two_way, abs=0.04)


@pytest.mark.slow
def test_shuffled_columns_keep_marginals_and_lose_the_rest():
    rng = np.random.default_rng(0)
    shuffled = SIDES["members"].apply(lambda column: rng.permutation(column.tolist()))
    found = synth.audit(shuffled, label="y", **SIDES)
    assert found.utility.one_way == pytest.approx(0)
    assert found.utility.two_way > found.fresh_utility.two_way
    assert found.transfer.synthetic.rate < found.transfer.real.rate - 0.25


@pytest.mark.slow
def test_a_discriminator_that_knows_the_members_is_a_white_box_leak():
    def discriminator(rows):
        return rows.pay.isin(SIDES["members"].pay)

    assert (
        verdicts(synth.audit(mixed(400, 3), discriminator=discriminator, **SIDES))[
            "logan white-box"
        ]
        == "leaks"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "verdict"), [(10_000, "leaks"), (2, "not detected")])
def test_a_generators_own_likelihood_leaks_without_enough_noise(epsilon, verdict, tmp_path):
    members, others, path = noise(80, 12), noise(80, 12, seed=1), tmp_path / "g.safetensors"
    settings = {"clusters": 1, "epochs": 150, "sample_rate": 1, "free_domain": True, "seed": 0}
    synth.fit(members, epsilon=epsilon, output=path, **settings)
    found = synth.audit(synth.sample(path).table, members=members, others=others, generator=path)
    assert verdicts(found)["logan white-box"] == verdict


def test_marginals_equal_their_definition():
    real, other = np.array([[0, 0], [0, 1], [1, 1], [1, 1]]), np.array([[0, 0], [1, 0]])
    questions = UtilityQueries.of(real, np.array([2, 2]), 0, np.random.default_rng(0))
    singles, pairs, _ = questions.distances(other)
    assert (singles.tolist(), pairs) == ([0, 0.75], 0.75)


@pytest.mark.slow
def test_overlapping_sets_are_refused():
    with pytest.raises(fedsim.InputError, match="overlap: 2 of the others"):
        synth.audit(
            noise(20, seed=2),
            members=noise(20),
            others=pd.concat([noise(20, seed=1), noise(20)[:2]]),
        )


def test_an_overlap_that_comes_of_a_renamed_column_names_it():
    copy = SIDES["members"].rename(columns={"pay": "salary"})
    with pytest.raises(fedsim.InputError, match=r'left out: "pay"\. Members and non-members'):
        synth.audit(copy, members=SIDES["members"], others=SIDES["others"])


@pytest.mark.slow
def test_row_numbers_booleans_and_single_precision_neither_hide_nor_fake_copies():
    sides = {side: SIDES[side].assign(ok=lambda x: x.age > 40) for side in ("members", "others")}
    sides = {
        side: rows.assign(no=range(400 * at, 400 * at + 400))
        for at, (side, rows) in enumerate(sides.items())
    }
    copy = sides["members"].astype({"ok": int, "pay": "f4"}).assign(no=range(5_000, 5_400))
    assert synth.audit(copy, allow_overlap=True, **sides).exact_copies == 400
    fresh = mixed(400, 3).assign(ok=lambda x: x.age > 40, no=range(400))
    assert synth.audit(fresh, allow_overlap=True, **sides).verdict == "not detected"


def test_pixels_on_another_scale_are_refused():
    members, others = (pictures(seed=seed).drop(columns="y") for seed in (0, 1))
    with pytest.raises(fedsim.InputError, match="another scale"):
        synth.audit(members / 255, members=members, others=others)
