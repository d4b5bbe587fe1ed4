"""`fedsim table anonymize`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from fedsim.report.kinds import Summary
from fedsim.report.kinds.table import risk
from fedsim.report.result import Holding
from fedsim.report.wording import described

if TYPE_CHECKING:
    import pandas as pd


class AnonymizeResult(risk.Measures, Holding):
    """The measures of a release, as it was read back."""

    command: Literal["table anonymize"] = "table anonymize"
    levels: dict[str, int] | None
    """Each column's height in its hierarchy; None for a method that recodes class by class."""
    epsilon: float | None

    @property
    def released(self) -> "pd.DataFrame | None":
        """None in a result that was loaded."""
        frame: pd.DataFrame | None = self._held.value
        return frame


RESULT = AnonymizeResult
tables, pictures = risk.tables, risk.pictures


def summary(result: AnonymizeResult) -> Summary:
    facts = [("Levels", described(result.levels))] if result.levels else []
    facts += [("Smallest ε", f"{result.epsilon:.4g}")] if result.epsilon else []
    facts += [("Release", str(output))] if (output := result.settings.get("output")) else []
    return replace(risk.summary(result), facts=facts)
