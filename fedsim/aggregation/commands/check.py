"""Runs the conformance kit on a protocol."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from os import PathLike

from fedsim.aggregation.kit.checks import CHECKS, run_check
from fedsim.aggregation.names import Named, named_factory
from fedsim.core.errors import InputError, suggestion
from fedsim.report import store
from fedsim.report.result import CheckResult, current_versions


def check(
    protocol: Named,
    *,
    only: Iterable[str] | None = None,
    out: str | PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """Run the conformance kit on a protocol, or `only` the named checks."""
    names = [only] if isinstance(only, str) else list(only or CHECKS)
    for wanted in names:
        if wanted not in CHECKS:
            raise InputError(f'There is no check "{wanted}". {suggestion(wanted, CHECKS)}')
    name, factory = named_factory(protocol)
    if out is not None:
        store.check_destination(out, [])
    checks = []
    for wanted in names:
        checks.append(run_check(wanted, factory))
        if progress:
            progress(len(checks), len(names))
    passed, failed, skipped = (
        [c.name for c in checks if c.passed is kind] for kind in (True, False, None)
    )
    finding = f"{name} passed {len(passed)} of {len(checks)} checks"
    finding += f" and failed {', '.join(failed)}." if failed else "."
    if skipped:
        finding += f" Not applicable, and not counted as passed: {', '.join(skipped)}."
    result = CheckResult.model_validate(
        {
            "passed": bool(passed) and not failed,
            "finding": finding,
            "checks": list(map(asdict, checks)),
            "notes": ["The checks can find faults. They cannot show that a protocol is secure."],
            "settings": {"protocol": name, "only": None if only is None else names},
            "versions": current_versions(),
        }
    )
    if out is not None:
        store.save(result, out)
    return result


def assert_conforms(protocol: Named, *, only: Iterable[str] | None = None) -> None:
    """For pytest: fail, with the smallest scenario of each failed check, or if none applies."""
    __tracebackhide__ = True
    result = check(protocol, only=only)
    if not result.passed:
        failures = (
            f"{entry.name}: {entry.detail}" for entry in result.checks if entry.passed is False
        )
        raise AssertionError("\n".join([result.finding, *failures]))
