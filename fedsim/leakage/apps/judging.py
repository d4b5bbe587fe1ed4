"""From a finished audit of an app to its result."""

import re
from typing import Any

import numpy as np

from fedsim.core.streams import Stream
from fedsim.evidence.control import Assurance, has_enough_trials
from fedsim.evidence.intervals import auc_interval
from fedsim.evidence.judgement import AttackResult, joint_p_value, judge, strongest, verdict
from fedsim.evidence.roc import Roc, auc, found_at
from fedsim.federation.apps.recorder import Recorder
from fedsim.jobs.job import Job
from fedsim.leakage import cautions, narration
from fedsim.leakage.apps import findings
from fedsim.leakage.apps.audit import AppAudit
from fedsim.leakage.apps.games import Membership
from fedsim.leakage.apps.reconstruction import AppReconstruction
from fedsim.leakage.apps.replays import Played
from fedsim.leakage.apps.result import AppResult, AppRows, AppUtility, SentRecord, SizePoint
from fedsim.leakage.apps.settings import AppSettings
from fedsim.leakage.commands.run.result import Trials
from fedsim.leakage.reconstruction import findings as reconstruction
from fedsim.leakage.results import Cost
from fedsim.report.judged import RocPoints
from fedsim.report.rows_at_risk import FALSE_ALARMS

_MOST_EXPOSED = 10
_NO_ROWS: dict[str, list[int]] = {"rows_at_risk": [], "picked_out_rows": []}
_USUAL_METRICS = ("acc", "f1|auc|r2|dice|iou", "loss|mse|mae|error", "")


def result_of(job: Job[AppSettings], audit: AppAudit, recorder: Recorder) -> AppResult:
    if isinstance(audit, AppReconstruction):
        fields, unfit = _rebuilt_fields(audit, recorder), audit.rebuilt.unfit
    else:
        fields, unfit = _scored_fields(audit, recorder), {}
    metrics = recorder.evaluation.means() or recorder.training.means()
    return AppResult(
        **fields,
        notes=[*findings.notes(audit), *cautions.about_unfit(unfit), *recorder.errors.values()],
        doubts=list(findings.doubts(audit)) if fields["verdict"] == "leaks" else [],
        **job.record(),
        utility=utility_in(metrics),
        metrics=metrics,
        learning_curve=[],
        own_rounds=audit.own_rounds,
        asked_rounds=audit.asked_rounds,
        rows=AppRows(
            victim=audit.main.game.rows_per_turn,
            victim_has=len(audit.data.rows),
            candidates=len(audit.deal.candidates),
            auxiliary=len(audit.deal.auxiliary),
        ),
        adversary=findings.adversary(audit),
        cost=Cost(
            seconds=job.seconds(),
            bytes_per_client_round=recorder.traffic.training_bytes / recorder.uploads,
            parameters=len(audit.changed),
            clipped_values=0,
            aborted_rounds=0,
        ),
        messages=[
            SentRecord(
                name=name,
                message_type=kind,
                bytes=sent.largest,
                count=sent.count,
                in_the_clear=sent.in_the_clear,
            )
            for (kind, name), sent in recorder.traffic.records.items()
        ],
    )


def _rebuilt_fields(audit: AppReconstruction, recorder: Recorder) -> dict[str, Any]:
    def assure() -> Assurance:
        control, causes = reconstruction.control_from(audit.control)
        return Assurance(control, [*findings.blind_spots(audit, recorder), *causes])

    words = findings.setting(audit), findings.tried(audit)
    fields = reconstruction.result_fields(audit.rebuilt, audit.settings, assure, *words)
    return fields | {"by_size": [], **_NO_ROWS}


def _scored_fields(audit: AppAudit, recorder: Recorder) -> dict[str, Any]:
    main, seed = audit.main, audit.settings.seed
    (truth, folds), scores = main.trials(), _whole(main)
    attacks = _judged(main, audit)
    p_value, assurance = joint_p_value(attacks), Assurance()
    if verdict(p_value) != "leaks":
        control = audit.replays.control(tried=len(attacks), seed=seed)
        enough = has_enough_trials(truth, folds, tried=len(attacks), seed=seed)
        assurance = Assurance(
            control, findings.causes(audit, recorder, attacks, control, enough_trials=enough)
        )
    conclusion, is_membership = assurance.conclusion(p_value), isinstance(main.game, Membership)
    words = {"setting": findings.setting(audit), "tried": findings.tried(audit)}
    return {
        "verdict": conclusion,
        "control": assurance.control,
        "p_value": p_value,
        "finding": narration.finding(audit.settings, attacks, conclusion, assurance, **words),
        "attacks": attacks,
        "roc": {name: RocPoints.of(Roc.of(each, truth)) for name, each in scores.items()},
        "trials": Trials(
            warmup=0,
            rounds=[] if is_membership else audit.rounds,
            truth=truth.tolist(),
            folds=folds.of_trial.tolist() if folds else [],
            scores={name: each.tolist() for name, each in scores.items()},
        ),
        "by_size": [_size_point(each, audit) for each in audit.replays.played if is_membership],
        **(_rows_at_risk(main, attacks) if conclusion == "leaks" else _NO_ROWS),
        "rows_at_risk_fpr": FALSE_ALARMS if is_membership else None,
    }


def _whole(played: Played) -> dict[str, np.ndarray]:
    """There is no sum to score in a round of one client."""
    count = len(played.trials()[0])
    return {name: each for name, each in played.scores.by_method.items() if len(each) == count}


def _judged(played: Played, audit: AppAudit) -> list[AttackResult]:
    truth, folds = played.trials()
    return [
        judge(
            scores,
            truth,
            attack=audit.settings.attack,
            method=method,
            mode="passive",
            rng=Stream.EVIDENCE.rng(audit.settings.seed),
            folds=folds,
            coverage=audit.coverage,
        )
        for method, scores in _whole(played).items()
    ]


def _size_point(played: Played, audit: AppAudit) -> SizePoint:
    truth, rng = played.trials()[0], Stream.EVIDENCE.rng(audit.settings.seed)
    best = max(played.scores.by_method.values(), key=lambda scores: auc(scores, truth))
    interval = auc_interval(best, truth, None, rng)
    return SizePoint(rows=played.game.rows_per_turn, auc=auc(best, truth), auc_interval=interval)


def _rows_at_risk(main: Played, attacks: list[AttackResult]) -> dict[str, list[int]]:
    if not isinstance(game := main.game, Membership):
        return _NO_ROWS
    scores = main.scores.by_method[strongest(attacks).method]
    ranked = np.argsort(-scores, kind="stable")
    return {
        "rows_at_risk": game.candidates[ranked[game.coins[ranked]]][:_MOST_EXPOSED].tolist(),
        "picked_out_rows": game.candidates[found_at(FALSE_ALARMS, scores, game.coins)].tolist(),
    }


def utility_in(metrics: dict[str, dict[int, float]]) -> AppUtility:
    def last(*patterns: str) -> tuple[str, float | None]:
        found = (
            (name, by_round[max(by_round)])
            for pattern in patterns
            for name, by_round in metrics.items()
            if by_round and re.search(pattern, name, re.IGNORECASE)
        )
        return next(found, ("metric", None))

    metric, value = last(*_USUAL_METRICS)
    return AppUtility(accuracy=value, loss=last("loss")[1], metric=metric)
