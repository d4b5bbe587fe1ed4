"""What can an adversary learn from what I share?

The names in `__all__` here, and in the modules `flower`, `model`, `protocols`, `sketches`,
`synth`, `table` and `tally`, are promised to keep working. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedsim.attacks.gradients.own import Observed as Observed
    from fedsim.errors import InputError as InputError
    from fedsim.evidence.judgement import AttackResult as AttackResult
    from fedsim.experiment.analytics.counts import counts as counts
    from fedsim.experiment.analytics.locations import locations as locations
    from fedsim.experiment.analytics.median import median as median
    from fedsim.experiment.analytics.recommend import recommend as recommend
    from fedsim.experiment.calibration import calibrate as calibrate
    from fedsim.experiment.gan import gan as gan
    from fedsim.experiment.outside_scores import judge as judge
    from fedsim.experiment.run import run as run
    from fedsim.experiment.sweep import sweep as sweep
    from fedsim.experiment.timing import timing as timing
    from fedsim.report.kinds.calibrate import CalibrationResult as CalibrationResult
    from fedsim.report.kinds.counts import CountsResult as CountsResult
    from fedsim.report.kinds.gan import GanResult as GanResult
    from fedsim.report.kinds.locations import LocationsResult as LocationsResult
    from fedsim.report.kinds.median import MedianResult as MedianResult
    from fedsim.report.kinds.recommend import RecommendResult as RecommendResult
    from fedsim.report.kinds.result import TallyResult as TallyResult
    from fedsim.report.kinds.sweep import SweepResult as SweepResult
    from fedsim.report.kinds.timing import TimingResult as TimingResult
    from fedsim.report.results import EvidenceResult as EvidenceResult
    from fedsim.report.results import RunResult as RunResult
    from fedsim.report.store import load as load
    from fedsim.report.store import save as save

# Imported on first use: torch alone takes seconds.
_HOMES = {
    "AttackResult": "evidence.judgement",
    "CalibrationResult": "report.kinds.calibrate",
    "CountsResult": "report.kinds.counts",
    "EvidenceResult": "report.results",
    "GanResult": "report.kinds.gan",
    "InputError": "errors",
    "LocationsResult": "report.kinds.locations",
    "MedianResult": "report.kinds.median",
    "Observed": "attacks.gradients.own",
    "RecommendResult": "report.kinds.recommend",
    "RunResult": "report.results",
    "SweepResult": "report.kinds.sweep",
    "TallyResult": "report.kinds.result",
    "TimingResult": "report.kinds.timing",
    "calibrate": "experiment.calibration",
    "counts": "experiment.analytics.counts",
    "gan": "experiment.gan",
    "judge": "experiment.outside_scores",
    "load": "report.store",
    "locations": "experiment.analytics.locations",
    "median": "experiment.analytics.median",
    "recommend": "experiment.analytics.recommend",
    "run": "experiment.run",
    "save": "report.store",
    "sweep": "experiment.sweep",
    "timing": "experiment.timing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("flower", "model", "protocols", "sketches", "synth", "table", "tally"):
        return import_module(f"fedsim.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsim' has no attribute {name!r}")
    return getattr(import_module(f"fedsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
