"""The worker's steps, run one by one on a store of the test's own."""

import json
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from somebus_sim import InputError
from somebus_sim.jobs import example_log
from somebus_sim.jobs.logs.writing import log_bytes
from somebus_sim.jobs.service.learning import retraining
from somebus_sim.jobs.service.learning.present import (
    MODEL_FILE,
    UNTRAINED,
    Present,
    stored_model,
    with_private_names,
)
from somebus_sim.jobs.service.learning.scores import track_record
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.sources.demo import DemoSource
from somebus_sim.jobs.service.store import FILE, PREDICTION, VERSION, Store
from somebus_sim.jobs.service.worker.checks import check_job
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.support.text import iso_time

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
NOW = 1_750_000_000  # 15:06:40 UTC
SITE = {
    "config.txt": (
        "SchedulerType = sched/backfill\nSelectTypeParameters = CR_CORE_MEMORY\nDefMemPerCPU = 100"
    ),
    "partitions.txt": "PartitionName=long Default=YES\nPartitionName=spare MaxTime=00:30:00",
    "nodes.txt": (
        "NodeName=a CPUTot=8 RealMemory=8000 Partitions=long\nNodeName=b CPUTot=2 "
        "RealMemory=500 Partitions=spare"
    ),
    "associations.psv": "Account|User|MaxJobs\nlab|ann|\nlab|bob|1\nart|cem|",
    "users.psv": "User|Def Acct\nann|lab\nbob|lab\ncem|art",
}


def record(job_id, user, processors, limit, start=None, run=None, **fields):
    """A job whose `start` is in seconds from now."""
    submit = str(NOW + min(start or 0, 0) - 100)
    job = {
        "JobID": str(job_id),
        "User": user,
        "Account": "lab",
        "Partition": "long",
        "JobName": "fit",
    }
    job |= {"Submit": submit, "Eligible": submit, "Timelimit": limit, "ReqCPUS": str(processors)}
    job |= (
        {"State": "PENDING"} if start is None else {"State": "RUNNING", "Start": str(NOW + start)}
    )
    return job | ({"State": "COMPLETED", "End": str(NOW + start + run)} if run else {}) | fields


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def at(store, jobs, seconds=0):
    store.add_jobs(job for job in jobs if "End" in job)
    store.set_queue([job for job in jobs if "End" not in job], NOW)
    store.put({"site": SITE, "clock": {"now": NOW + seconds, "timezone": "UTC"}})
    return Present.of(store)


def answers(store, jobs):
    Forecaster().publish(store, at(store, jobs), UNTRAINED)
    return {
        job_id: json.loads(body)
        for job_id, body in store.sql.execute("SELECT job_id, body FROM answers")
    }


def test_an_empty_cluster(store):
    assert answers(store, []) == {}
    assert store.get("cluster")["processors"] == 10
    assert check_job(Present.of(store), UNTRAINED, "ann", {"time": "5"}, "5%")["start"] == iso_time(
        NOW, "UTC"
    )


def test_without_history_the_limits_and_the_scheduler_model_decide(store):
    found = answers(
        store,
        [
            record(1, "bob", 6, "01:00:00", start=-600),
            record(2, "ann", 8, "01:00:00", Reason="Resources", QueuePriority="9"),
            record(3, "cem", 8, "01:00:00", Reason="Priority", QueuePriority="8"),
            record(4, "bob", 1, "00:10:00", Reason="AssocMaxJobsLimit", QueuePriority="7"),
            record(
                5,
                "bob",
                1,
                "00:10:00",
                Reason="Dependency",
                Dependency="afterok:1(unfulfilled)",
                Eligible="",
            ),
            record(
                6,
                "cem",
                1,
                "00:10:00",
                Reason="Dependency",
                Dependency="afterok:1(unfulfilled)",
                Eligible="",
            ),
            record(7, "ann", 1, "00:10:00", Reason="ReqNodeNotAvail, UnavailableNodes:a"),
            record(8, "ann", 1, "00:10:00", Reason="QOSGrpGRES", QueuePriority="1"),
        ],
    )
    assert [found[n]["start"][11:16] for n in "23"] == ["15:56", "16:56"]
    assert [found[n]["why"] for n in "2345678"] == [
        "It is next in `long`; it waits for resources to come free (8 processors).",
        "1 job is ahead in `long`, by priority.",
        "2 jobs are ahead in `long`; your limit of 1 running job frees at about 15:56.",
        "It depends on job 1, which should end at about 15:56.",
        "It depends on job 1.",
        "Nodes that it needs are down, drained or reserved.",
        "3 jobs are ahead in `long`; its QOS is at its limit on GPUs (QOSGrpGRES).",
    ]
    # The start of job 6 would tell cem when bob's job ends.
    assert found["5"]["start"] and found["6"]["start"] is None and found["7"]["start"] is None


