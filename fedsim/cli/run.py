"""`fedsim run`"""

from typing import Any

from fedsim.cli.flags import Assignments, Quick, Source, typed, with_flags
from fedsim.cli.output import Json, MaxAuc, Out, present, progress_bar
from fedsim.experiment.settings import RunSettings


@with_flags(RunSettings)
def run(
    source: Source,
    assignments: Assignments = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    max_auc: MaxAuc = None,
    **flags: Any,
) -> None:
    """Train a federation, and measure what an adversary learns of a property or of membership."""
    from fedsim.experiment.run import run_with

    with progress_bar("Training and attacking") as progress:
        result = run_with(source, typed(flags, assignments, quick), out=out, progress=progress)
    present(result, as_json=as_json, out=out, max_auc=max_auc)
