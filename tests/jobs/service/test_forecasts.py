"""The worker's forecasts for the jobs in the queue, and its reasons why they wait."""

import pandas as pd
import pytest

from helpers.store import HOUR, NOW, SITE, answers, job, polled, site_with_reservation
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.worker.forecasts import Forecaster

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_an_empty_cluster(store):
    assert answers(store, []) == {}
    assert store.get("cluster")["processors"] == 10


def test_without_history_the_limits_and_the_scheduler_model_decide(store):
    after_job_1 = {
        "reason": "Dependency",
        "dependency": "afterok:1(unfulfilled)",
        "eligible": None,
        "hold": "not eligible",
    }
    jobs = [
        job(1, "bob", 6, HOUR, start=-600),
        job(2, "ann", 8, HOUR, reason="Resources", priority=9),
        job(3, "cem", 8, HOUR, reason="Priority", priority=8),
        job(4, "bob", 1, 600, reason="AssocMaxJobsLimit", priority=7),
        job(5, "bob", 1, 600, **after_job_1),
        job(6, "cem", 1, 600, **after_job_1),
        job(7, "ann", 1, 600, reason="PartitionDown", priority=2),
        job(8, "ann", 1, 600, reason="QOSGrpGRES", priority=1),
    ]
    found = answers(store, jobs)
    assert [found[n]["start"][11:16] for n in "23"] == ["15:56", "16:56"]
    assert [found[n]["why"] for n in "2345678"] == [
        "It is next in `long`; it waits for resources to come free (8 processors). The partition "
        "`long` has too little room for it: 6 of 8 processors are in use.",
        "1 job is ahead in `long`, by priority.",
        "2 jobs are ahead in `long`; your limit of 1 running job frees at about 15:56.",
        "It depends on job 1, which should end at about 15:56.",
        "It depends on job 1.",
        "Its partition is down.",
        "3 jobs are ahead in `long`; its QOS is at its limit on GPUs (QOSGrpGRES). Slurm finds "
        "it blocked by something that the forecast does not see, so the range of its start is "
        "wide.",
    ]
    # The start of job 6 would tell cem when bob's job ends.
    assert found["5"]["start"] and found["6"]["start"] is None and found["7"]["start"] is None
    cluster = store.get("cluster")
    assert (cluster["processors_in_use"], cluster["running"], cluster["waiting"]) == (6, 1, 7)
    assert [hour["waiting"] for hour in cluster["next_day"][::24]] == [7, 2]


def test_a_prediction_stands_until_it_moves(store):
    forecaster = Forecaster()
    for seconds, limit in ((0, 10 * HOUR), (30, 10 * HOUR), (60, HOUR)):
        jobs = [job(1, "bob", 8, limit, start=-60), job(2, "ann", 8, HOUR)]
        forecaster.publish(store, polled(store, jobs, seconds), UNTRAINED)
    query = "SELECT made - ?1, start - ?1 FROM predictions WHERE job_id = '2'"
    made = store.sql.execute(query, [NOW]).fetchall()
    assert made == [(0, pytest.approx(35_940, rel=0.03)), (60, pytest.approx(3540, rel=0.03))]


def seconds(answer, name):
    return pd.Timestamp(answer[name]).timestamp() - NOW


@pytest.mark.parametrize(
    ("reason", "words"),
    [("Resources", "does not see"), ("SomethingNew", "does not model the reason SomethingNew")],
)
def test_a_job_that_is_blocked_for_no_known_cause_gets_slurms_estimate(store, reason, words):
    blocked = job(1, "ann", 1, 600, reason=reason, priority=5, expected_start=NOW + 10 * HOUR)
    found = answers(store, [blocked])["1"]
    assert words in found["why"] and "Slurm's own estimate" in found["why"]
    assert seconds(found, "start") == pytest.approx(10 * HOUR, rel=0.03)
    assert seconds(found, "start_low") == 0 and seconds(found, "start_high") >= 20 * HOUR


