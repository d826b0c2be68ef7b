"""The service's file: arrays that accounting learns of late, and the format of version 1."""

import sqlite3
from contextlib import closing

import pytest

from somebus_sim.jobs import JobRequest, advise_memory
from somebus_sim.jobs.logs.reading import read_export
from somebus_sim.jobs.service.store import FILE, PREDICTION, VERSION, Store
from somebus_sim.jobs.sites.slurm.records import ADDED_IN_VERSION_2, COLUMNS

NOW = 1_750_000_000


def cancelled(job_id, submit=NOW):
    return {"JobID": job_id, "Submit": str(submit), "End": str(submit + 1), "State": "CANCELLED"}


def stored_ids(store):
    return sorted(job_id for (job_id,) in store.sql.execute("SELECT JobID FROM jobs"))


@pytest.mark.parametrize(
    "polls",
    [[["27"], ["27_1", "27_2"]], [["27_1", "27_2"], ["27"]], [["27_1", "27", "27_2"]]],
)
def test_an_array_is_stored_only_as_its_tasks(tmp_path, polls):
    store = Store(tmp_path)
    store.add_jobs([cancelled("2"), cancelled("270"), cancelled("28"), cancelled("280_1")])
    for job_ids in polls:
        store.add_jobs(map(cancelled, job_ids))
    assert stored_ids(store) == ["2", "270", "27_1", "27_2", "28", "280_1"]


def test_an_older_job_whose_id_an_array_reuses_is_kept(tmp_path):
    store = Store(tmp_path)
    store.add_jobs([cancelled("27", NOW - 10**7), cancelled("27_1")])
    assert stored_ids(store) == ["27", "27_1"]


def write_version_1(folder, records):
    names = [name for name in COLUMNS if name not in ADDED_IN_VERSION_2]
    fields = ", ".join(f'"{name}" TEXT' for name in names)
    with closing(sqlite3.connect(folder / FILE)) as sql, sql:
        sql.executescript(f"""
            CREATE TABLE jobs ({fields}, ended INTEGER, left_queue INTEGER, UNIQUE (JobID, Submit));
            CREATE TABLE predictions ({", ".join(PREDICTION)});
            INSERT INTO predictions (job_id) VALUES ('1');
            PRAGMA user_version = 1;""")
        for record in records:
            cells = [record.get(name, "") for name in names]
            sql.execute(
                f"INSERT INTO jobs VALUES ({'?, ' * len(names)}?, NULL)", [*cells, record["End"]]
            )


def test_version_1_opens_whole_and_advises_no_cut(tmp_path):
    request = {"User": "ann", "ReqCPUS": "8", "ReqTRES": "mem=8G", "State": "COMPLETED"}
    finished = [
        {"JobID": str(n), "Submit": str(NOW + n), "Start": str(NOW + n), "End": str(NOW + 99 + n)}
        | request
        | {"MaxRSS": "500M"}
        for n in range(1, 6)
    ]
    write_version_1(tmp_path, [*finished, cancelled("27"), cancelled("27_1")])
    store = Store(tmp_path)
    assert store.sql.execute("PRAGMA user_version").fetchone() == (VERSION,)
    assert store.sql.execute("SELECT job_id FROM predictions").fetchall() == [("1",)]
    store.add_jobs([cancelled("30")])
    assert stored_ids(Store(tmp_path)) == ["1", "2", "27_1", "3", "30", "4", "5"]
    log = read_export(store.export(100), "UTC")
    assert log.jobs["task_memory_used"].dropna().tolist() == [500] * 5
    assert advise_memory(log, JobRequest(user="ann")).advised == 8192