def test_a_prediction_stands_until_it_moves(store):
    forecaster, waiting = Forecaster(), record(2, "ann", 8, "01:00:00")
    for seconds, limit in ((0, "10:00:00"), (30, "10:00:00"), (60, "01:00:00")):
        present = at(store, [record(1, "bob", 8, limit, start=-60), waiting], seconds)
        forecaster.publish(store, present, UNTRAINED)
    made = store.sql.execute(
        "SELECT made - ?1, start - ?1 FROM predictions WHERE job_id = '2'", [NOW]
    ).fetchall()
    assert made == [(0, pytest.approx(35_940, rel=0.03)), (60, pytest.approx(3540, rel=0.03))]


def test_check_finds_the_changes_that_let_a_job_be_backfilled(store):
    past = [
        record(
            n,
            "ann",
            2,
            "10:00:00",
            start=-1000 * n,
            run=600,
            TRESUsageInTot="mem=700M",
            ReqTRES="mem=6000M",
        )
        for n in range(10, 40)
    ]
    running = record(1, "bob", 6, "05:00:00", start=-3600, ReqTRES="mem=4000M")
    present = at(store, [*past, running, record(2, "cem", 8, "10:00:00")])
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "10:00:00", "mem": "6000"}
    found = check_job(present, UNTRAINED, "ann", options, "5%")
    # Two processors are free until job 2 starts, but only 4,000 MB.
    [change] = found["changes"]
    assert change["change"] == "a shorter limit and less memory"
    assert change["lines"][0] == "#SBATCH --time=0:15:00" and change["start"] <= iso_time(
        NOW + 30, "UTC"
    )
    assert 700 < found["memory_advice"]["advised"] < 1400 and found["start"] > change["finish"]
    small = check_job(present, UNTRAINED, "cem", {"time": "20", "mem": "100", "ntasks": "2"}, "5%")
    assert small["can_run"] and small["changes"] == []  # it starts at once as it is


def test_check_cuts_no_memory_of_a_node_that_may_get_more_tasks(store):
    used = {"TRESUsageInTot": "mem=100M", "ReqTRES": "mem=800M"}
    past = [record(n, "ann", 4, "10:00", start=-1000 * n, run=60, **used) for n in range(10, 20)]
    at(store, past)
    nodes = "NodeName=a CPUTot=8 RealMemory=800 Partitions=long"
    store.put({"site": SITE | {"nodes.txt": f"{nodes}\n{nodes.replace('=a', '=b')}"}})

    def advice(options):
        options |= {"job-name": "fit", "nodes": "2", "time": "10"}
        return check_job(Present.of(store), UNTRAINED, "ann", options, "5%")["memory_advice"]

    assert advice({"ntasks": "4", "mem": "400"})["advised"] == 800
    assert 100 < advice({"ntasks-per-node": "2", "mem": "400"})["advised"] < 200
    assert 100 < advice({"ntasks": "4", "mem-per-cpu": "200"})["advised"] < 200


def test_check_advises_another_size_and_partition(store):
    past = [
        record(
            10 * size + n,
            "ann",
            size,
            "09:00:00",
            start=-40_000 * (10 * size + n),
            run=16_000 // size + 20 * n,
        )
        for size in (1, 2, 4, 8)
        for n in range(5)
    ]
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "9:00:00"}
    [wider] = check_job(at(store, past), UNTRAINED, "ann", options, "5%")["changes"]
    assert wider["lines"] == ["#SBATCH --cpus-per-task=4"] and wider["saves"] == pytest.approx(
        4000, rel=0.1
    )
    full = at(store, [record(1, "bob", 8, "05:00:00", start=-60)])
    [moved] = check_job(full, UNTRAINED, "cem", {"time": "10"}, "5%")["changes"]
    assert moved["lines"] == ["#SBATCH --partition=spare"]


