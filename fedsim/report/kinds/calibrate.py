"""`fedsim dp calibrate`"""

from typing import Literal

from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.result import Result


class CalibrationResult(Result):
    """The noise that a privacy budget needs."""

    command: Literal["dp calibrate"] = "dp calibrate"
    sigma: float
    noise_multiplier: float
    """`sigma` over the sensitivity: the `noise` of a defence."""
    epsilon: float
    """What that noise spends, which is at most the budget."""


RESULT = CalibrationResult


def summary(result: CalibrationResult) -> Summary:
    figures = (result.sigma, result.noise_multiplier, result.epsilon)
    return Summary([("Sigma", "Noise multiplier", "ε spent"), tuple(f"{x:.6g}" for x in figures)])


def pictures(result: CalibrationResult) -> dict[str, Picture]:
    return {}
