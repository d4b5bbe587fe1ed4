"""The tally's state in SQLite. Whatever a transaction has committed survives a crash."""

import hashlib
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fedsim.aggregation.keys import ADVERTISE
from fedsim.analytics.tally.messages import ABORTED, DONE, RoundSpec, Terms
from fedsim.core.errors import InputError
from fedsim.defences.sqlite_format import SqliteFormat

DATABASE_FILE = "tally.sqlite"

_FORMAT_1 = SqliteFormat(
    application_id=0x46535459,
    user_version=1,
    schema=(
        "CREATE TABLE clients (id INTEGER PRIMARY KEY, token_digest BLOB NOT NULL UNIQUE)",
        """CREATE TABLE rounds (
            number INTEGER PRIMARY KEY, spec TEXT NOT NULL, stage TEXT NOT NULL,
            deadline REAL NOT NULL, terms TEXT, outcome TEXT
        )""",
        """CREATE TABLE turns (
            round INTEGER NOT NULL, stage TEXT NOT NULL, client INTEGER NOT NULL,
            answered INTEGER NOT NULL, request BLOB NOT NULL, reply BLOB NOT NULL,
            UNIQUE (round, stage, client)
        )""",
        "CREATE TABLE keys (round INTEGER NOT NULL, key BLOB NOT NULL, PRIMARY KEY (round, key))",
        "CREATE INDEX unanswered ON turns (round, stage, answered, client)",
    ),
)
# A new file is made in format 1 too, and then upgraded.
_FORMAT = replace(_FORMAT_1, user_version=2)
_UPGRADE = (
    "ALTER TABLE rounds ADD COLUMN ring_seed TEXT",
    "ALTER TABLE rounds ADD COLUMN exact_pairs INTEGER NOT NULL DEFAULT 0",
    f"PRAGMA user_version = {_FORMAT.user_version}",
)
# Counting the turns after each reply would take quadratic time. Unlike a dict, this rolls back.
_RUNNING_COUNTS = """
PRAGMA temp_store = MEMORY;
CREATE TEMP TABLE answers (round INTEGER, stage TEXT, count INTEGER, PRIMARY KEY (round, stage));
INSERT INTO answers SELECT round, stage, sum(answered) FROM turns GROUP BY round, stage;
"""


@dataclass(frozen=True)
class StoredRound:
    number: int
    spec: RoundSpec
    stage: str
    deadline: float
    terms: Terms | None
    ring_seed: int
    """It orders the clients on the ring. Whoever knew it early could choose their neighbours."""
    exact_pairs: bool
    """Whether the spec asks for them, and all who have joined can send them."""


@dataclass(frozen=True)
class StoredTurn:
    request: bytes
    answered: bool


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _new_ring_seed() -> str:
    return secrets.token_hex(16)


