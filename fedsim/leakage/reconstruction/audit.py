"""Runs each method on the attacked rounds, and gathers what they rebuilt into figures."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import stats

from fedsim.core.arrays import Bools, Floats
from fedsim.core.streams import Stream
from fedsim.evidence.intervals import Interval, wilson
from fedsim.evidence.judgement import AttackResult, judge, verdict
from fedsim.leakage.attacks.reconstruction.labels import label_counts
from fedsim.leakage.attacks.reconstruction.methods import Method
from fedsim.leakage.attacks.reconstruction.problem import Problem
from fedsim.leakage.reconstruction.records import (
    Example,
    Examples,
    Figures,
    Reconstruction,
    best_of,
)
from fedsim.leakage.reconstruction.scoring import RoundScorer, Scored, Truth, shared_labels
from fedsim.leakage.reconstruction.showing import Decoder
from fedsim.models.seeding import seeded

_LOG = logging.getLogger("fedsim")
_PROGRESS_STEPS = 1_000
_TRIAL_SECONDS, _LONG_SECONDS = 2, 60
_SHOWN_RECORDS, _MOST_SHOWN_COLUMNS = 12, 200


@dataclass
class _Round:
    truth: Truth
    is_member: Bools
    control: Scored
    labels: float | None
    control_labels: float | None
    mean_picture_psnr: Floats | None = None
    by_method: dict[str, Scored] = field(default_factory=dict)


class ReconstructionAudit:
    """`rounds` is how many will be attacked. `progress` is told the share that is done."""

    def __init__(
        self,
        methods: Mapping[str, Method],
        decoder: Decoder,
        seed: int,
        rounds: int,
        progress: Callable[[float], None],
    ) -> None:
        self._methods, self.decoder, self._seed = methods, decoder, seed
        self._planned, self._progress = rounds, progress
        self.rounds: dict[int, _Round] = {}
        self.unfit: dict[str, str] = {}
        """Why a method gave no guesses."""
        self.coverage: dict[str, float] = {}
        self.last_problem: Problem | None = None
        self._seconds: dict[str, float] = defaultdict(float)
        self._announced: set[str] = set()

    @property
    def fitting(self) -> list[str]:
        return [name for name in self._methods if name not in self.unfit]

    def attack(self, number: int, problem: Problem, truth: Truth) -> None:
        rng = Stream.EVIDENCE.rng(self._seed, number)
        scorer = RoundScorer(problem, truth, self.decoder.likeness, rng)
        done = _Round(truth, scorer.is_member, scorer.control, *_labels(problem, truth))
        if self.decoder.kind == "pictures":
            means = np.broadcast_to(problem.features.mean(axis=0), truth.records.shape)
            done.mean_picture_psnr = self.decoder.likeness.figures(truth.records, means)["psnr"]
        for at, name in enumerate(names := self.fitting):
            started = time.perf_counter()
            progress = self._progress_of(name, at / len(names), 1 / len(names))
            rng = Stream.ATTACK.rng(self._seed, number)
            try:
                with seeded(int(rng.integers(2**63))):
                    guess = self._methods[name](replace(problem, progress=progress), rng)
            except NotImplementedError as reason:
                self.unfit[name] = str(reason).rstrip(".") or "it gave no reason"
                continue
            self._seconds[name] += time.perf_counter() - started
            done.by_method[name] = scorer.scored(guess)
            if ":" not in name:
                self.coverage[name] = problem.share_of(guess.read)
        self.rounds[number], self.last_problem = done, problem

    def _progress_of(self, name: str, start: float, length: float) -> Callable[[float], None]:
        """It also says, early on, if a method will take long."""
        started = time.perf_counter()

        def progress(share: float) -> None:
            nonlocal started
            if not share:  # What came before its first step is not repeated.
                started = time.perf_counter()
            self._progress(min(1, (len(self.rounds) + start + share * length) / self._planned))
            spent = time.perf_counter() - started
            if share and spent > _TRIAL_SECONDS and name not in self._announced:
                self._announced.add(name)
                if (needed := spent / share * (self._planned - len(self.rounds))) > _LONG_SECONDS:
                    _LOG.warning(
                        f"The method {name} may take about {needed / 60:,.0f} min. For less, "
                        "lower --effort or --attacked-rounds, or choose another --method."
                    )

        return progress

    def _of(self, name: str) -> list[Scored]:
        return [each.by_method[name] for each in self.rounds.values()]

    @property
    def is_member(self) -> Bools:
        return np.concatenate([each.is_member for each in self.rounds.values()])

    def scores(self) -> dict[str, Floats]:
        return {name: np.concatenate([e.nearness for e in self._of(name)]) for name in self.fitting}

    def whole(self, name: str) -> tuple[int, int]:
        """How many of the victim's trials, and of the unseen ones, a method rebuilt whole."""
        whole = np.concatenate([each.whole for each in self._of(name)])
        return int(whole[self.is_member].sum()), int(whole[~self.is_member].sum())

    def _exact_p_value(self, name: str) -> float:
        """Fisher's exact test."""
        (hits, strays), members = self.whole(name), self.is_member
        return float(stats.hypergeom.sf(hits - 1, len(members), members.sum(), hits + strays))

    def attacks(self) -> list[AttackResult]:
        """A few whole records hardly move an AUC, so each method has two tests."""
        found = []
        for name, scores in self.scores().items():
            attack = judge(
                scores,
                self.is_member,
                attack="reconstruction",
                method=name,
                mode="passive",
                rng=Stream.EVIDENCE.rng(self._seed),
                coverage=self.coverage.get(name),
            )
            p_value = min(1, 2 * min(attack.p_value, self._exact_p_value(name)))
            found.append(
                attack.model_copy(update={"p_value": p_value, "verdict": verdict(p_value)})
            )
        return found

    def reconstructions(self) -> list[Reconstruction]:
        return [self._reconstruction(name) for name in self.fitting]

    def _reconstruction(self, name: str) -> Reconstruction:
        scored, rounds = self._of(name), self.rounds.values()
        values, wrong = _pooled(scored), [each.certified_wrong for each in scored]
        control = _pooled([each.control for each in rounds])
        blurred = [each.mean_picture_psnr for each in rounds if each.mean_picture_psnr is not None]
        return Reconstruction(
            method=name,
            rows=sum(len(each.truth.records) for each in rounds),
            certified=sum(each.certified for each in scored),
            certified_wrong=None if None in wrong else sum(filter(None, wrong)),
            exact_p_value=self._exact_p_value(name),
            intervals=_intervals(values),
            control=Figures(**self._means(control, [each.control_labels for each in rounds])),
            mean_picture_psnr=np.concatenate(blurred).mean() if blurred else None,
            by_round={
                number: Figures.model_validate(
                    self._means(own.values, [each.labels]) | {"columns": {}}
                )
                for (number, each), own in zip(self.rounds.items(), scored, strict=True)
            },
            seconds=round(self._seconds[name], 2),
            **self._means(values, [each.labels for each in rounds]),
        )

    def _means(self, values: Mapping[str, Floats], labels: list[float | None]) -> dict[str, Any]:
        means = {name: each.mean(axis=0).tolist() for name, each in values.items()}
        if "columns" in means:
            means["columns"] = dict(zip(self.decoder.headings, means["columns"], strict=True))
        return means | {"labels": None if None in labels else np.mean(np.array(labels))}

    def examples(self, reconstructions: Sequence[Reconstruction]) -> Examples | None:
        """Equally many from each round, and not chosen by how well they came out."""
        name, show, records = best_of(reconstructions).method, self.decoder.shown, []
        if len(self.decoder.headings) > _MOST_SHOWN_COLUMNS:
            return None
        for number, each in self.rounds.items():
            own, control = each.by_method[name], each.control.paired
            for at, true in enumerate(each.truth.records[: -(-_SHOWN_RECORDS // len(self.rounds))]):
                records.append(
                    Example(
                        round=number,
                        true=show(true, true),
                        rebuilt=show(own.paired[at], true) if own.is_own[at] else None,
                        control=show(control[at], true),
                    )
                )
        kind, headings = self.decoder.kind, self.decoder.headings
        return Examples(kind=kind, method=name, headings=headings, records=records[:_SHOWN_RECORDS])


def in_steps(progress: Callable[[int, int], None]) -> Callable[[float], None]:
    return lambda share: progress(round(share * _PROGRESS_STEPS), _PROGRESS_STEPS)


def _labels(problem: Problem, truth: Truth) -> tuple[float | None, float | None]:
    """The control takes the classes to be as common as among the adversary's records."""
    if truth.labels is None or (counts := label_counts(problem)) is None:
        return None, None
    usual = np.bincount(problem.labels, minlength=len(counts)).astype(float)
    return shared_labels(counts, truth.labels), shared_labels(usual, truth.labels)


def _pooled(rounds: Sequence[Scored]) -> dict[str, Floats]:
    return {name: np.concatenate([e.values[name] for e in rounds]) for name in rounds[0].values}


def _intervals(values: Mapping[str, Floats]) -> dict[str, Interval]:
    found = {}
    for name, each in values.items():
        if name == "exact":
            found[name] = wilson(round(each.sum()), len(each))
        elif each.ndim == 1 and len(each) > 1:
            margin = stats.t.ppf(0.975, len(each) - 1) * stats.sem(each)
            low, high = each.mean() - margin, each.mean() + margin
            found[name] = (
                (low, high)
                if name == "psnr"
                else (max(low, -1 if name == "ssim" else 0), min(high, 1))
            )
    return found