def test_two_users_never_share_a_job_name():
    jobs = example_log(10).jobs.assign(name="fit", user=[f"user{n % 2}" for n in range(10)])
    assert with_private_names(jobs)["name"].nunique() == 2


def test_scores_by_hand_and_drift(store):
    jobs = [record(n, "ann", 1, "00:10:00", start=1000 * (n - 400), run=200) for n in range(300)]

    def predict(job, ago, error, slurm_start):
        start = int(job["Start"])
        row = dict.fromkeys(PREDICTION) | {
            "job_id": job["JobID"],
            "submit": start - 100,
            "made": start - ago,
        }
        row |= {
            "state": "pending",
            "start": start + error,
            "start_low": start + error - 20,
            "start_high": start + 900,
        }
        row |= {
            "run": 230,
            "run_low": 100,
            "run_high": 300,
            "slurm_start": slurm_start and start + slurm_start,
        }
        store.sql.execute(
            f"INSERT INTO predictions VALUES ({', '.join('?' * len(row))})", [*row.values()]
        )

    for number, job in enumerate(jobs):
        predict(job, 90, 10 if number < 200 else 700, None)
        predict(job, 50, 5, 400)
    early = track_record(store, at(store, jobs[:200]).log)
    assert early["start"] == {"jobs": 200, "coverage": 1, "mean_error": 10, "median_error": 10}
    assert [early["start_beside_slurm"][name] for name in ("mean_error", "rival_mean_error")] == [
        5,
        400,
    ]
    assert [early["run"][name] for name in ("mean_error", "rival_mean_error")] == [30, 400]
    late = track_record(store, at(store, jobs).log)
    assert not early["drift"] and late["drift"] and "start times" in late["concerns"][0]


def test_a_new_model_is_kept_only_if_it_is_no_worse(store, tmp_path, monkeypatch):
    (tmp_path / "a.log").write_bytes(log_bytes(example_log(700), "a.log"))
    options = WorkerOptions(str(tmp_path), demo=[str(tmp_path / "a.log")])
    source = DemoSource(options)
    source.look(store)
    store.add_jobs(source.history(store))
    assert retraining.is_due(Present.of(store), None)
    retraining.retrain(options)
    first, model = store.get("training"), stored_model(str(tmp_path))
    assert first["kept"] and first["new_accuracy"] >= first["old_accuracy"] and model.name == "auto"
    assert model.jobs < 0.9 * first["jobs"]  # it has not seen the jobs that it was tried on
    assert not retraining.is_due(Present.of(store), first)
    saved, train = (tmp_path / MODEL_FILE).read_bytes(), retraining.train_job_model

    def train_badly(log, **more):
        jobs = log.jobs.assign(run=np.where(log.scored, 1.0, np.nan))
        return replace(train(replace(log, jobs=jobs), **more), _starts=None)

    monkeypatch.setattr(retraining, "train_job_model", train_badly)
    retraining.retrain(options)
    assert not store.get("training")["kept"] and (tmp_path / MODEL_FILE).read_bytes() == saved


def test_a_full_disk_loses_nothing_stored(store):
    before = answers(store, [record(1, "bob", 6, "01:00:00", start=-600)])
    store.sql.execute("PRAGMA max_page_count = 20")
    with pytest.raises(sqlite3.OperationalError, match="full"), store.transaction():
        store.set_queue([record(n, "ann", 1, "00:10:00") for n in range(2, 3000)], NOW)
    assert Present.of(store).log.jobs["job_id"].tolist() == [*before]


def test_a_newer_or_damaged_store_is_refused(store, tmp_path):
    store.sql.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(InputError, match=f"version {VERSION + 1}; upgrade"):
        Store(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / FILE).write_text("not a database" * 99)
    with pytest.raises(InputError, match="cannot use"):
        Store(tmp_path / "other")


def test_an_array_keeps_its_place_before_a_later_job_of_the_same_second(store):
    jobs = [record(job_id, "ann", 1, "00:10:00") for job_id in ("105", "104_10", "104_9", "99")]
    assert at(store, jobs).log.jobs["job_id"].tolist() == ["99", "104_9", "104_10", "105"]
