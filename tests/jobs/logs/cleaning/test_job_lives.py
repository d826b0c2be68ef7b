"""Jobs that are requeued, resized, suspended or held, and rows that cannot be true."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers.sacct import NOON, clock, export_text, record, rows
from somebus_sim import SomebusWarning
from somebus_sim.jobs import inspect_log, job_features, read_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.features.timeline import Timeline

WAITING = {"start": None, "end": None, "state": "PENDING"}


@pytest.mark.parametrize("cause", ["REQUEUED", "PREEMPTED", "NODE_FAIL", "REQUEUE_HOLD"])
def test_pieces_are_one_job_with_its_last_run(log_from, cause):
    pieces = [
        record(1, 0, 10, 500, cause),
        record(1, 501, 700, 900, cause),
        record(1, 900, 1000, 15_400),
    ]
    for order in (pieces, pieces[::-1]):
        log = log_from(*order)
        assert rows(log, "submit", "wait", "run", "state") == [[NOON, 1000, 14_400, "completed"]]


def test_a_lost_run_holds_processors_but_teaches_no_run_time(log_from):
    others = [record(2, 200, **WAITING), record(3, 600, **WAITING)]
    features = job_features(
        log_from(record(1, 0, 10, 500, "REQUEUED"), record(1, 500, 700, 900), *others)
    )
    assert features["machine.running"].tolist() == [0, 1, 0]
    assert features["machine.queued"].tolist() == [0, 0, 2]
    assert features["user.run_1"].isna().all()


@pytest.mark.parametrize("moment", [5, 300, 500, 699, 800, 920, 1100])
def test_a_requeue_changes_nothing_that_was_known_before_it(tmp_path_factory, moment):
    lives = [
        (1, 0, 10, 500, "REQUEUED"),
        (1, 500, 700, 900, "PREEMPTED"),
        (1, 900, 950, 1200, "COMPLETED"),
    ]
    lives += [(n, 90 * n, 90 * n + 5, 90 * n + 200, "COMPLETED") for n in range(2, 13)]

    def exported(now):
        seen = [
            record(job, submit, start, end, state)
            if end <= now
            else record(job, submit, start, None, "RUNNING")
            if start <= now
            else record(job, submit, **WAITING)
            for job, submit, start, end, state in lives
            if submit <= now
        ]
        (path := tmp_path_factory.mktemp("log") / "log").write_text(export_text(seen))
        return read_log(path)

    then, whole = exported(moment), exported(9999)
    pd.testing.assert_frame_equal(whole.as_of(NOON + moment).jobs, then.jobs)
    pd.testing.assert_frame_equal(job_features(whole).head(len(then.jobs)), job_features(then))


@pytest.mark.parametrize(("start", "elapsed"), [(100, 900), (400, 600)])
def test_a_resized_job_in_both_of_slurms_spellings(log_from, start, elapsed):
    first = record(1, 0, 100, 400, "RESIZING", AllocCPUS=8)
    log = log_from(first, record(1, 400, start, 1000, elapsed=elapsed, AllocCPUS=2))
    assert rows(log, "wait", "run", "allocated") == [[100, 900, 8]]


def test_a_piece_without_its_sequel_is_no_finished_job(log_from):
    old, recent = record(1, 0, 5, 50, "REQUEUED"), record(2, 200_000, 200_005, 200_050, "REQUEUED")
    log = log_from(old, recent, record(3, 200_000, 200_005, 200_060, "RESIZING"))
    assert rows(log, "state", "run") == [["requeued", None], ["pending", None], ["running", None]]


def test_a_reused_id_and_a_final_preemption_stay_apart(log_from):
    year = 365 * 86_400
    log = log_from(record(1, state="PREEMPTED"), record(1, year, year + 5, year + 50))
    assert rows(log, "run") == [[600], [45]]


def test_a_saved_table_and_a_newer_export_make_one_job(log_from, tmp_path):
    lost = record(1, 0, 10, 500, "REQUEUED")
    for last in (record(1, 500, **WAITING), record(1, 500, 700, 900)):
        inspect_log(log_from(lost, last), out=tmp_path / "old.parquet")
        for newer in ([lost, record(1, 500, 700, 900)], [record(1, 500, 700, 900)]):
            log_from(*newer)
            both = read_log([tmp_path / "old.parquet", tmp_path / "log.txt"])
            assert rows(both, "wait", "run") == [[700, 200]]


def test_flow_time_counts_the_time_suspended(log_from):
    timeline = Timeline.of(log_from(record(1, 0, 60, 660, elapsed=200)))
    assert [timeline.outcome(name)[0][0] for name in ("wait", "run", "flow")] == [60, 200, 660]


def test_only_a_job_without_an_eligible_time_is_held(log_from):
    held = {"Reason": "JobHeldAdmin", **WAITING}
    log = log_from(record(1, Eligible=clock(30), **held), record(2, Eligible="Unknown", **held))
    assert rows(log, "hold") == [[""], ["held"]]


def test_a_job_waits_in_each_partition_that_it_lists(log_from):
    places = ["cpu,big", "big", "cpu", "other"]
    log = log_from(*(record(n + 1, n, Partition=p, **WAITING) for n, p in enumerate(places)))
    assert job_features(log)["queue.queued"].tolist() == [0, 1, 1, 0]
    assert job_features(log)["machine.queued"].tolist() == [0, 1, 2, 3]
    assert inspect_log(log)["waiting_by_partition"] == {"cpu": 2, "big": 2, "other": 1}


def test_what_a_job_used_is_unknown_until_it_ends_and_is_no_feature(log_from):
    used = {"NNodes": 2, "TotalCPU": "1-00:00:01", "TRESUsageInTot": "mem=3G"}
    log = log_from(record(1, **used), record(2, 700, 710, None, "RUNNING", **used))
    assert rows(log, "nodes", "memory_used", "cpu_time") == [[2, 3072, 86_401], [None] * 3]
    assert rows(log.as_of(NOON + 100), "nodes", "memory_used", "cpu_time") == [[None] * 3]
    released = JobLog(log.jobs.drop(columns=["nodes", "memory_used", "cpu_time", "history"]))
    pd.testing.assert_frame_equal(job_features(released), job_features(log))


@pytest.mark.parametrize(
    ("wrong", "runs"),
    [
        ({"Submit": "2106-02-07T06:28:15"}, []),
        ({"Submit": "1970-01-01T00:00:00"}, []),
        ({"Start": "2088-01-01T00:00:00"}, []),
        ({"Elapsed": "49710-06:28:14"}, []),
        ({"Elapsed": "400-00:00:00"}, []),
        ({"End": "2038-01-19T03:14:07"}, [600]),
        ({"End": "2024-11-01T00:00:00"}, [600]),
    ],
)
def test_an_impossible_time_is_set_aside_and_counted(log_from, wrong, runs):
    with pytest.warns(SomebusWarning, match="1 × impossible"):
        log = log_from(record(1), record(2, end=700), record(3) | wrong)
    assert log.jobs["run"].tolist() == [600, 640, *runs]
    assert (log.jobs["submit"].min(), log.last_event) == (NOON, NOON + 700)


def job_json(state, **more):
    time = {"submission": NOON, "start": NOON + 5, "end": NOON + 9, "elapsed": 4, "limit": None}
    return {"job_id": 7, "time": time | more.pop("time", {}), "state": {"current": state}, **more}


def test_json_with_flags_nulls_and_steps(log_from):
    def step(megabytes):
        return {"tres": {"requested": {"max": [{"type": "mem", "count": megabytes * 2**20}]}}}

    given = [{"type": "energy", "name": None, "count": None}, {"type": "node", "count": 3}]
    given += [{"type": "gres", "name": f"gpu:{kind}", "count": 2} for kind in ("a100", "h100")]
    times = {"submission": NOON + 9, "start": NOON + 20, "end": NOON + 50, "elapsed": 30}
    times["total"] = {"seconds": 75, "microseconds": 500_000}
    last = job_json(["COMPLETED"], time=times, tres={"requested": None, "allocated": given})
    last |= {"steps": [step(7), step(90)], "array": None, "name": "\ud800", "required": None}
    log = log_from(
        json.dumps({"meta": {"jobs": 1}, "jobs": [job_json(["PENDING", "REQUEUED"]), last]})
    )
    assert rows(log, "state", "wait", "run", "name") == [["completed", 20, 30, "?"]]
    assert rows(log, "gpus", "nodes", "task_memory_used", "cpu_time") == [[4, 3, 90, 75.5]]
    assert np.isnan(log.jobs["time_limit"][0])
