"""`fedsim gan`"""

from typing import Any

from fedsim.cli.flags import Assignments, Quick, Source, typed, with_flags
from fedsim.cli.output import Json, Out, present, progress_bar
from fedsim.experiment.settings import GanSettings


@with_flags(GanSettings)
def gan(
    source: Source,
    assignments: Assignments = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure whether a participant can draw a class of pictures that only the victim holds."""
    from fedsim.experiment.gan import gan_with

    with progress_bar("Training and attacking") as progress:
        result = gan_with(source, typed(flags, assignments, quick), out=out, progress=progress)
    present(result, as_json=as_json, out=out)
