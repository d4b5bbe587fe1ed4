"""What can an adversary learn from what I share?

The names in `__all__` here, and in the modules `flower`, `model`, `protocols`, `sketches`,
`synth`, `table` and `tally`, are promised to keep working. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedsim.analytics.commands.counts import counts as counts
    from fedsim.analytics.commands.locations import locations as locations
    from fedsim.analytics.commands.median import median as median
    from fedsim.analytics.commands.recommend import recommend as recommend
    from fedsim.core.errors import InputError as InputError
    from fedsim.evidence.judgement import AttackResult as AttackResult
    from fedsim.leakage.attacks.own import Observed as Observed
    from fedsim.leakage.commands.calibrate import calibrate as calibrate
    from fedsim.leakage.commands.gan import gan as gan
    from fedsim.leakage.commands.run.command import run as run
    from fedsim.leakage.commands.sweep.command import sweep as sweep
    from fedsim.leakage.commands.timing import timing as timing
    from fedsim.report.kinds.calibrate import CalibrationResult as CalibrationResult
    from fedsim.report.kinds.counts import CountsResult as CountsResult
    from fedsim.report.kinds.gan import GanResult as GanResult
    from fedsim.report.kinds.locations import LocationsResult as LocationsResult
    from fedsim.report.kinds.median import MedianResult as MedianResult
    from fedsim.report.kinds.recommend import RecommendResult as RecommendResult
    from fedsim.report.kinds.result import TallyResult as TallyResult
    from fedsim.report.kinds.sweep import SweepResult as SweepResult
    from fedsim.report.kinds.timing import TimingResult as TimingResult
    from fedsim.report.result import EvidenceResult as EvidenceResult
    from fedsim.report.result import RunResult as RunResult
    from fedsim.report.store import load as load
    from fedsim.report.store import save as save
    from fedsim.scores.evidence import judge as judge

# Imported on first use: torch alone takes seconds.
_HOMES = {
    "AttackResult": "evidence.judgement",
    "CalibrationResult": "report.kinds.calibrate",
    "CountsResult": "report.kinds.counts",
    "EvidenceResult": "report.result",
    "GanResult": "report.kinds.gan",
    "InputError": "core.errors",
    "LocationsResult": "report.kinds.locations",
    "MedianResult": "report.kinds.median",
    "Observed": "leakage.attacks.own",
    "RecommendResult": "report.kinds.recommend",
    "RunResult": "report.result",
    "SweepResult": "report.kinds.sweep",
    "TallyResult": "report.kinds.result",
    "TimingResult": "report.kinds.timing",
    "calibrate": "leakage.commands.calibrate",
    "counts": "analytics.commands.counts",
    "gan": "leakage.commands.gan",
    "judge": "scores.evidence",
    "load": "report.store",
    "locations": "analytics.commands.locations",
    "median": "analytics.commands.median",
    "recommend": "analytics.commands.recommend",
    "run": "leakage.commands.run.command",
    "save": "report.store",
    "sweep": "leakage.commands.sweep.command",
    "timing": "leakage.commands.timing",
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
