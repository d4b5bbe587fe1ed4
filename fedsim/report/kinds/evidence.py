"""`fedsim evidence`"""

from functools import partial

from fedsim.report import judged
from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.result import EvidenceResult
from fedsim.report.wording import span

RESULT = EvidenceResult


def summary(result: EvidenceResult) -> Summary:
    rates = {"TPR": (result.tpr, result.tpr_interval), "FPR": (result.fpr, result.fpr_interval)}
    facts = [
        (f"{name} at the threshold", f"{rate:.3f} ({span(interval)})")
        for name, (rate, interval) in rates.items()
        if interval
    ]
    return judged.summary(result, facts)


def pictures(result: EvidenceResult) -> dict[str, Picture]:
    return {"roc": Picture(partial(judged.roc, result))}
