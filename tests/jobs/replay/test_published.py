"""The plain replay of one pool, as the published studies make it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.real_data import real_data
from somebus_sim.jobs import example_log, replay_jobs
from somebus_sim.jobs.logs.log import JobLog, job_table
from somebus_sim.jobs.replay.simulation import simulate
from somebus_sim.jobs.replay.workload import workload_of
from somebus_sim.jobs.scheduler.settings.cluster import published_pool


def log_of(**columns):
    return JobLog(job_table(pd.DataFrame(columns)), {"": 4})


def estimates(log, source):
    """Return each job's estimate and its end in the replay."""
    pool = published_pool(log.size(log.clusters[0]))
    settings = replace(pool, estimates=source, backfill="shortest")
    jobs = workload_of(log, settings).jobs
    simulation = simulate(jobs, settings)
    return simulation.estimates, simulation.starts + jobs["run"].to_numpy()


def test_scores_and_rules_worked_by_hand():
    log = log_of(
        submit=[0, 0, 0, 5, 9],
        run=[150, 5, 50, 20, None],
        processors=[4, 2, 9, None, 1],
        time_limit=[100, None, 60, 30, 5],
        user=[*"abcbb"],
    )
    found = replay_jobs(log, backfill="none")
    assert list(found.adjusted.values()) == [1, 1, 1, 1, 1]
    assert list(found.waits["request/none"]) == [0, 100, 95]
    scores = found.metrics.iloc[0]
    assert scores["mean_bounded_slowdown"] == pytest.approx((1 + 10.5 + 115 / 20) / 3)
    assert scores["utilization"] == pytest.approx(430 / (4 * 120))
    assert list(found.by_user["mean_wait"]) == [0, 97.5]
    assert list(found.by_size["jobs"]) == [1, 2]


def test_last2_knows_only_what_has_ended_in_the_replay():
    log = log_of(
        submit=[0, 0, 35, 45, 46],
        run=[10, 30, 5, 5, 5],
        processors=4,
        time_limit=[99, 99, 99, 99, 15],
        wait=0,
    )
    assert list(estimates(log, "last2")[0]) == [99, 99, 99, 20, 15]


@pytest.mark.parametrize("kind", ["last2", "auto"])
def test_no_estimate_depends_on_a_job_that_has_not_ended(kind):
    log = example_log(600)
    log = replace(log, jobs=log.jobs.dropna(subset="run").reset_index(drop=True))
    before, ends = estimates(log, kind)
    moment = log.jobs["submit"][400]
    changed = log.jobs.assign(
        run=log.jobs["run"].where(ends < moment, log.jobs["time_limit"]), wait=7.0
    )
    after, _ = estimates(replace(log, jobs=changed), kind)
    np.testing.assert_array_equal(before[:401], after[:401])
    limits = log.jobs["time_limit"].to_numpy()
    assert before[0] == limits[0] and (before <= limits).all() and (before != after).any()


def test_the_published_slowdowns_of_kth():
    kth = next(real_data("swf").glob("KTH*"))
    found = replay_jobs(kth, ["request", "exact"], ["fcfs", "shortest"]).metrics
    assert list(found["mean_bounded_slowdown"][:4]) == pytest.approx(
        [92.6, 69.4, 71.7, 49.8], rel=0.01
    )


def test_the_command_and_its_page(somebus, open_page, tmp_path):
    somebus("jobs", "example", "--jobs", 500)
    command = ("jobs", "replay", "example.log", "--json", "--machine-size")
    small, large = (somebus(*command, size).json for size in (128, 512))
    assert small["mean_bounded_slowdown"] > large["mean_bounded_slowdown"]
    somebus("jobs", "replay", "example.log", "--backfill", "none,shortest", "--out", "r")
    assert "logged" in open_page(tmp_path / "r/report.html").text
    assert somebus("jobs", "replay", "example.log", "--estimates", "best").refused("last2")


@pytest.mark.filterwarnings("ignore:.*factor of two")
def test_a_policy_gives_one_result_whatever_runs_beside_it(tmp_path):
    log = example_log(800, seed=3)
    longer = log.jobs.assign(run=1.5 * log.jobs["run"], eligible=log.jobs["submit"] + 600)
    log = replace(log, jobs=longer)  # so that the published cleaning matters

    def waits(*rules, **options):
        return replay_jobs(log, "last2", ["shortest", *rules], **options).waits["last2/shortest"]

    alone = waits()
    assert waits("slurm", "greedy").equals(alone)
    assert waits(changes="load=2", out=tmp_path / "saved").equals(alone)
    assert waits(config=tmp_path / "saved").equals(alone)
