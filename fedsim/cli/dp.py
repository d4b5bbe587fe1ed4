"""`fedsim dp`"""

from typing import Annotated

from typer import Option, Typer

from fedsim.cli.output import Json, Out, save_and_present

app = Typer(no_args_is_help=True, help="Differential privacy.")


@app.command()
def calibrate(
    epsilon: Annotated[float, Option(help="The budget for all steps together.")],
    delta: Annotated[float, Option(help="The chance that it fails, such as 1e-5.")],
    sensitivity: Annotated[float, Option(help="How far one unit moves a release, in L2.")] = 1.0,
    steps: Annotated[int, Option(help="How many releases there are.")] = 1,
    sample_rate: Annotated[float, Option(help="The chance that a step takes a unit.")] = 1.0,
    seed: Annotated[int, Option(hidden=True, help="Nothing here is random.")] = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the least Gaussian noise that meets a privacy budget."""
    from fedsim.leakage.commands import calibrate as calibration

    result = calibration.calibrate(
        epsilon=epsilon, delta=delta, sensitivity=sensitivity, steps=steps, sample_rate=sample_rate
    )
    save_and_present(result, as_json=as_json, out=out)
