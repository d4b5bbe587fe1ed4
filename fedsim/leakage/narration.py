"""Says in words what a run was and what it found."""

from collections.abc import Sequence

from fedsim.evidence.control import Assurance, Conclusion
from fedsim.evidence.judgement import AttackResult
from fedsim.leakage.apps.settings import AppSettings
from fedsim.leakage.games.game import Game
from fedsim.leakage.outcome import Outcome
from fedsim.leakage.results import AdversaryDescription
from fedsim.leakage.settings import RunSettings, ScoringSettings
from fedsim.report.wording import inconclusive, strength

WHO = {"participant": "another participant", "server": "a curious server"}
_HOW = {
    "masked": "masked aggregation",
    "pairwise": "pairwise masking",
    "plain": "plain aggregation",
    "sketch": "masked sketches",
}
_STEERED = {
    "property": "It also trained a private head on the property, and uploaded that gradient too.",
    "membership": "It also taught the model to get the candidates wrong, and watched the repair.",
}
_SERVER_SAW = {
    "plain": "Every client's update, in the clear.",
    "sketch": "Masked sketches, which look random, and their sum, which it decoded.",
}


def finding(
    settings: RunSettings | AppSettings,
    attacks: Sequence[AttackResult],
    verdict: Conclusion,
    assurance: Assurance,
    *,
    setting: str,
    tried: str,
) -> str:
    """`setting` and `tried` are as the functions of those names give them."""
    who, membership = WHO[settings.adversary], settings.attack == "membership"
    if verdict != "leaks":
        what = "membership" if membership else settings.property
        what = f"the placebo {settings.attack}" if settings.placebo else what
        if verdict == "inconclusive":
            return inconclusive(f"a leak of {what} to {who}", assurance)
        claim = f"A leak of {what} to {who} was not detected"
        return f"{claim}: {strength(attacks, verdict)} {tried}"
    if settings.placebo:
        claim = "This is a false alarm, which up to 1 placebo run in 100 raises"
    else:
        what = f"when the victim trains on rows with {settings.property}"
        what = "which rows the victim trains on" if membership else what
        claim = f"{setting} can tell better than chance {what}"
    return f"{claim}: {strength(attacks, verdict)}"


def tried(settings: ScoringSettings) -> str:
    """Of what a "not detected" speaks."""
    steers = isinstance(settings, RunSettings) and settings.active
    did = "watched and steered" if steers else "only watched"
    defence = f"the defence {' and '.join(settings.defence)}" if settings.defence else "no defence"
    if settings.mod:
        defence += f" {'and' if settings.defence else 'but'} the mod {' and '.join(settings.mod)}"
    return (
        f"The adversary tried was {WHO[settings.adversary]} who {did}, under "
        f"{_HOW[settings.aggregation]} among {settings.cohort()} clients, with {defence}."
    )


def setting(settings: ScoringSettings) -> str:
    """The start of a sentence, up to and including the adversary."""
    despite = f" and the defence {' and '.join(settings.defence)}" if settings.defence else ""
    return (
        f"With {_HOW[settings.aggregation]} among {settings.cohort()} clients"
        f"{' a round' if settings.clients_per_round else ''}{despite}, {WHO[settings.adversary]}"
    )


def adversary(game: Game, auxiliary_rows: int, outcome: Outcome) -> AdversaryDescription:
    settings, victim = game.settings, game.rules.client_examples
    assert isinstance(settings, ScoringSettings)
    secret = settings.secret()
    observed = round(outcome.observed_examples / len(outcome.scored_rounds))
    if settings.adversary == "participant":
        role = f"One of the {settings.clients} clients. It trained honestly and only watched."
        if isinstance(settings, RunSettings) and settings.active:
            role = f"One of the {settings.clients} clients. {_STEERED[settings.attack]}"
        saw = "The shared model before and after each round, and its own update."
    else:
        role = "The server. It followed the protocol and only watched."
        saw = _SERVER_SAW.get(
            settings.aggregation, "Masked vectors, which look random, and their sum."
        )
    saw += " That gives an estimate of" if settings.aggregation == "sketch" else " That gives"
    if observed == victim:
        saw += f" the victim's own update, from {victim:,} examples."
    else:
        about = "about " if settings.dropout or settings.clients_per_round else ""
        saw += f" a sum over {about}{observed:,} examples, {victim:,} of them the victim's."
    others = "may hold" if game.rules.others_hold_property else "hold no"
    also = {
        "property": f"that the other clients {others} rows with the property",
        "membership": "the candidates",
        "reconstruction": "how the records are encoded",
    }[secret]
    knew = (
        f"The model, the settings{', the defences' if settings.defence else ''}, who took part in "
        f"each round, {also}, and {auxiliary_rows:,} auxiliary rows from the same population, "
        f"with label{' and property' if secret == 'property' else ''}."
    )
    return AdversaryDescription(
        role=role, saw=saw, knew=knew, victim_examples=victim, observed_examples=observed
    )
