"""The list of checks, and running them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fedsim.aggregation.kit import correctness, secrecy, two_faced
from fedsim.aggregation.kit.scenarios import Failure, NotApplicable, Scenario, play
from fedsim.aggregation.protocol import Factory

CHECKS: dict[str, Callable[[Factory], str]] = {
    "exact-sum": correctness.exact_sum,
    "weighted-sum": correctness.weighted_sum,
    "no-examples": correctness.no_examples,
    "extreme-values": correctness.extreme_values,
    "wrap-around": correctness.wrap_around,
    "dropouts": correctness.dropouts,
    "threshold": correctness.threshold,
    "late-messages": partial(correctness.faulty_messages, "late"),
    "duplicate-messages": partial(correctness.faulty_messages, "duplicate"),
    "reordered-messages": correctness.reordered_messages,
    "truncated-messages": partial(correctness.faulty_messages, "truncated"),
    "replayed-messages": partial(correctness.faulty_messages, "replayed"),
    "uniform-uploads": secrecy.uniform_uploads,
    "hidden-weights": secrecy.hidden_weights,
    "fresh-masks": secrecy.fresh_masks,
    "strong-seeds": secrecy.strong_seeds,
    "late-upload": two_faced.late_upload,
    "both-secrets": two_faced.both_secrets,
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None
    """None where the check does not apply."""
    detail: str


def run_check(name: str, factory: Factory) -> Check:
    try:
        _require_testable(name, factory)
        return Check(name, True, CHECKS[name](factory))
    except NotApplicable as reason:
        return Check(name, None, f"Does not apply. {reason}")
    except Failure as failure:
        return Check(name, False, str(failure))
    except Exception as error:  # The protocol under test is anyone's code.
        return Check(name, False, f"It raised {type(error).__name__}: {error}")


def _require_testable(name: str, factory: Factory) -> None:
    if name == "exact-sum":
        return
    # A protocol that aborts every round would otherwise pass every check that allows an abort.
    ending = play(factory, Scenario.ordinary(3, 1))
    if ending.aggregate is None:
        raise NotApplicable("It aborts even a round without faults.")
    if reason := getattr(ending.server, "not_applicable", {}).get(name):
        raise NotApplicable(reason)
