"""The commands that take data or an experiment file, and one flag for each of their settings."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from fedsim.cli import analytics_flags, training_flags
from fedsim.cli.flags import Assignments, Flags, Quick, Source, typed, with_flags
from fedsim.cli.output import Json, MaxAuc, Out, present, progress_bar
from fedsim.experiment.analytics import settings as analytics
from fedsim.experiment.settings import DataSettings, GanSettings, RunSettings, TimingSettings


def _command(
    module: str, kind: type[DataSettings], flags: Flags, text: str, *, gated: bool = False
) -> Callable[..., None]:
    """`module` has the `work`, and is imported only when it is needed."""

    def command(
        source: Source,
        assignments: Assignments = None,
        quick: Quick = False,
        out: Out = None,
        as_json: Json = False,
        max_auc: MaxAuc = None,
        **given: Any,
    ) -> None:
        from fedsim.experiment.job import execute

        work = import_module(f"fedsim.experiment.{module}").work
        with progress_bar("Working") as progress:
            result = execute(kind, work, source, typed(given, assignments, quick), out, progress)
        present(result, as_json=as_json, out=out, max_auc=max_auc)

    command.__name__, command.__doc__ = module.rpartition(".")[2], text
    return with_flags(command, kind, flags, without=() if gated else ["max_auc"])


run = _command(
    "run",
    RunSettings,
    training_flags.FLAGS,
    "Train a federation, and measure what an adversary learns of a property or of membership.",
    gated=True,
)
timing = _command(
    "timing",
    TimingSettings,
    training_flags.FLAGS,
    "Measure whether an adversary sees when a property appears, or a participant with it joins.",
)
gan = _command(
    "gan",
    GanSettings,
    training_flags.FLAGS,
    "Measure whether a participant can draw a class of pictures that only the victim holds.",
)
recommend = _command(
    "analytics.recommend",
    analytics.RecommendSettings,
    analytics_flags.RECOMMEND,
    "Build a recommender from masked sketches of co-views, beside the exact one.",
)
median = _command(
    "analytics.median",
    analytics.MedianSettings,
    analytics_flags.MEDIAN,
    "Find a median and other quantiles from encrypted sketches.",
)
counts = _command(
    "analytics.counts",
    analytics.CountsSettings,
    analytics_flags.COUNTS,
    "Count values under masks, with optional differential privacy.",
)
locations = _command(
    "analytics.locations",
    analytics.LocationSettings,
    analytics_flags.LOCATIONS,
    "Measure whether counts of visits reveal who was counted.",
    gated=True,
)
