"""Asserts that short runs on real data sets still reach the published figures.

Needs FEDSIM_DATA, and stops with a traceback at the first figure that is missed.
"""

import os
import sys
from pathlib import Path

import fedsim

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def data(name):
    return Path(os.environ["FEDSIM_DATA"], name)


def the_main_job_finds_the_leak_in_adult():
    result = fedsim.run("adult", label="income", property="sex=Female", clients=2, rounds=120)
    assert max(attack.auc for attack in result.attacks) > 0.98, result.attacks


def faces_reveal_a_property():
    short = {"rounds": 70, "warmup": 0, "image_size": "31x24", "method": "likelihood"}
    [attack] = fedsim.run(EXPERIMENTS / "lfw-smile-asian.toml", **short).attacks
    assert attack.auc > 0.8, attack


def steering_strengthens_a_weak_leak_in_mnist():
    short = {"clients": 2, "aggregation": "plain", "method": "likelihood"}
    active = fedsim.run(EXPERIMENTS / "mnist-active.toml", **short).active
    assert active.gain > 0.03, active.gain
    assert active.accuracy_cost < 0.03, active.accuracy_cost


def sets_of_places_are_found_in_foursquare():
    result = fedsim.run(EXPERIMENTS / "foursquare-membership.toml", rounds=20, method="tokens")
    assert result.token_rule.recall == 1, result.token_rule
    assert result.token_rule.precision > 0.9, result.token_rule


def foursquare_aggregates_of_ten_people_leak():
    result = fedsim.locations(EXPERIMENTS / "foursquare-locations.toml", quick=True, noise=0)
    assert max(attack.auc for attack in result.attacks) > 0.9, result.attacks


def movietweetings_loses_little_to_the_sketch():
    result = fedsim.recommend(EXPERIMENTS / "movietweetings-recommend.toml", quick=True, cohort=4)
    assert (result.users, result.items) == (1000, 700), (result.users, result.items)
    assert result.hit_rate > 0.9 * result.exact_hit_rate, result.finding


def eight_ratings_name_a_user_of_movietweetings():
    found = fedsim.table.deanonymize(data("movietweetings/ratings.dat.gz"), targets=60)
    assert found.identified >= 0.9, found.identified
    assert found.false_match_rate <= 0.05, found.false_match_rate


def the_diffix_logs_are_recovered_in_full():
    for people in (73, 110, 130, 142):
        found = fedsim.table.reconstruct(
            log=data(f"diffix/{people}_queries.csv.gz"),
            truth=data(f"diffix/{people}_truth.csv"),
            repeats=0,
            method="posterior,least-squares",
        )
        accuracies = found.conditions[0].methods
        assert accuracies == {"posterior": 1, "least-squares": 1}, (people, accuracies)


def inverted_faces_are_recognised():
    found = fedsim.model.invert(data("orl/faces.npz"), label="person")
    assert found.recognised.rate >= 0.7, found.recognised


CHECKS = [
    the_main_job_finds_the_leak_in_adult,
    faces_reveal_a_property,
    steering_strengthens_a_weak_leak_in_mnist,
    sets_of_places_are_found_in_foursquare,
    foursquare_aggregates_of_ten_people_leak,
    movietweetings_loses_little_to_the_sketch,
    eight_ratings_name_a_user_of_movietweetings,
    the_diffix_logs_are_recovered_in_full,
    inverted_faces_are_recognised,
]

if __name__ == "__main__":
    if "FEDSIM_DATA" not in os.environ:
        sys.exit("Set FEDSIM_DATA to the folder that holds the data sets.")
    for check in CHECKS:
        check()
        print(f"ok: {check.__name__.replace('_', ' ')}", flush=True)
