"""`fedsim protocol check`"""

from fedsim.report.kinds import Summary
from fedsim.report.plots import Picture
from fedsim.report.result import CheckResult

RESULT = CheckResult

_OUTCOMES = {True: "passed", False: "failed", None: "does not apply"}


def summary(result: CheckResult) -> Summary:
    rows = [(check.name, _OUTCOMES[check.passed], check.detail) for check in result.checks]
    return Summary(
        [("Check", "Outcome", "Detail"), *rows],
        outcome="no check failed" if result.passed else "not passed",
        bad=not result.passed,
    )


def pictures(result: CheckResult) -> dict[str, Picture]:
    return {}
