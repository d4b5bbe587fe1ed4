"""A privacy budget that outlives a command: a small SQLite file of the ε spent so far."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from fedsim.core.errors import InputError
from fedsim.defences.sqlite_format import SqliteFormat

_FORMAT = SqliteFormat(
    application_id=0x46534247,
    user_version=1,
    schema=(
        "CREATE TABLE budget (total TEXT NOT NULL)",
        "CREATE TABLE releases (epsilon TEXT, command TEXT, subject TEXT, at TEXT)",
    ),
)


@dataclass(frozen=True)
class Charge:
    epsilon: float
    """The ε of each release."""
    releases: int
    command: str
    column: str


def spend(
    path: Path, total: float | None, charge: Charge, *, only_check: bool = False
) -> tuple[float, float]:
    """Book all the releases, or refuse them all. Gives what is now spent, and the total.

    Pure ε adds up. The sums are decimal, so that ten times 0.1 fits a budget of 1.
    """
    if total is None and not path.exists():
        raise InputError(f"There is no budget {path}. Start it with --total-epsilon.")
    try:
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as ledger, ledger:
            ledger.execute("BEGIN IMMEDIATE")
            allowed = _total(ledger, path, total)
            sql = "SELECT command FROM releases WHERE command != ?"
            if other := ledger.execute(sql, (charge.command,)).fetchone():
                raise InputError(
                    f"The budget {path} pays for fedsim {other[0]}, whose ε is for another change "
                    f"to the data than that of {charge.command}. Start a second budget."
                )
            spent = sum(Decimal(each) for (each,) in ledger.execute("SELECT epsilon FROM releases"))
            cost = Decimal(repr(charge.epsilon)) * charge.releases
            if spent + cost > allowed:
                raise InputError(
                    f"The budget {path} has ε = {allowed - spent} left of {allowed}, and this "
                    f"needs {cost}. Nothing was released. Lower --epsilon."
                )
            if not only_check:
                row = str(cost), charge.command, charge.column
                ledger.execute("INSERT INTO releases VALUES (?, ?, ?, datetime('now'))", row)
    except sqlite3.Error as error:
        raise InputError(f"Cannot use {path} as a budget: {error}. Name another file.") from None
    return float(spent + cost), float(allowed)


def _total(ledger: sqlite3.Connection, path: Path, asked: float | None) -> Decimal:
    if asked is not None and _FORMAT.create_if_empty(ledger):
        ledger.execute("INSERT INTO budget VALUES (?)", (repr(asked),))
    if not _FORMAT.fits(ledger):
        raise InputError(
            f"{path} is not a budget that this fedsim knows. Name a new one, with --total-epsilon."
        )
    total = Decimal(ledger.execute("SELECT total FROM budget").fetchone()[0])
    if asked is not None and Decimal(repr(asked)) != total:
        raise InputError(f"The budget {path} was set to {total} for good. Drop --total-epsilon.")
    return total
