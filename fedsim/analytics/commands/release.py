"""What the commands that release a statistic share: the budget, and their notes."""

from collections.abc import Iterator

from fedsim.analytics.commands.settings import CountsSettings, MedianSettings
from fedsim.core.checked import expanded
from fedsim.data import simulated
from fedsim.defences import budget
from fedsim.report.result import Spending


def spend(
    settings: CountsSettings | MedianSettings,
    releases: int,
    command: str,
    *,
    only_check: bool = False,
) -> Spending | None:
    """Check before the work, and spend after it, before anything is shown."""
    if not (epsilon := settings.epsilon):
        return None
    spent = total = None
    if settings.budget:
        charge = budget.Charge(epsilon, releases, command, settings.column)
        ledger = expanded(settings.budget)
        spent, total = budget.spend(ledger, settings.total_epsilon, charge, only_check=only_check)
    return Spending(
        epsilon=round(epsilon * releases, 12),
        releases=releases,
        budget_spent=spent,
        budget_total=total,
    )


def notes(settings: CountsSettings | MedianSettings, missing: int) -> Iterator[str]:
    if settings.data in simulated.SIMULATED:
        yield simulated.NOTE
    if missing:
        yield f"Rows left out for a missing value: {missing:,}."
    if settings.epsilon:
        yield (
            "This result also holds the exact figures and the noise's seed, which the ε does not "
            "cover. Publish only the private figures."
        )
