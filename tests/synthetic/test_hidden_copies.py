"""Copies that a key, another spelling, another scale or their small number could hide."""

import numpy as np
import pandas as pd
import pytest

import fedsim
from fedsim import synth
from tests.support import people
from tests.trained.examples import noise

pytestmark = [pytest.mark.usefixtures("few_draws"), pytest.mark.slow]

MEMBERS, OTHERS, FRESH = (people(200, seed) for seed in (1, 2, 3))
KEYS = {
    "text": lambda side, rng: [f"P{side}-{n}" for n in range(200)],
    "renumbered": lambda side, rng: [f"P{n}" for n in rng.permutation(200) + 200 * (side == 1)],
    "names with gaps": lambda side, rng: [f"Jo {side} {n}" if n % 9 else "" for n in range(200)],
    "several rows each": lambda side, rng: [f"P{side}-{n // 4}" for n in range(200)],
    "random number": lambda side, rng: rng.integers(10**6, 10**7, 200),
    "time": lambda side, rng: pd.to_datetime(rng.integers(10**9, 2 * 10**9, 200), unit="s"),
}


def audit(rows, members=MEMBERS, others=OTHERS):
    return synth.audit(rows, members=members, others=others)


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_column_whose_values_never_recur_hides_no_copy(key):
    rng, rows = np.random.default_rng(0), pd.concat([MEMBERS[:20], FRESH[20:]])
    members, others, rows = (
        each.assign(ref=key(side, rng)) for side, each in enumerate([MEMBERS, OTHERS, rows])
    )
    found = audit(rows, members, others)
    assert (found.exact_copies, found.verdict) == (20, "leaks")
    assert 'could hide a copy: "ref".' in " ".join(found.notes)


def test_text_that_alone_tells_people_apart_is_kept():
    members, others, fresh = (
        each[["group"]].assign(remark=[f"{side} says {n}" for n in range(200)])
        for side, each in enumerate([MEMBERS, OTHERS, FRESH])
    )
    found = audit(pd.concat([members[:20], fresh]), members, others)
    assert (found.exact_copies, found.copied_others.rate) == (20, 0)
    assert 'repeat "remark" of 20 members' in " ".join(found.notes)


def test_an_amount_is_not_left_out_for_the_sake_of_a_coincidence():
    rows = pd.concat([FRESH[1:], MEMBERS[:1]])
    members, others, rows = (
        each.assign(pay=KEYS["random number"](0, np.random.default_rng(seed)))
        for seed, each in enumerate([MEMBERS, OTHERS, rows])
    )
    assert audit(rows, members, others).exact_copies == 0


def test_a_fresh_sample_with_keys_has_no_copies():
    members, others, rows = (
        each.assign(ref=KEYS["text"](side, None))
        for side, each in enumerate([MEMBERS, OTHERS, FRESH])
    )
    found = audit(rows, members, others)
    assert (found.exact_copies, found.verdict) == (0, "not detected")


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x - x.mean()) / x.std(),
        lambda x: (x - x.min()) / (x.max() - x.min()),
        lambda x: x - 2,
        np.log1p,
    ],
    ids=["standardised", "from 0 to 1", "shifted", "logarithms"],
)
def test_members_on_another_scale_are_never_cleared(change):
    members, others = (np.exp(noise(200, 6, seed).drop(columns="y")) for seed in (0, 1))
    found = audit(change(members), members, others)
    assert found.verdict == "leaks" or "do not match" in found.finding
    assert found.verdict != "not detected"


@pytest.mark.parametrize(
    "rows",
    [
        MEMBERS.assign(town=pd.factorize(MEMBERS.town)[0]),
        FRESH.replace({"town": {"east": "E", "west": "W"}}),
    ],
    ids=["codes", "some values"],
)
def test_categories_in_another_spelling_are_named(rows):
    found = audit(rows)
    assert found.verdict != "not detected"
    assert 'In "town" the synthetic rows do not match' in " ".join([found.finding, *found.notes])


def test_a_few_whole_records_lead_the_finding(tmp_path):
    members, others, fresh = (noise(600, 4, seed) for seed in range(3))
    members.to_csv(tmp_path / "members.csv", index=False)
    found = audit(pd.concat([fresh[6:], members[10:16]]), tmp_path / "members.csv", others)
    assert found.finding.startswith("6 members appear unchanged")
    assert (found.verdict != "not detected", found.rows_at_risk) == (True, list(range(12, 18)))
    assert "rows 12, 13, 14, 15, 16, 17 of" in found.finding


@pytest.mark.parametrize("free", [True, False])
def test_dates_as_digits_get_a_note_whose_advice_works(free, tmp_path):
    days = pd.Series(pd.date_range("2019-01-01", periods=900))
    settings = {"epsilon": 50, "epochs": 1, "clusters": 1, "free_domain": free, "seed": 0}
    for layout, noted in ("%Y%m%d", True), ("%Y-%m-%d", False):
        frame = pd.DataFrame({"seen": days.dt.strftime(layout)})
        fedsim.synth.fit(frame, **settings, output=tmp_path / "g.safetensors")
        drawn = fedsim.synth.sample(tmp_path / "g.safetensors")
        assert any("are no dates" in note for note in drawn.notes) == noted
    assert drawn.table.seen.dtype.kind == "M"
