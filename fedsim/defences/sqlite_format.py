"""Marks an SQLite file as one of ours, so that no other is ever taken for it and changed."""

import sqlite3
from dataclasses import dataclass


@dataclass(frozen=True)
class SqliteFormat:
    application_id: int
    user_version: int
    schema: tuple[str, ...]

    def create_if_empty(self, database: sqlite3.Connection) -> bool:
        """Whether it was empty. Call this inside a transaction."""
        if database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        marks = (f"PRAGMA {name} = {value}" for name, value in self._marks.items())
        for statement in (*self.schema, *marks):
            database.execute(statement)
        return True

    def fits(self, database: sqlite3.Connection) -> bool:
        found = {name: database.execute(f"PRAGMA {name}").fetchone()[0] for name in self._marks}
        return found == self._marks

    @property
    def _marks(self) -> dict[str, int]:
        return {"application_id": self.application_id, "user_version": self.user_version}
