"""The service's SQLite file: the cluster's jobs, every prediction made, and the present answers."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.jobs.sites.slurm.records import ADDED_IN_VERSION_2, COLUMNS, cells_of, has_ended
from somebus_sim.support.errors import InputError
from somebus_sim.support.text import plain

FILE, VERSION = "service.sqlite", 2
TIMES = tuple(moment + end for moment in ("start", "finish") for end in ("", "_low", "_high"))
PREDICTION = (
    "job_id",
    "submit",
    "made",
    "state",
    *TIMES,
    "run",
    "run_low",
    "run_high",
    "slurm_start",
    "model",
)
ALIVE = "ended IS NULL AND left_queue IS NULL"
_FIELDS = [f'"{name}"' for name in COLUMNS]
_SCHEMA = f"""
BEGIN IMMEDIATE;
-- A row for each of Slurm's records, in sacct's own fields. `left_queue` marks a job that has gone
-- from the queue, and whose end accounting has not yet told.
CREATE TABLE jobs ({" TEXT, ".join(_FIELDS)} TEXT, ended INTEGER, left_queue INTEGER,
    UNIQUE (JobID, Submit));
CREATE INDEX jobs_by_end ON jobs (ended, left_queue, State DESC, Submit);
CREATE INDEX jobs_alive ON jobs (User, State DESC, Submit) WHERE {ALIVE};
CREATE TABLE predictions ({", ".join(PREDICTION)}, PRIMARY KEY (job_id, submit, made))
    WITHOUT ROWID;
CREATE TABLE answers (job_id TEXT PRIMARY KEY, user TEXT, state TEXT, body TEXT) WITHOUT ROWID;
CREATE TABLE documents (name TEXT PRIMARY KEY, body TEXT);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_UPSERT = f"""INSERT INTO jobs ({", ".join(_FIELDS)}, ended) VALUES ({"?, " * len(COLUMNS)}?)
ON CONFLICT (JobID, Submit) DO UPDATE SET ({", ".join(_FIELDS)}, ended, left_queue) =
({", ".join(f"excluded.{name}" for name in _FIELDS)}, excluded.ended, NULL)"""
# If an array is cancelled within seconds, accounting shows it as the plain job `27` until it learns
# of the tasks `27_1`, `27_2` and so on. Their ids sort between `27_` and `27` with a backtick.
_DROP_STAND_INS = """DELETE FROM jobs WHERE EXISTS (
    SELECT 1 FROM jobs AS task WHERE task.JobID > jobs.JobID || '_'
    AND task.JobID < jobs.JobID || '`' AND task.Submit = jobs.Submit)"""


class Store:
    """One thread's connection. What is written inside `transaction` lasts whole or not at all."""

    def __init__(self, folder: str | Path) -> None:
        path = Path(folder, FILE)
        try:
            self.sql = sqlite3.connect(path, 60, isolation_level=None, check_same_thread=False)
            version = self.sql.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise InputError(
                    f"{path} has the format version {version}; upgrade somebus to use it"
                )
            if not version:
                # With a write-ahead log, the readers never wait for the writer.
                self.sql.executescript("PRAGMA journal_mode = WAL;" + _SCHEMA)
            self.sql.executescript(
                "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 64000000"
            )
            if version == 1:
                self._migrate()
        except sqlite3.Error as error:
            raise InputError(f"cannot use {path}: {error}") from None

    def _migrate(self) -> None:
        """Bring version 1 up to date. Its `MaxRSS` stays, and is never taken for a job's total."""
        with self.transaction():
            if self.sql.execute("PRAGMA user_version").fetchone()[0] == VERSION:
                return  # another connection was first
            for name in ADDED_IN_VERSION_2:
                self.sql.execute(f"ALTER TABLE jobs ADD COLUMN {name} TEXT DEFAULT ''")
            self.sql.execute(_DROP_STAND_INS)
            self.sql.execute(f"PRAGMA user_version = {VERSION}")

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """Make the block's reads see one moment, and its writes last together."""
        self.sql.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        with self.sql:
            yield

    def get(self, name: str, default: Any = None) -> Any:
        """Return a document."""
        row = self.sql.execute("SELECT body FROM documents WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else default

    def put(self, documents: Mapping[str, Any]) -> None:
        """Write documents, by name."""
        rows = ((name, json.dumps(plain(body))) for name, body in documents.items())
        self.sql.executemany("REPLACE INTO documents VALUES (?, ?)", rows)

    def add_jobs(self, records: Iterable[Record]) -> None:
        """Write records. Each replaces the one with the same id and submit time."""
        numbers = set()
        rows = []
        for record in records:
            ended = int(record["End"]) if has_ended(record) else None
            rows.append((*cells_of(record), ended))
            numbers.add((record["JobID"].partition("_")[0], record["Submit"]))
        self.sql.executemany(_UPSERT, rows)
        self.sql.executemany(f"{_DROP_STAND_INS} AND JobID = ? AND Submit = ?", numbers)

    def set_queue(self, alive: Sequence[Record], now: float) -> None:
        """Write the jobs that wait or run, and mark the others that did so as gone."""
        before = self.sql.execute(f"SELECT JobID, Submit FROM jobs WHERE {ALIVE}").fetchall()
        gone = {*before} - {(each["JobID"], each["Submit"]) for each in alive}
        marking = "UPDATE jobs SET left_queue = ? WHERE JobID = ? AND Submit = ?"
        self.sql.executemany(marking, ((int(now), *key) for key in gone))
        self.add_jobs(alive)

    def unsettled(self, since: float) -> list[str]:
        """Return the ids of the jobs without an end that are alive, or left the queue `since`."""
        asking = "SELECT JobID FROM jobs WHERE ended IS NULL AND coalesce(left_queue, ?1) >= ?1"
        return [job_id for (job_id,) in self.sql.execute(asking, [since])]

    def has_end(self, job: Record) -> bool:
        """Say whether a job's final record is stored."""
        asking = "SELECT 1 FROM jobs WHERE JobID = ? AND Submit = ? AND ended NOT NULL"
        return bool(self.sql.execute(asking, [job["JobID"], job["Submit"]]).fetchone())

    def export(self, most_ended: int) -> str:
        """Return the jobs that are alive, and the latest that ended, as sacct's text."""
        line = " || '|' || ".join(_FIELDS)
        ended = (
            f"SELECT {line} FROM jobs WHERE ended NOT NULL ORDER BY ended DESC LIMIT {most_ended}"
        )
        rows = self.sql.execute(
            f"SELECT * FROM ({ended}) UNION ALL SELECT {line} FROM jobs WHERE {ALIVE}"
        )
        return "\n".join(["|".join(COLUMNS), *(text for (text,) in rows)])