class Store:
    """Call the other methods inside `transaction`. One server at a time can have a folder open."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.Lock()
        self._specs: dict[str, RoundSpec] = {}
        path = folder / DATABASE_FILE
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            self._db = sqlite3.connect(
                path, timeout=1, isolation_level=None, check_same_thread=False
            )
            self._prepare(path)
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot open {path}: {error}. Is another tally using it? Choose another --state."
            ) from None

    def _prepare(self, path: Path) -> None:
        run = self._db.execute
        run("PRAGMA locking_mode = EXCLUSIVE")
        with self.transaction():
            _FORMAT_1.create_if_empty(self._db)
            if _FORMAT_1.fits(self._db):
                self._upgrade()
        if not _FORMAT.fits(self._db):
            self._db.close()
            raise InputError(
                f"{path} is not a tally that this fedsim knows. Choose another --state."
            )
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            run(f"PRAGMA {pragma}")
        self._db.executescript(_RUNNING_COUNTS)

    def _upgrade(self) -> None:
        for statement in _UPGRADE:
            self._db.execute(statement)
        # A round that has dealt its ring from the public seed has to finish on that ring.
        sql = "SELECT number FROM rounds WHERE stage = ?"
        joining = self._db.execute(sql, (ADVERTISE,)).fetchall()
        sql = "UPDATE rounds SET ring_seed = ? WHERE number = ?"
        self._db.executemany(sql, [(_new_ring_seed(), number) for (number,) in joining])

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def scrub(self) -> None:
        """Outside a transaction: leave nothing that was erased in the write-ahead log."""
        with self._lock:
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def invite(self, count: int) -> list[str]:
        # Hex, because a token that starts with a dash would pass for a flag.
        tokens = [secrets.token_hex(20) for _ in range(count)]
        sql = "INSERT INTO clients (token_digest) VALUES (?)"
        self._db.executemany(sql, [(_digest(token),) for token in tokens])
        return tokens

    def client_with(self, token: str) -> int | None:
        return self._one("SELECT id FROM clients WHERE token_digest = ?", _digest(token))

    def invited(self) -> int:
        return self._one("SELECT count(*) FROM clients") or 0

    def add_round(self, spec: RoundSpec, deadline: float) -> int:
        sql = (
            "INSERT INTO rounds (spec, stage, deadline, ring_seed, exact_pairs) "
            "VALUES (?, ?, ?, ?, ?)"
        )
        row = spec.model_dump_json(), ADVERTISE, deadline, _new_ring_seed()
        return self._db.execute(sql, (*row, spec.asks_for_exact_pairs)).lastrowid or 0

    def fall_back_to_sketch(self, number: int) -> None:
        self._db.execute("UPDATE rounds SET exact_pairs = 0 WHERE number = ?", (number,))

    def latest(self) -> int | None:
        return self._one("SELECT max(number) FROM rounds")

    def round(self, number: int) -> StoredRound | None:
        sql = (
            "SELECT spec, stage, deadline, terms, ring_seed, exact_pairs FROM rounds "
            "WHERE number = ?"
        )
        if (row := self._db.execute(sql, (number,)).fetchone()) is None:
            return None
        spec, stage, deadline, terms, ring_seed, exact_pairs = row
        if spec not in self._specs:
            self._specs[spec] = RoundSpec.model_validate_json(spec)
        return StoredRound(
            number=number,
            spec=self._specs[spec],
            stage=stage,
            deadline=deadline,
            terms=Terms.model_validate_json(terms) if terms else None,
            ring_seed=int(ring_seed, 16) if ring_seed else self._specs[spec].seed,
            exact_pairs=bool(exact_pairs),
        )

    def unfinished(self) -> list[int]:
        sql = "SELECT number FROM rounds WHERE stage NOT IN (?, ?)"
        return [number for (number,) in self._db.execute(sql, (DONE, ABORTED))]

    def move(self, number: int, stage: str, deadline: float, terms: Terms | None) -> None:
        sql = "UPDATE rounds SET stage = ?, deadline = ?, terms = ? WHERE number = ?"
        self._db.execute(sql, (stage, deadline, terms.model_dump_json() if terms else None, number))

    def postpone_others(self, number: int, seconds: float) -> None:
        sql = "UPDATE rounds SET deadline = deadline + ? WHERE number != ? AND outcome IS NULL"
        self._db.execute(sql, (seconds, number))

    def claim(self, number: int, keys: set[bytes]) -> bool:
        """Records these public keys, and says whether all of them were new to the round."""
        sql = "INSERT OR IGNORE INTO keys VALUES (?, ?)"
        return self._db.executemany(sql, [(number, key) for key in keys]).rowcount == len(keys)

    def finish(self, number: int, stage: str, outcome: str) -> None:
        """Stores the outcome and erases the round's messages, keeping only who answered."""
        sql = "UPDATE rounds SET stage = ?, outcome = ? WHERE number = ?"
        self._db.execute(sql, (stage, outcome, number))
        self._db.execute("UPDATE turns SET request = x'', reply = x'' WHERE round = ?", (number,))
        self._db.execute("DELETE FROM keys WHERE round = ?", (number,))

    def outcome(self, number: int) -> str:
        """The published JSON, or why the round aborted."""
        sql = "SELECT outcome FROM rounds WHERE number = ?"
        return str(self._db.execute(sql, (number,)).fetchone()[0])

    def ask(self, number: int, stage: str, requests: dict[int, bytes]) -> None:
        rows = ((number, stage, client, request) for client, request in requests.items())
        self._db.executemany("INSERT INTO turns VALUES (?, ?, ?, 0, ?, x'')", rows)

    def answer(self, number: int, stage: str, client: int, reply: bytes) -> None:
        sql = (
            "UPDATE turns SET answered = 1, reply = ? WHERE round = ? AND stage = ? AND client = ?"
        )
        self._db.execute(sql, (reply, number, stage, client))
        self._db.execute(
            "INSERT INTO answers VALUES (?, ?, 1) "
            "ON CONFLICT (round, stage) DO UPDATE SET count = count + 1",
            (number, stage),
        )

    def turn(self, number: int, stage: str, client: int) -> StoredTurn | None:
        sql = "SELECT request, answered FROM turns WHERE round = ? AND stage = ? AND client = ?"
        row = self._db.execute(sql, (number, stage, client)).fetchone()
        return None if row is None else StoredTurn(row[0], bool(row[1]))

    def answerers(self, number: int, stage: str) -> list[int]:
        sql = "SELECT client FROM turns WHERE round = ? AND stage = ? AND answered = 1"
        return [client for (client,) in self._db.execute(sql, (number, stage))]

    def answers(self, number: int, stage: str) -> int:
        sql = "SELECT count FROM answers WHERE round = ? AND stage = ?"
        return self._one(sql, number, stage) or 0

    def awaits_answers(self, number: int, stage: str) -> bool:
        sql = "SELECT 1 FROM turns WHERE round = ? AND stage = ? AND answered = 0 LIMIT 1"
        return bool(self._one(sql, number, stage))

    def replies(self, number: int, stage: str) -> Iterator[tuple[int, bytes]]:
        """One at a time, since uploads are large."""
        sql = "SELECT reply FROM turns WHERE round = ? AND stage = ? AND client = ?"
        for client in self.answerers(number, stage):
            yield client, self._db.execute(sql, (number, stage, client)).fetchone()[0]

    def _one(self, sql: str, *values: object) -> int | None:
        row = self._db.execute(sql, values).fetchone()
        return None if row is None else row[0]
