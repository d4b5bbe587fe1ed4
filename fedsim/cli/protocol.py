"""`fedsim protocol check` and `fedsim protocol bench`"""

from typing import Annotated

import typer
from typer import Argument, Option

from fedsim.cli.output import GATE_FAILED, Json, Out, Seed, present, progress_bar
from fedsim.core.checked import commas

app = typer.Typer(no_args_is_help=True, help="Test and measure aggregation protocols.")

_Protocol = Annotated[
    str,
    Argument(
        help="masked, masked-lasting, pairwise, sketch, homomorphic, plain, flower-secagg, "
        "or module:factory."
    ),
]


@app.command()
def check(
    protocol: _Protocol,
    only: Annotated[
        list[str] | None, Option(metavar="CHECKS", help="Run just these checks.")
    ] = None,
    seed: Annotated[int, Option(help="Has no effect: the scenarios are always the same.")] = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Try a protocol on faults and on a prying server. Exits with 3 if a check fails."""
    from fedsim.aggregation.commands import check as conformance

    with progress_bar("Checking") as progress:
        result = conformance.check(
            protocol, only=only and commas(",".join(only)), out=out, progress=progress
        )
    present(result, as_json=as_json, out=out)
    if not result.passed:
        raise typer.Exit(GATE_FAILED)


@app.command()
def bench(
    protocol: _Protocol,
    clients: Annotated[int, Option(help="Clients in the round.")] = 10,
    size: Annotated[int, Option(help="Values in each vector.")] = 10_000,
    dropout: Annotated[float, Option(help="Share of clients that leave before uploading.")] = 0.0,
    threshold: Annotated[int | None, Option(help="How many of a neighbourhood must stay.")] = None,
    neighbours: Annotated[
        int | None, Option(help="How many others each client masks with.")
    ] = None,
    seed: Seed = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Measure one round: time and bytes by stage, for a client and for the server."""
    from fedsim.aggregation.commands import bench as protocol_cost

    with progress_bar("Measuring"):
        result = protocol_cost.bench(
            protocol,
            clients=clients,
            size=size,
            dropout=dropout,
            threshold=threshold,
            neighbours=neighbours,
            seed=seed,
            out=out,
        )
    present(result, as_json=as_json, out=out)
