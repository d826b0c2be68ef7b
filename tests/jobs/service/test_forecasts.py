"""The worker's forecasts for the jobs in the queue, and its reasons why they wait."""

import pytest

from helpers.store import HOUR, NOW, answers, job, polled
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
        job(7, "ann", 1, 600, reason="ReqNodeNotAvail, UnavailableNodes:a"),
        job(8, "ann", 1, 600, reason="QOSGrpGRES", priority=1),
    ]
    found = answers(store, jobs)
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
