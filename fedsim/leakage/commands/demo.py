"""`fedsim demo`: the main job, on bundled census data."""

from pathlib import Path

from fedsim.jobs.output import (
    AllowInconclusive,
    Json,
    MaxAuc,
    Out,
    Seed,
    present,
    presenting_unsaved,
    progress_bar,
)
from fedsim.leakage.commands.run.command import run


def demo(
    out: Out = Path("fedsim-demo"),
    seed: Seed = 0,
    as_json: Json = False,
    max_auc: MaxAuc = None,
    allow_inconclusive: AllowInconclusive = False,
) -> None:
    with presenting_unsaved(as_json=as_json), progress_bar("Training and attacking") as progress:
        result = run(
            "adult", label="income", property="sex=Female", seed=seed, out=out, progress=progress
        )
    present(
        result, as_json=as_json, out=out, max_auc=max_auc, allow_inconclusive=allow_inconclusive
    )
