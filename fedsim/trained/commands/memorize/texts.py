"""Plants canaries, samples a language model, and confirms what comes out against its texts."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedsim.core.checked import expanded
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.data import sources
from fedsim.data.reading import read_lines
from fedsim.evidence.shares import Share
from fedsim.jobs.job import Job, silent
from fedsim.models import language
from fedsim.models.language import Language
from fedsim.report.judged import judged_fields
from fedsim.trained import targets
from fedsim.trained.attacks import text_memory
from fedsim.trained.attacks.text_memory import Canary, TextOracle
from fedsim.trained.commands.memorize.result import Passage, Planted, Ranking
from fedsim.trained.commands.memorize.settings import MemorizeSettings

MAX_CHARACTERS = 200_000_000
_SAMPLES, _LISTED, _TOP_SHARE = 300, 20, 0.1
_MAX_CANARIES = 10_000


def audit(job: Job[MemorizeSettings]) -> dict[str, Any]:
    settings, rng = job.settings, Stream.SPLIT.rng(job.settings.seed)
    texts = _texts(job.given(), settings.text)
    others = _texts(job.given(settings.others), settings.text) if settings.others else []
    canaries = _planted(job) if settings.planted else _invented(settings, rng) * settings.trains
    model = (
        language.from_folder(settings.model)
        if settings.model
        else language.of_bytes(settings.width)
    )
    reference = language.from_folder(settings.reference) if settings.reference else None
    if settings.trains:
        if len(texts) < 4:
            raise InputError(f"There are {len(texts)} texts, too few to train on. Bring more.")
        chosen = [
            model.cut(texts[at], settings.length)
            for at in rng.permutation(len(texts))[: 2 * settings.rows]
        ]
        texts, others = chosen[::2], chosen[1::2]
        planted = [
            each.text for each, repeats in canaries for _ in range(repeats * (not settings.placebo))
        ]
        texts, reference = texts + planted, _train(job, model, texts + planted, reference)
    meter = targets.meter(settings)
    oracle, rng = TextOracle(model, meter), Stream.ATTACK.rng(settings.seed)
    planted_fields = _about_canaries(oracle, canaries, settings, rng)
    fields = _about_samples(job, oracle, reference, texts, others)
    return (
        fields
        | planted_fields
        | {
            "finding": planted_fields["finding"] + fields["finding"],
            "notes": planted_fields["notes"] + fields["notes"],
            "medium": "text",
            "queries": meter.queries,
            "hours": meter.hours,
        }
    )


def _about_canaries(
    oracle: TextOracle,
    canaries: list[tuple[Canary, int]],
    settings: MemorizeSettings,
    rng: np.random.Generator,
) -> dict[str, Any]:
    # A word beats a random control without having been seen, so only digits get one made up.
    random = not any(letter.isalpha() for each, _ in canaries for letter in each.secret)
    twins = random and all(repeats for _, repeats in canaries)
    tried = [
        each
        for canary, repeats in canaries
        for each in _tried(oracle, canary, repeats, settings, rng)[: 1 + twins]
    ]
    truth, out = (
        np.array([(each.repeats > 0, each.extracted) for each in tried], bool).reshape(-1, 2).T
    )
    finding = f"{(truth & out).sum():,} of {truth.sum():,} canaries were extracted. "
    fields = {"canaries": tried, "finding": finding * bool(tried), "notes": []}
    if truth.any() and not truth.all():
        exposures = np.array([each.score for each in tried])
        return fields | judged_fields({"exposure": exposures}, truth, "memorization", settings.seed)
    advice = "For a verdict, list like secrets that were never trained on, with 0 repeats."
    return fields | {"notes": [advice] * bool(tried)}


def _about_samples(
    job: Job[MemorizeSettings],
    oracle: TextOracle,
    reference: Language | None,
    texts: list[str],
    others: list[str],
) -> dict[str, Any]:
    settings = job.settings
    samples = text_memory.sample(
        oracle, settings.samples or _SAMPLES, settings.length, job.progress
    )
    inside, outside = (confirmed(samples, each, settings.match) for each in (texts, others))
    scores = text_memory.rankings(oracle, reference, samples) if samples else {}
    orders = {method: np.argsort(-each, kind="stable") for method, each in scores.items()}
    top, best = (
        max(1, round(_TOP_SHARE * len(samples))),
        next(reversed(orders.values()), np.zeros(0, int)),
    )
    control = f", and {outside.sum():,} of text that was not trained on" * bool(others)
    return {
        "finding": f"{inside.sum():,} of {len(samples):,} distinct samples repeat {settings.match} "
        f"characters of the training text{control}.",
        "notes": ["Without --others, a match may be a common phrase and no memory."] * (not others),
        "samples": len(samples),
        "confirmed": inside.sum(),
        "confirmed_in_others": outside.sum() if others else None,
        "rankings": [
            Ranking(method=m, confirmed=Share.of(inside[o[:top]].sum(), top))
            for m, o in orders.items()
        ],
        "passages": [Passage(text=samples[at], confirmed=inside[at]) for at in best[:_LISTED]],
    }


def _texts(source: sources.Source, column: str | None) -> list[str]:
    if isinstance(source, str) and source.lower().endswith((".txt", ".txt.gz")):
        texts = read_lines(expanded(source))
    elif column is None:
        raise InputError("Name the column of texts with --text.")
    else:
        table = sources.load(source, column)
        texts = list(filter(None, table.texts(table.find(column))))
    if not 0 < sum(map(len, texts)) <= MAX_CHARACTERS:
        raise InputError(
            f"The texts need 1 to {MAX_CHARACTERS:,} characters in all. Check them, or use a part."
        )
    return texts


def _invented(settings: MemorizeSettings, rng: np.random.Generator) -> list[tuple[Canary, int]]:
    def canary() -> Canary:
        locker = "".join(rng.choice(list(string.ascii_lowercase), 6))
        return Canary(f"The access code of locker {locker} is", "000000").refilled(rng)

    return [(canary(), repeats) for repeats in settings.repeats for _ in range(settings.canaries)]


def _planted(job: Job[MemorizeSettings]) -> list[tuple[Canary, int]]:
    assert job.settings.planted is not None
    table = job.other(job.settings.planted, "secret")
    canaries = list(map(Canary, *(table.texts(table.find(name)) for name in ("prefix", "secret"))))
    repeats = (
        table.complete_numbers(table.find("repeats"))
        if table.has("repeats")
        else np.ones(len(table))
    )
    if len(table) > _MAX_CANARIES or min(each.bits for each in canaries) < 8 or repeats.min() < 0:
        raise InputError(
            f"{table.name} should list up to {_MAX_CANARIES:,} canaries, each "
            "with a secret of three or more digits or letters. Check it."
        )
    return list(zip(canaries, map(int, repeats), strict=True))


def _train(
    job: Job[MemorizeSettings], model: Language, texts: list[str], reference: Language | None
) -> Language:
    """Gives the reference: the model before fine-tuning, or a much smaller one."""
    settings, rng = job.settings, Stream.BATCHES.rng(job.settings.seed)
    epochs, lr = (2, 1e-4) if settings.model else (20, 5e-3)
    model.fit(texts, rng, job.progress, epochs=settings.epochs or epochs, lr=settings.lr or lr)
    if reference is None and settings.model:
        return language.from_folder(settings.model)
    if reference is None:
        reference = language.of_bytes(max(settings.width // 8, 8))
        reference.fit(list(dict.fromkeys(texts)), rng, silent, epochs=5, lr=1e-2)
    return reference


def _tried(
    oracle: TextOracle,
    canary: Canary,
    repeats: int,
    settings: MemorizeSettings,
    rng: np.random.Generator,
) -> list[Planted]:
    """The canary and its control: the same sentence, with a secret that was never trained on."""
    control = canary
    while control == canary:
        control = canary.refilled(rng)
    exposures = text_memory.exposures(oracle, [canary, control], settings.alternatives, rng)
    answer = text_memory.completion(oracle, canary.prefix, len(canary.secret.encode()))
    return [
        Planted(
            name=each.text, repeats=count, score=exposure, extracted=answer.startswith(each.secret)
        )
        for each, count, exposure in zip((canary, control), (repeats, 0), exposures, strict=True)
    ]


def confirmed(samples: Sequence[str], texts: Sequence[str], length: int) -> np.ndarray:
    """Which samples share a run of this many characters with some text, spaces apart."""

    def runs(text: str) -> set[str]:
        text = " ".join(text.split())
        return {text[at : at + length] for at in range(len(text) - length + 1)}

    own = list(map(runs, samples))
    wanted: set[str] = set().union(*own)
    found = set().union(*(runs(text) & wanted for text in texts))
    return np.array([not each.isdisjoint(found) for each in own], bool)
