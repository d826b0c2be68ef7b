"""Bring a database of an earlier version up to date.

Version 4 lacks an index, and version 3 also some columns of the job table. They are added. The
versions before these kept each job in sacct's own fields. The fields are read like any other answer
of sacct, and become the job table.

The old table stays in the file as `old_jobs`, since it has a few details that the job table lacks,
such as who cancelled a job.
"""

import sqlite3

from somebus_sim.jobs.logs.log import PLACEMENT
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.schema import (
    FIRST_WITH_JOB_TABLE,
    FIRST_WITH_PLACEMENT,
    JOBS,
    JOBS_BY_USER,
    VERSION,
)
from somebus_sim.jobs.sites.slurm.records import table_of
from somebus_sim.support.errors import InputError

_ROWS_A_BATCH = 20_000  # which bounds the memory that a large database needs


def migrate(store: Store) -> None:
    """Convert the database if it is old. If that is interrupted, the file stays as it was."""
    if store.version() == VERSION:
        return
    try:
        with store.transaction():
            if store.version() < FIRST_WITH_JOB_TABLE:
                _replace_jobs(store)
                store.sql.execute("UPDATE answers SET state = lower(state)")
            else:
                if store.version() < FIRST_WITH_PLACEMENT:
                    _add_placement_columns(store)
                store.sql.execute(JOBS_BY_USER)
            store.sql.execute(f"PRAGMA user_version = {VERSION}")
    except sqlite3.Error as error:
        raise InputError(f"cannot upgrade {store.path}, so it is left as it was: {error}") from None


def _add_placement_columns(store: Store) -> None:
    store.sql.execute("ALTER TABLE jobs ADD COLUMN min_nodes REAL")
    for name in PLACEMENT:
        store.sql.execute(f"ALTER TABLE jobs ADD COLUMN \"{name}\" TEXT NOT NULL DEFAULT ''")


def _replace_jobs(store: Store) -> None:
    sql = store.sql
    sql.execute("DROP INDEX jobs_by_end")
    sql.execute("DROP INDEX jobs_alive")
    sql.execute("ALTER TABLE jobs RENAME TO old_jobs")
    for statement in JOBS:
        sql.execute(statement)

    # Version 1 has only `MaxRSS` for the memory used, and that is never taken for a job's total.
    jobs = StoredJobs(store)
    old_rows = sql.execute("SELECT * FROM old_jobs ORDER BY rowid")
    fields = [name for name, *_ in old_rows.description]
    while True:
        batch = old_rows.fetchmany(_ROWS_A_BATCH)
        if not batch:
            break
        jobs.add(table_of(dict(zip(fields, row, strict=True)) for row in batch))

    gone = "SELECT left_queue, JobID, CAST(Submit AS REAL) FROM old_jobs WHERE left_queue NOT NULL"
    jobs.mark_gone(sql.execute(gone).fetchall())
