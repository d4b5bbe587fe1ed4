"""How much Gaussian noise a privacy budget needs."""

from fedsim.core.checked import validate
from fedsim.leakage.settings import CalibrationSettings
from fedsim.report.kinds.calibrate import CalibrationResult
from fedsim.report.result import current_versions


def calibrate(
    *,
    epsilon: float,
    delta: float,
    sensitivity: float = 1.0,
    steps: int = 1,
    sample_rate: float = 1.0,
) -> CalibrationResult:
    """The smallest deviation of Gaussian noise that keeps `steps` releases (ε, δ)-DP together.

    Adding or removing one unit moves each release by at most `sensitivity` in L2 norm, and each
    release takes each unit with probability `sample_rate`, independently and in secret.
    """
    settings = validate(CalibrationSettings, locals())
    from fedsim.defences import accounting

    steps, sample_rate, delta = settings.steps, settings.sample_rate, settings.delta
    multiplier = accounting.noise_for(settings.epsilon, delta, steps=steps, sample_rate=sample_rate)
    sigma = multiplier * settings.sensitivity
    releases = "one release" if steps == 1 else f"{steps:,} releases"
    sampled = "Sampling helps only if each unit is drawn independently and the draw stays secret."
    return CalibrationResult(
        finding=(
            f"Gaussian noise with a deviation of {sigma:.6g} keeps {releases} within "
            f"ε = {settings.epsilon:g} at δ = {delta:g}."
        ),
        notes=[sampled] * (sample_rate < 1),
        settings=settings.model_dump(mode="json"),
        versions=current_versions(),
        sigma=sigma,
        noise_multiplier=multiplier,
        epsilon=accounting.epsilon(multiplier, delta, steps=steps, sample_rate=sample_rate),
    )
