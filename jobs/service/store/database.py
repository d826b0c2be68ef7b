"""Open the service's database, and read and write its documents. This needs no pandas."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from somebus_sim.jobs.service.store.schema import FILE, TABLES, VERSION
from somebus_sim.support.errors import InputError
from somebus_sim.support.text import plain

_LOCK_TIMEOUT = 60  # seconds that a writer waits for another
_LARGEST_IDLE_JOURNAL = 64_000_000  # bytes, so that one large write does not hold the disk for ever


class Store:
    """One thread's connection to the database in a folder, which is created if it is missing.

    In a file of an older version only the documents can be used, until `migrate` has run.
    """

    def __init__(self, folder: str | Path) -> None:
        self.path = Path(folder, FILE)
        try:
            self.sql = sqlite3.connect(
                self.path, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
            )
            if self.version() > VERSION:
                raise InputError(
                    f"{self.path} has the format version {self.version()}; "
                    "upgrade somebus to use it"
                )
            self.sql.execute("PRAGMA synchronous = FULL")
            self.sql.execute(f"PRAGMA journal_size_limit = {_LARGEST_IDLE_JOURNAL}")
            if self.version() == 0:
                self._create_tables()
        except sqlite3.Error as error:
            raise InputError(f"cannot use {self.path}: {error}") from None

    def _create_tables(self) -> None:
        # With a write-ahead log, the readers never wait for the writer.
        self.sql.execute("PRAGMA journal_mode = WAL")
        with self.transaction():
            for statement in TABLES:
                self.sql.execute(statement)
            self.sql.execute(f"PRAGMA user_version = {VERSION}")

    def version(self) -> int:
        """Return the version of the file's format, or 0 if the file is new."""
        return self.sql.execute("PRAGMA user_version").fetchone()[0]

    def revision(self) -> int:
        """Return a number that changes whenever another connection has written."""
        return self.sql.execute("PRAGMA data_version").fetchone()[0]

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """Let the block's reads see one moment, and store all of its writes or none."""
        self.sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        with self.sql:
            yield

    def get(self, name: str, default: Any = None) -> Any:
        """Return a document."""
        row = self.sql.execute("SELECT body FROM documents WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def put(self, documents: Mapping[str, Any]) -> None:
        """Write documents, by name."""
        rows = [(name, json.dumps(plain(body))) for name, body in documents.items()]
        self.sql.executemany("REPLACE INTO documents VALUES (?, ?)", rows)

    def delete(self, prefix: str) -> None:
        """Delete the documents whose names begin so."""
        self.sql.execute("DELETE FROM documents WHERE name GLOB ?", [prefix + "*"])
