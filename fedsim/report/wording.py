"""The sentences and figures that the terminal, the page and the result share."""

from collections.abc import Mapping, Sequence

from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import AttackResult, Verdict


def span(interval: Interval) -> str:
    return f"{interval[0]:.3f}–{interval[1]:.3f}"


def described(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} {'missing' if value == '' else value}" for name, value in values.items()
    )


def attack_name(attack: AttackResult, among: Sequence[AttackResult]) -> str:
    """Its method, and its mode where there are two."""
    one_mode = all(other.mode == attack.mode for other in among)
    return attack.method if one_mode else f"{attack.method}, {attack.mode}"


def strength(attacks: Sequence[AttackResult], verdict: Verdict) -> str:
    """The clause that gives the figure behind a finding."""
    leaking = [attack for attack in attacks if attack.verdict == "leaks"]
    best = max(leaking or attacks, key=lambda attack: attack.auc)
    who = "they reach"
    if len(attacks) > 1:
        who = f"the best attack ({attack_name(best, attacks)}) reaches"
    interval = f"95% interval {span(best.auc_interval)}"
    clause = f"{who} an AUC of {best.auc:.3f} ({interval}), where guessing gives 0.5."
    if verdict == "leaks":
        return clause
    if best.auc_interval[1] < 0.5:
        return f"{clause} That is worse than guessing, so the reversed scores might show a leak."
    if leaking:
        return f"{clause} Alone that would count, but not as one of {len(attacks)} attacks tried."
    if best.auc_interval[0] > 0.5:
        return f"{clause} That is suggestive, but short of the 1% level. Try more trials."
    return f"{clause} Chance could explain that, though a stronger attack might still succeed."
