"""The service's database: what it keeps of each source, and the file of the last release."""

import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from helpers.real_data import ROOT
from helpers.recorded_slurm import replay_slurm
from helpers.store import HOUR, NOW, job, polled, stored_ids, table
from somebus_sim import InputError
from somebus_sim.jobs import example_log, export_jobs, read_log
from somebus_sim.jobs.logs.log import COLUMNS, PLACEMENT, QUEUE_COLUMNS
from somebus_sim.jobs.service.store import migration
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.listing import Query, find_jobs
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.store.schema import FILE, VERSION
from somebus_sim.jobs.sites.demo import DemoSource
from somebus_sim.jobs.sites.slurm.source import SlurmSource

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
RELEASED = ROOT / "tests/stored/2e399d1" / FILE


def cancelled(job_id, submit=NOW):
    return job(job_id, "ann", 1, 600, submit=submit, end=submit + 1, state="cancelled")


def content(folder):
    with closing(sqlite3.connect(folder / FILE)) as sql:
        return [*sql.iterdump(), sql.execute("PRAGMA user_version").fetchone()]


def test_the_stored_columns_are_those_of_the_job_table(store):
    names = [name for _, name, *_ in store.sql.execute("PRAGMA table_info(jobs)")]
    assert names == [*COLUMNS, *QUEUE_COLUMNS, "left_queue"]


@pytest.mark.parametrize(
    "polls",
    [[["27"], ["27_1", "27_2"]], [["27_1", "27_2"], ["27"]], [["27_1", "27", "27_2"]]],
)
def test_an_array_is_stored_only_as_its_tasks(store, polls):
    for job_ids in (["2", "270", "28", "280_1"], *polls):
        polled(store, [cancelled(job_id) for job_id in job_ids])
    assert stored_ids(store) == ["2", "270", "27_1", "27_2", "28", "280_1"]


@pytest.mark.parametrize("polls", [[["27", "28"], ["27+0", "27+1"]], [["27+0", "27+1"], ["27"]]])
def test_a_heterogeneous_job_is_stored_only_as_its_components(store, polls):
    for job_ids in (["26", "29"], *polls):
        polled(store, [cancelled(job_id) for job_id in job_ids])
    assert stored_ids(store) == ["26", "27+0", "27+1", "29"]


def test_an_older_job_whose_id_an_array_reuses_is_kept(store):
    polled(store, [cancelled("27", NOW - 10**7), cancelled("27_1")])
    assert stored_ids(store) == ["27", "27_1"]


def test_an_array_keeps_its_place_before_a_later_job_of_the_same_second(store):
    jobs = [job(job_id, "ann", 1, 600) for job_id in ("105", "104_10", "104_9", "99")]
    assert polled(store, jobs).log.jobs["job_id"].tolist() == ["99", "104_9", "104_10", "105"]


def test_the_runs_of_a_requeued_job_are_joined_across_polls(store):
    polled(store, [job(1, "ann", 1, HOUR, start=-900, run=200, state="requeued")])
    [joined] = polled(store, [job(1, "ann", 1, HOUR, start=-500, run=60)]).log.jobs.itertuples()
    assert (joined.submit, joined.start, joined.run) == (NOW - 1000, NOW - 500, 60)
    assert json.loads(joined.history)[0]["start"] == NOW - 900


def test_a_job_that_leaves_the_queue_is_kept_until_its_end_is_told(store):
    jobs = StoredJobs(store)
    polled(store, [job(1, "ann", 1, HOUR, start=-60)])
    assert polled(store, [], seconds=30).log.jobs.empty
    assert jobs.unfinished(gone_since=NOW + 30) == {"1"}
    assert jobs.unfinished(gone_since=NOW + 31) == set()
    ended = polled(store, [job(1, "ann", 1, HOUR, start=-60, run=70)], seconds=60)
    assert ended.log.jobs["run"].tolist() == [70]
    assert jobs.has_ended("1", NOW - 160)


def test_slurm_gives_the_same_job_table_as_an_export(store, tmp_path, monkeypatch):
    replay_slurm(monkeypatch)
    source = SlurmSource("1d")
    StoredJobs(store).poll(source)
    StoredJobs(store).fetch_history(source)
    export_jobs(tmp_path / "jobs.log")
    stored = Present.of(store).log
    exported = read_log(tmp_path / "jobs.log")
    pd.testing.assert_frame_equal(stored.jobs, exported.jobs)
    assert stored.queue_state(stored.jobs).equals(exported.queue_state(exported.jobs))


def test_a_held_array_that_is_cancelled_in_a_long_outage_is_stored(store, monkeypatch):
    slurm = replay_slurm(monkeypatch)
    finished = next(record for record in slurm.accounting if record["JobName"] == "busy")
    StoredJobs(store).poll(SlurmSource("1d"))
    times = {"Submit": str(slurm.now + 5), "Eligible": "Unknown", "End": str(slurm.now + 9)}
    slurm.accounting.append(
        finished | times | {"JobID": "27_[1-2]", "State": "CANCELLED by 0", "Start": "None"}
    )
    slurm.now += HOUR  # by when the controller has forgotten it
    StoredJobs(store).poll(SlurmSource("1d"))
    assert [name for name in stored_ids(store) if name.startswith("27")] == ["27_1", "27_2"]


