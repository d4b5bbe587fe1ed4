"""Which pairs a tally publishes, and what they cost to send."""

import json
from itertools import permutations

import numpy as np
import pytest

from fedsim.analytics.tally.connection import _result
from fedsim.analytics.tally.messages import Published, RoundSpec
from tests.analytics.tally_support import (
    OPERATOR,
    PICKS,
    SPEC,
    everyone_answers,
    two_tastes,
)


def films(count):
    return [f"film {number}" for number in range(count)]


def published(tally):
    return Published.model_validate_json(tally.send("GET", "rounds/1/result", OPERATOR).content)


def shown_pairs(result):
    return {(name, other) for name, near in result.similar.items() for other in near}


def true_pairs(items, picks):
    return {(items[a], items[b]) for each in picks for a, b in permutations(each, 2)}


@pytest.mark.parametrize("count", [6, 10, 23, 50])
@pytest.mark.parametrize("settings", [{}, {"compression": 4}], ids=["default", "sketch"])
def test_two_tastes_give_no_pair_that_nobody_picked(tally, count, settings):
    items, picks = films(count), two_tastes(count, people=6)
    everyone_answers(tally.start(RoundSpec(items=items, clients=6, **settings), picks), 4)
    pairs, summed = true_pairs(items, picks), published(tally)
    shown = shown_pairs(_result(summed, None))
    assert shown <= pairs
    assert settings or shown == pairs
    for own in picks:
        offered = _result(summed, np.array(own)).recommendations
        related = {other for name, other in shown if items.index(name) in own}
        assert set(offered) <= related - {items[at] for at in own}
        assert len(offered) == min(10, len(related - {items[at] for at in own}))


@pytest.mark.slow
def test_a_class_gets_all_its_pairs_from_the_sketch_of_a_long_list(tally):
    items, picks = films(800), two_tastes(800, people=12)
    everyone_answers(tally.start(RoundSpec(items=items, clients=12), picks), 4)
    assert not published(tally).exact_pairs
    assert shown_pairs(_result(published(tally), None)) == true_pairs(items, picks)


@pytest.mark.parametrize("place", [0, 5], ids=["first", "last"])
def test_a_client_that_knows_only_the_sketch_takes_the_round_back_to_it(tally, place):
    clients = tally.start()
    for at, client in enumerate(clients):
        if at == place:
            client._replies["advertise"] = advert = client.reply(tally.rounds.turn(1, at + 1))
            assert tally.send("POST", "rounds/1/advertise", tally.tokens[at], advert).is_success
        client.step()
    everyone_answers(clients, 3)
    summed = published(tally)
    assert summed.total == sum(SPEC.vector(np.array(each)) for each in PICKS).tolist()
    assert len(summed.total) == tally.rounds.describe(1).size
    assert shown_pairs(_result(summed, None)) <= true_pairs(SPEC.items, PICKS)
    assert "sketch" in _result(summed, None).notes[0]


def test_a_spec_has_only_the_fields_that_released_clients_accept(tally):
    body = json.dumps({"items": films(10), "clients": 5})
    assert tally.send("POST", "rounds", OPERATOR, body).status_code == 201
    assert tally.send("GET", "rounds/1", OPERATOR).json()["spec"] == {
        "items": films(10),
        "kind": "coviews",
        "clients": 5,
        "min_cohort": 5,
        "stage_seconds": 300,
        "dropout": 0.2,
        "max_picks": 200,
        "compression": 1,
        "neighbours": 50,
        "seed": 0,
    }


@pytest.mark.parametrize("count", [2, 706, 707, 1_410, 1_445, 2_000, 4_000])
def test_by_default_an_upload_fits_in_a_megabyte(count):
    spec = RoundSpec(items=films(count), clients=30)
    assert 4 * spec.size(spec.asks_for_exact_pairs) <= 10**6
    assert spec.asks_for_exact_pairs == (count <= 706)


def test_a_crowd_sends_exact_pairs_only_for_a_shorter_list():
    chosen = [RoundSpec(items=films(count), clients=10_000).compression for count in (150, 700)]
    assert chosen == [1, 4]
