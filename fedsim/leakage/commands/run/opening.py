"""What a run leaks, to whom and how surely, and the command to run next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedsim.core.plurals import counted
from fedsim.leakage.next_steps import (
    as_the_server,
    is_of_an_app,
    kind_of,
    search_for_a_defence,
    spelt,
)
from fedsim.leakage.results import CENTRAL_NOISE, server_adds_the_noise
from fedsim.report import remedies
from fedsim.report.opening import (
    AS_A_GATE,
    USUAL_LIMIT,
    WEAK_EPSILON,
    Opening,
    gated_again,
    how_surely,
    what_leaks,
)

if TYPE_CHECKING:
    from fedsim.leakage.commands.run.result import RunResult

_STOPPED_BY_HARDENED = ("suppress", "dropouts")


def opening(result: "RunResult") -> Opening:
    settings, is_app = result.settings, is_of_an_app(result.settings)
    secret = f"in which rounds one client, the victim, trains on {settings.get('property')}"
    if result.reconstructions:
        secret = "the contents of records that one client, the victim, trains on"
    elif not result.trials.rounds:
        secret = "whether a given person's row is among those that one client, the victim, holds"
    elif not is_app:
        secret = secret.replace("trains on", "trains on rows with")
    what = what_leaks(secret, result.verdict) + result.exposure()
    if settings.get("placebo"):
        what = "Nothing real: a placebo run has no secret, and only tests for false alarms."
    whom, surely = " ".join(_whom(result)), " ".join(_surely(result, is_app))
    return Opening(what, whom, surely, *_next_step(result))


def _whom(result: "RunResult") -> Iterator[str]:
    adversary, settings = result.adversary, result.settings
    yield adversary.role
    protocol = settings.get("aggregation") or "plain"
    if result.verdict == "leaks" and protocol != "plain" and ":" not in protocol:
        if result.tampering and not result.tampering.stopped:
            yield "Masking did not stop it, since masking trusts the server to follow the protocol."
        elif adversary.observed_examples <= adversary.victim_examples:
            yield "Masking did not help: the sum, less its own part, is the victim's update."
        else:
            yield "Masking did not help: it hides each upload, but the attacks read only their sum."
    if server_adds_the_noise(settings):
        yield CENTRAL_NOISE


def _surely(result: "RunResult", is_app: bool) -> Iterator[str]:
    settings = result.settings
    yield how_surely(result.verdict, result.p_value, result.attacks, result.control)
    if left_out := result.rounds_left_out():
        yield f"The audit left out {counted(left_out, 'round')} of the app, which may leak more."
    if result.doubts:
        yield "The leak may be far larger than these attacks show."
    if result.verdict == "not detected" and result.privacy:
        epsilons = [each.epsilon for each in result.privacy]
        if all(each is None or each > WEAK_EPSILON for each in epsilons):
            yield "The ε is too large to guarantee anything, so the protection is only measured."
    is_easiest = settings.get("background") == "absent" and settings.get("property_rate", 1) == 1
    if result.verdict == "leaks" and result.trials.rounds and is_easiest:
        rate = "" if is_app else " and a lower --property-rate"
        yield (
            "These settings favour the adversary: all of the victim's rows in a round have the "
            "property, and no other client's do. For a milder case, try "
            f"--background natural{rate}."
        )


def _next_step(result: "RunResult") -> tuple[str, str]:
    """The advice, and the command that follows it."""
    values = result.settings_for_all_rounds()
    if values.get("placebo"):
        return "Audit the real secret.", spelt("run", values | {"placebo": False})
    if result.verdict == "leaks":
        if values.get("tamper") in _STOPPED_BY_HARDENED and values.get("aggregation") != "hardened":
            advice = "Audit the hardened protocol, in which clients refuse this lie."
            return advice, spelt("run", values | {"aggregation": "hardened"})
        return search_for_a_defence(values)
    if result.verdict == "inconclusive":
        changes = remedies.remedies(result.finding, result.settings, kind_of(values))
        return remedies.advice(changes), spelt("run", values | changes) if changes else ""
    if result.rounds_left_out():
        advice = "Do not release on this result. Audit all of the app's rounds."
        return advice, spelt("run", values | {"max_auc": USUAL_LIMIT})
    if values.get("adversary") == "participant":
        as_server = as_the_server(values) | {"max_auc": USUAL_LIMIT}
        return "Audit the server too, which may see more.", spelt("run", as_server)
    lying = "" if result.tampering else " If the server might lie, add --tamper suppress."
    return AS_A_GATE + lying, spelt("run", gated_again(values))
