"""`fedsim protocol bench`"""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from fedsim.report.kinds import Row, Summary
from fedsim.report.plots import METHOD_COLOURS, Picture
from fedsim.report.result import BenchResult, StageCost

RESULT = BenchResult


def summary(result: BenchResult) -> Summary:
    headings = ("Stage", "Clients", "Client ms", "Server ms", "Bytes up", "Bytes down")
    facts = [
        ("Whole round", f"{result.seconds:.3f} s; {result.survivors:,} clients in the sum"),
        ("Largest error in the sum", f"{result.largest_error:.2g}"),
    ]
    return Summary([headings, *map(_stage_row, result.stages)], facts)


def _stage_row(cost: StageCost) -> Row:
    times = (f"{1000 * seconds:,.2f}" for seconds in (cost.client_seconds, cost.server_seconds))
    sizes = (f"{size:,.0f}" for size in (cost.upload_bytes, cost.download_bytes))
    return (cost.stage, f"{cost.clients:,}", *times, *sizes)


def pictures(result: BenchResult) -> dict[str, Picture]:
    return {
        "time": Picture(partial(_time_by_stage, result), height=3.2),
        "bytes": Picture(partial(_bytes_by_stage, result), height=3.2),
    }


def _time_by_stage(result: BenchResult, figure: Figure) -> None:
    client = [1000 * stage.client_seconds for stage in result.stages]
    server = [1000 * stage.server_seconds for stage in result.stages]
    _bars_by_stage(result, figure, {"one client": client, "server": server}, "Milliseconds")


def _bytes_by_stage(result: BenchResult, figure: Figure) -> None:
    sent = [stage.upload_bytes for stage in result.stages]
    received = [stage.download_bytes for stage in result.stages]
    _bars_by_stage(result, figure, {"a client sends": sent, "it receives": received}, "Bytes")


def _bars_by_stage(
    result: BenchResult, figure: Figure, series: dict[str, list[float]], unit: str
) -> None:
    axes, rows = figure.subplots(), np.arange(len(result.stages))
    for shift, colour, (label, values) in zip(
        (-0.19, 0.19), METHOD_COLOURS, series.items(), strict=False
    ):
        bars = axes.barh(rows + shift, values, 0.36, color=colour, label=label)
        texts = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values]
        axes.bar_label(bars, texts, padding=3, fontsize=8.5)
    axes.set_yticks(rows, [stage.stage for stage in result.stages])
    axes.set(xlabel=unit, xmargin=0.25)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=2)
