"""Measures what a round of a protocol costs."""

from os import PathLike

from fedsim.aggregation.kit import cost
from fedsim.aggregation.names import Named, named_factory
from fedsim.aggregation.protocol import AggregationError, Setup
from fedsim.aggregation.settings import BenchSettings
from fedsim.core.checked import validate
from fedsim.core.errors import InputError
from fedsim.core.streams import Stream
from fedsim.report import store
from fedsim.report.result import BenchResult, StageCost, current_versions


def bench(
    protocol: Named,
    *,
    clients: int,
    size: int,
    dropout: float = 0.0,
    threshold: int | None = None,
    neighbours: int | None = None,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
) -> BenchResult:
    """Time and size one round by stage. A share `dropout` of the clients leaves midway."""
    name, factory = named_factory(protocol)
    terms = {"clients": clients, "size": size, "threshold": threshold, "neighbours": neighbours}
    settings = validate(
        BenchSettings, {"protocol": name, "dropout": dropout, "seed": seed, **terms}
    )
    if out is not None:
        store.check_destination(out, [])
    setup = Setup(
        **settings.model_dump(exclude={"protocol", "dropout"}),
        dropout=max(Setup.dropout, settings.dropout),
    )
    gone = round(settings.dropout * setup.clients)
    leaving = set(Stream.DROPOUTS.rng(settings.seed).permutation(setup.clients)[:gone].tolist())
    try:
        measured = cost.measure(factory, setup, leaving, settings.seed)
    except AggregationError as error:
        raise InputError(f"{error} Lower --dropout or --threshold.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The protocol may be anyone's code.
        raise InputError(f"{name} crashed with {error!r}. Try `fedsim protocol check`.") from None
    notes = ["All parties ran in one process, one after another, so no network time is counted."]
    if not measured.within_rounding:
        notes.append("The sum is not exact: its error is more than rounding explains.")
    stages = [
        StageCost(
            stage=stage,
            clients=totals.clients,
            client_seconds=totals.client_seconds / max(1, totals.clients),
            server_seconds=totals.server_seconds,
            upload_bytes=totals.upload_bytes / max(1, totals.clients),
            download_bytes=totals.download_bytes / max(1, totals.clients),
        )
        for stage, totals in measured.stages.items()
    ]
    client, server = (
        sum(getattr(s, key) for s in stages) for key in ("client_seconds", "server_seconds")
    )
    upload = sum(stage.upload_bytes for stage in stages)
    result = BenchResult(
        finding=(
            f"A round of {name} among {setup.clients:,} clients with {setup.size:,} values costs a "
            f"client {1000 * client:,.1f} ms and {upload:,.0f} bytes of upload "
            f"({upload / (4 * setup.size):,.2f}× the bare vector), and the server "
            f"{1000 * server:,.1f} ms."
        ),
        stages=stages,
        seconds=server + sum(stage.client_seconds * stage.clients for stage in stages),
        survivors=measured.survivors,
        largest_error=measured.largest_error,
        notes=notes,
        settings=settings.model_dump(mode="json"),
        versions=current_versions(),
    )
    if out is not None:
        store.save(result, out)
    return result
