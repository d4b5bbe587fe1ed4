"""The result of `fedsim run` for an app."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from pydantic import Field

from fedsim.core.plurals import counted
from fedsim.evidence.intervals import Interval
from fedsim.evidence.judgement import Record, added
from fedsim.leakage.commands.run.result import RunResult
from fedsim.report import judged
from fedsim.report.plots import INK, Picture
from fedsim.report.result import Fact, Row, Summary
from fedsim.report.wording import span


class AppUtility(Record):
    """The clients' own figures in the last round, as weighted means."""

    accuracy: float | None
    """The value of the `metric`, whatever that measures. None if the app reports none."""
    loss: float | None
    metric: str
    majority_baseline: None = None


class AppRows(Record):
    victim: int
    """Those that the victim trained on in a round."""
    victim_has: int
    candidates: int
    auxiliary: int


class SentRecord(Record):
    """One record of the clients' replies to one type of message."""

    name: str
    message_type: str
    bytes: int
    """The most in one reply."""
    count: int
    in_the_clear: bool


class SizePoint(Record):
    """The best attack on the bare update of a victim of so many rows."""

    rows: int
    auc: float
    auc_interval: Interval


class AppResult(RunResult):
    """The outcome of attacking a user's own Flower app."""

    utility: AppUtility  # type: ignore[assignment]
    rows: AppRows = Field(repr=False)  # type: ignore[assignment]
    metrics: dict[str, dict[int, float]] = Field(repr=False)
    """By name and round."""
    messages: list[SentRecord]
    by_size: list[SizePoint]
    rows_at_risk: list[int]  # type: ignore[assignment]
    """Places in the victim's data set, counted from 0, of its ten most exposed rows."""
    picked_out_rows: list[int] = added([])
    """The places of all that the best attack picks out, within `rows_at_risk_fpr`."""
    own_rounds: int | None = added(None)
    """How many rounds the app has without --rounds, if its run config says."""
    asked_rounds: int | None = added(None)
    """The value of --rounds, if it was given. The settings hold how many rounds were played."""

    def rounds_left_out(self) -> int:
        if not (self.own_rounds and self.asked_rounds):
            return 0
        return max(0, self.own_rounds - self.asked_rounds)

    def settings_for_all_rounds(self) -> dict[str, Any]:
        """A gate that named today's number would miss any rounds that the app gains later."""
        if "asked_rounds" not in self.model_fields_set:
            return self.settings
        return self.settings | {"rounds": None if self.rounds_left_out() else self.asked_rounds}

    def picked_out(self) -> list[int]:
        return self.picked_out_rows

    def idle_settings(self) -> list[str]:
        return []  # The app decides most of what makes a setting idle.

    def summary(self) -> Summary:
        facts = [*self._leading_facts(), *judged.control_facts(self.control), *self._facts()]
        return judged.summary(self, facts)

    def _facts(self) -> Iterator[Fact]:
        rows, utility = self.rows, self.utility
        trained = f"trained on {rows.victim:,} of its {rows.victim_has:,} rows"
        yield "Victim", f"client {self.settings.get('victim')}, {trained}"
        if self.by_size:
            points = (f"{each.auc:.2f} for {counted(each.rows, 'row')}" for each in self.by_size)
            yield "Smaller clients", f"a bare update gives an AUC of {', '.join(points)}"
        if self.picked_out_rows:
            yield from self.exposed_facts(", counted from 0 in the victim's data set")
        elif self.rows_at_risk:
            listed = ", ".join(map(str, self.rows_at_risk))
            yield "Most exposed rows", f"{listed} of the victim's data set, counted from 0"
        for in_the_clear, label in ((True, "Sent in the clear"), (False, "Sent masked")):
            sent = [each for each in self.messages if each.in_the_clear == in_the_clear]
            if sent:
                names = (
                    f"{each.name} ({each.message_type}, {each.bytes:,} bytes)" for each in sent
                )
                yield label, ", ".join(names)
        if utility.accuracy is not None:
            yield f"The app's {utility.metric}", f"{utility.accuracy:z.3f}"
        yield "Time", f"{self.cost.seconds:.1f} s"

    def tables(self) -> dict[str, list[Row]]:
        messages: list[Row] = [("Record", "In replies to", "Bytes", "Times sent", "In the clear")]
        for each in self.messages:
            sizes, clear = (f"{each.bytes:,}", f"{each.count:,}"), each.in_the_clear
            messages.append((each.name, each.message_type, *sizes, "yes" if clear else "no"))
        sizes_table: list[Row] = [("Rows of the victim", "AUC", "95% interval")]
        for point in self.by_size:
            sizes_table.append((f"{point.rows:,}", f"{point.auc:.3f}", span(point.auc_interval)))
        return super().tables() | {"messages": messages, "sizes": sizes_table}

    def pictures(self) -> dict[str, Picture]:
        drawn = super().pictures()
        del drawn["learning"]
        if self.utility.metric in self.metrics:
            drawn["learning"] = Picture(partial(_metric_by_round, self))
        return drawn


def _metric_by_round(result: AppResult, figure: Figure) -> None:
    axes, by_round = figure.subplots(), result.metrics[result.utility.metric]
    axes.plot(list(by_round), list(by_round.values()), "o-", color=INK, markersize=3)
    axes.set_xlabel("Round")
    axes.set_ylabel(f"The app's {result.utility.metric}", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