def test_without_an_estimate_of_slurms_no_range_is_narrow(store):
    jobs = [
        job(1, "bob", 1, 5 * HOUR, start=-HOUR),
        job(2, "ann", 1, 600, reason="Resources", priority=5),
        job(3, "ann", 1, 600, reason="SomethingNew", priority=4),
    ]
    found = answers(store, jobs)
    assert seconds(found["2"], "start_high") > 4 * HOUR and "wide" in found["2"]["why"]
    assert found["3"]["start"] is None and "SomethingNew" in found["3"]["why"]


def test_limits_are_those_that_slurm_applies(store):
    site = SITE | {"qos.psv": "Name|MaxJobsPU|MaxTRESPU\nfour|4|\nnone|0|\nsmall||cpu=2"}
    at_limit = {"reason": "QOSMaxJobsPerUserLimit", "priority": 5}
    jobs = [
        *(job(number, "bob", 1, HOUR, start=-600, qos="four") for number in range(4)),
        job(5, "bob", 1, 600, qos="four", **at_limit),
        job(6, "ann", 1, 600, qos="none", **at_limit),
        job(7, "ann", 1, 600, qos="none", reason="Priority", priority=1),
        job(8, "ann", 3, 600, qos="small", reason="QOSMaxCpuPerUserLimit", priority=1),
        job(9, "ann", 1, 600, qos="four", reason="MaxJobsPerAccount", priority=9),
    ]
    found = answers(store, jobs, site)
    assert "your limit of 4 running jobs frees at about 15:56" in found["5"]["why"]
    assert [found[number]["cause"] for number in "56789"] == [
        "limit",
        "never",
        "limit",
        "never",
        "limit",
    ]
    assert [found[number]["start"] for number in "678"] == [None] * 3
    assert "your account is at its limit on running jobs" in found["9"]["why"].lower()


@pytest.mark.parametrize(("private", "is_advised"), [("jobs", True), ("reservations", False)])
def test_a_job_that_would_run_into_a_maintenance_starts_after_it(store, private, is_advised):
    reason = "ReqNodeNotAvail, Reserved for maintenance"
    jobs = [job(1, "ann", 1, 5 * HOUR, reason=reason, priority=5)]
    found = answers(store, jobs, site_with_reservation(private))["1"]
    assert seconds(found, "start") == pytest.approx(3 * HOUR, rel=0.03)
    assert ("TimeLimit=1:57:00" in found["why"]) == is_advised and "secret" not in found["why"]
    assert "maintenance" in found["why"]


def test_a_job_in_a_reservation_starts_when_that_begins(store):
    said = {"reason": "Reservation", "eligible": None, "hold": "not eligible", "priority": 5}
    jobs = [
        job(1, "ann", 1, 600, reservation="secret", **said),
        job(2, "ann", 1, 600, reservation="unknown", **said),
    ]
    found = answers(store, jobs, site_with_reservation(flags="SPEC_NODES"))
    assert seconds(found["1"], "start") == pytest.approx(2 * HOUR, rel=0.03)
    assert found["2"]["start"] is None
    assert found["1"]["why"] == found["2"]["why"] == "It waits for its reservation to begin."


def test_a_dependency_on_a_heterogeneous_job(store):
    def after(number, user):
        said = {"reason": "Dependency", "dependency": f"afterok:{number}(unfulfilled)"}
        return {"user": user, "eligible": None, "hold": "not eligible", **said}

    jobs = [
        job("10+0", "ann", 1, HOUR, start=-600),
        job("10+1", "ann", 1, 2 * HOUR, start=-600),
        job(20, "ann", 1, 600) | after(10, "ann"),
        job(21, "cem", 1, 600) | after(11, "cem"),
    ]
    found = answers(store, jobs)
    assert seconds(found["20"], "start") >= seconds(found["10+1"], "finish")
    assert found["21"]["start"] is None


def test_a_job_that_has_outrun_most_earlier_runs_ends_like_the_others(store):
    runs = [100] * 11 + [1000]
    past = [job(n, "bob", 8, 10 * HOUR, start=-5000 * n, run=run) for n, run in enumerate(runs, 1)]
    jobs = [*past, job(20, "bob", 8, 10 * HOUR, start=-400), job(21, "ann", 8, HOUR)]
    assert seconds(answers(store, jobs)["21"], "start") == pytest.approx(600, rel=0.1)
