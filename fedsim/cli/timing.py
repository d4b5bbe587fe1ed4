"""`fedsim timing`"""

from typing import Any

from fedsim.cli.flags import Assignments, Quick, Source, typed, with_flags
from fedsim.cli.output import Json, Out, present, progress_bar
from fedsim.experiment.settings import TimingSettings


@with_flags(TimingSettings)
def timing(
    source: Source,
    assignments: Assignments = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure whether an adversary sees when a property appears, or a participant with it joins."""
    from fedsim.experiment.timing import timing_with

    with progress_bar("Training and attacking") as progress:
        result = timing_with(source, typed(flags, assignments, quick), out=out, progress=progress)
    present(result, as_json=as_json, out=out)
