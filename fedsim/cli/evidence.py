"""`fedsim evidence`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedsim.cli.output import Json, MaxAuc, Out, Seed, present


def evidence(
    scores: Annotated[Path, Argument(help="A table with one row per independent trial.")],
    score: Annotated[str, Option(metavar="COL", help="The attack's scores.")],
    truth: Annotated[str, Option(metavar="COL", help="Whether each trial was positive.")],
    threshold: Annotated[float | None, Option(help="Also give the rates at this score.")] = None,
    positive: Annotated[
        str | None, Option(help="The positive value, if not one like 1, true, yes or member.")
    ] = None,
    lower_is_positive: Annotated[
        bool, Option("--lower-is-positive", help="For scores such as losses.")
    ] = False,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
    max_auc: MaxAuc = None,
) -> None:
    """Judge the scores of any attack: AUC, interval, p-value and verdict."""
    from fedsim.scores.evidence import judge

    result = judge(
        scores,
        score=score,
        truth=truth,
        threshold=threshold,
        positive=positive,
        lower_is_positive=lower_is_positive,
        seed=seed,
        out=out,
    )
    present(result, as_json=as_json, out=out, max_auc=max_auc)