def test_a_demo_stores_its_log_as_of_each_poll_and_goes_on_after_a_restart(store):
    log = example_log(200)
    start = log.jobs["submit"].iloc[120]
    shift = NOW - start
    clock = [NOW]

    def poll(source, wall):
        clock[0] = wall
        StoredJobs(store).poll(source)
        StoredJobs(store).fetch_history(source)

    source = DemoSource(log, str(int(start)), speed=60, wall_clock=lambda: clock[0])
    poll(source, NOW)
    poll(source, NOW + 60)
    restarted = DemoSource(log, str(int(start)), speed=60, wall_clock=lambda: clock[0])
    poll(restarted, NOW + 5000)
    poll(restarted, NOW + 5060)

    present = Present.of(store)
    assert present.now == NOW + 2 * HOUR
    expected = log.as_of(start + 2 * HOUR).jobs.assign(cluster="")
    expected[["submit", "eligible", "start", "end"]] += shift
    pd.testing.assert_frame_equal(present.log.jobs, expected)


def test_the_database_of_the_last_release_opens_whole(tmp_path):
    shutil.copy(RELEASED, tmp_path)
    store = Store(tmp_path)

    def rows(name):
        return store.sql.execute(f"SELECT * FROM {name}").fetchall()

    before = {name: rows(name) for name in ("jobs", "predictions", "documents")}
    migration.migrate(store)
    assert store.version() == VERSION
    assert len(rows("predictions")) == 11
    assert [rows("old_jobs"), rows("predictions"), rows("documents")] == list(before.values())
    # Only the placeholder of the array 27 has gone.
    assert sorted([*stored_ids(store), "27"]) == sorted(job_id for job_id, *_ in before["jobs"])
    answered = "SELECT count(*) FROM jobs JOIN answers USING (job_id, user, state)"
    assert store.sql.execute(answered).fetchone() == (11,)

    log = Present.of(store).log
    jobs = log.jobs.join(log.queue_state(log.jobs)).set_index("job_id")
    assert jobs.loc["1", ["state", "run", "time_limit"]].tolist() == ["timeout", 29, 60]
    assert jobs.loc["2", "run"] == 2 and json.loads(jobs.loc["2", "history"])  # requeued
    assert jobs.loc["4", ["run", "nodes"]].tolist() == [9, 2]  # resized
    assert jobs.loc["5", ["name", "gpus", "memory"]].tolist() == ["a|b", 2, 2048]
    assert jobs.loc["6_3", "throttle"] == 2 and jobs.loc["7", "hold"] == "held"
    assert jobs.loc["10_4", "dependency"] == "afterok:7(unfulfilled)"
    assert jobs.loc["11", "task_memory_used"] == 33_169_408 / 2**20
    assert "10_0" in StoredJobs(store).unfinished(gone_since=0) and "10_0" not in jobs.index

    StoredJobs(store).add(table([cancelled("30")]))
    migration.migrate(Store(tmp_path))
    assert "30" in stored_ids(store)


def test_the_releases_peak_of_one_step_is_not_taken_for_a_jobs_total(tmp_path):
    shutil.copy(RELEASED, tmp_path)
    store = Store(tmp_path)
    store.sql.execute("UPDATE jobs SET ReqCPUS = '8', AllocCPUS = '8' WHERE JobID = '11'")
    migration.migrate(store)
    peaks = Present.of(store).log.jobs.set_index("job_id").loc["11"]
    assert peaks["task_memory_used"] > 30 and pd.isna(peaks["memory_used"])


@pytest.mark.parametrize("version", [1, 3, 4])
def test_an_older_file_gets_every_column_and_index_and_its_jobs_are_found(tmp_path, store, version):
    folder = tmp_path / "old"
    folder.mkdir()
    shutil.copy(RELEASED, folder)
    old = Store(folder)
    if version > 1:
        migration.migrate(old)
        old.sql.execute("DROP INDEX jobs_by_user")
        for name in ("min_nodes", *PLACEMENT) if version == 3 else ():
            old.sql.execute(f'ALTER TABLE jobs DROP COLUMN "{name}"')
        old.sql.execute(f"PRAGMA user_version = {version}")
    migration.migrate(old)

    for listing in ("table_info", "index_list"):
        query = f"SELECT name FROM pragma_{listing}('jobs') ORDER BY name"
        assert old.sql.execute(query).fetchall() == store.sql.execute(query).fetchall()
    total, _ = find_jobs(old, Query(state="all"))
    assert total == len(stored_ids(old))
    _, [found] = find_jobs(old, Query(search="A|B", state="all"))
    assert found["job_id"] == "5"


def test_a_migration_that_fills_the_disk_changes_nothing(tmp_path):
    shutil.copy(RELEASED, tmp_path)
    before = content(tmp_path)
    store = Store(tmp_path)
    (pages,) = store.sql.execute("PRAGMA page_count").fetchone()
    store.sql.execute(f"PRAGMA max_page_count = {pages + 3}")
    with pytest.raises(InputError, match=r"left as it was: .*full"):
        migration.migrate(store)
    assert content(tmp_path) == before


def test_a_full_disk_loses_nothing_stored(store):
    polled(store, [job(1, "bob", 6, HOUR, start=-600)])
    store.sql.execute("PRAGMA max_page_count = 20")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        polled(store, [job(number, "ann", 1, 600) for number in range(2, 3000)])
    assert Present.of(store).log.jobs["job_id"].tolist() == ["1"]


def test_a_newer_or_damaged_store_is_refused(store, tmp_path):
    store.sql.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(InputError, match=f"version {VERSION + 1}; upgrade"):
        Store(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / FILE).write_text("not a database" * 99)
    with pytest.raises(InputError, match="cannot use"):
        Store(tmp_path / "other")
