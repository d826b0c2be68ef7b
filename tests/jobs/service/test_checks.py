"""The worker's answers for a job that is not submitted."""

import pandas as pd
import pytest

from helpers.store import HOUR, NOW, SITE, answers, job, polled, site_with_reservation
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.worker.checks import Question, check_job
from somebus_sim.jobs.sites.sbatch.trial import Trial
from somebus_sim.support.text import iso_time

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def check(present, user, options, starts=(), **more):
    question = Question(user, options, **more)
    return check_job(present, UNTRAINED, question, pd.Series(starts, dtype=float))


def taken(present, user, options, wait=0, partition="long", nodes="a"):
    """Check a job that Slurm's test has taken."""
    trial = Trial(wait=wait, processors=1, nodes=nodes, partition=partition)
    return check(present, user, options, trial=trial)


def seconds(found, name):
    return pd.Timestamp(found[name]).timestamp() - NOW


def test_on_an_empty_cluster_a_job_starts_at_once(store):
    assert check(polled(store, []), "ann", {"time": "5"})["start"] == iso_time(NOW, "UTC")


def test_the_changes_that_let_a_job_be_backfilled(store):
    past = [
        job(n, "ann", 2, 10 * HOUR, start=-1000 * n, run=600, memory=6000, memory_used=700)
        for n in range(10, 40)
    ]
    running = job(1, "bob", 6, 5 * HOUR, start=-HOUR, memory=4000)
    present = polled(store, [*past, running, job(2, "cem", 8, 10 * HOUR)])
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "10:00:00", "mem": "6000"}
    found = check(present, "ann", options)
    # Two processors are free until job 2 starts, but only 4,000 MB.
    [change] = found["changes"]
    assert change["change"] == "a shorter limit and less memory"
    assert change["lines"][0] == "#SBATCH --time=0:15:00"
    assert change["start"] <= iso_time(NOW + 30, "UTC")
    assert 700 < found["memory_advice"]["advised"] < 1400 and found["start"] > change["finish"]
    small = check(present, "cem", {"time": "20", "mem": "100", "ntasks": "2"})
    assert small["start"] and small["changes"] == []  # it starts at once as it is


def test_a_job_with_too_long_a_limit_is_told_what_lets_it_run(store):
    found = check(polled(store, []), "ann", {"partition": "spare", "time": "45"})
    assert not found["can_run"] and found["start"] is None
    assert sorted(change["lines"] for change in found["changes"]) == [
        ["#SBATCH --partition=long"],
        ["#SBATCH --time=0:30:00"],
    ]


def test_no_memory_is_cut_of_a_node_that_may_get_more_tasks(store):
    past = [
        job(n, "ann", 4, 600, start=-1000 * n, run=60, memory=800, memory_used=100)
        for n in range(10, 20)
    ]
    nodes = "\n".join(f"NodeName={name} CPUTot=8 RealMemory=800 Partitions=long" for name in "ab")
    present = polled(store, past, site=SITE | {"nodes.txt": nodes})

    def advised(options):
        options |= {"job-name": "fit", "nodes": "2", "time": "10"}
        return check(present, "ann", options)["memory_advice"]["advised"]

    assert advised({"ntasks": "4", "mem": "400"}) == 800
    assert 100 < advised({"ntasks-per-node": "2", "mem": "400"}) < 200
    assert 100 < advised({"ntasks": "4", "mem-per-cpu": "200"}) < 200


def test_another_size_and_another_partition(store):
    past = scaling_runs()
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "9:00:00"}
    [wider] = check(polled(store, past), "ann", options)["changes"]
    assert wider["lines"] == ["#SBATCH --cpus-per-task=4"]
    assert wider["saves"] == pytest.approx(4000, rel=0.1)
    full = polled(store, [job(1, "bob", 8, 5 * HOUR, start=-60)])
    [moved] = check(full, "cem", {"time": "10"})["changes"]
    assert moved["lines"] == ["#SBATCH --partition=spare"]


def test_only_slurm_can_say_that_a_job_can_run(store):
    present = polled(store, [])
    untested = check(present, "ann", {"time": "5"})
    assert untested["can_run"] is None and "Slurm was not asked" in untested["why"]
    assert taken(present, "ann", {"time": "5"})["can_run"] is True
    refused = check(present, "ann", {"time": "5"}, trial=Trial(refusal="Name your project"))
    assert refused["can_run"] is False and "Name your project" in refused["why"]
    assert refused["start"] is None


def test_a_new_job_waits_for_its_users_limit(store):
    present = polled(store, [job(1, "bob", 1, 5 * HOUR, start=-HOUR)])
    assert seconds(taken(present, "bob", {"time": "5"}), "start") == pytest.approx(4 * HOUR, 0.03)
    assert seconds(taken(present, "ann", {"time": "5"}), "start") < 60


def test_a_heterogeneous_job_starts_when_all_of_its_components_fit(store):
    past = [job(n, "cem", 2, 1800, start=-9000 * n, run=600, partition="spare") for n in (2, 3, 4)]
    running = job(1, "cem", 2, 1800, start=-60, partition="spare")
    present = polled(store, [*past, running])
    # Slurm's test expects the running job to use all of its limit.
    trial = Trial(wait=1740, processors=2, nodes="a,b")
    second = {"partition": "spare", "time": "5"}
    found = check(present, "ann", {"time": "5"}, trial=trial, components=[second])
    assert seconds(found, "start") == pytest.approx(540, abs=60)
    assert seconds(taken(present, "ann", {"time": "5"}), "start") < 60


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tmp": "5G"}, "does not model --tmp"),
        ({"gpus": "a:b:c"}, "does not model --gpus"),
        ({}, "does not see"),
    ],
)
def test_what_the_model_lacks_gets_slurms_estimate_and_a_wide_range(store, options, words):
    found = taken(polled(store, []), "ann", options | {"time": "5"}, wait=10 * HOUR)
    assert found["can_run"] and words in found["notes"][0] and "Slurm's own" in found["notes"][0]
    assert seconds(found, "start") == pytest.approx(10 * HOUR, rel=0.03)
    assert seconds(found, "start_low") == 0 and seconds(found, "start_high") >= 20 * HOUR


def test_a_job_that_can_be_backfilled_is_not_called_blocked(store):
    jobs = [job(1, "bob", 1, 5 * HOUR, start=-HOUR), job(2, "bob", 1, HOUR)]
    found = taken(polled(store, jobs), "ann", {"time": "5"}, wait=5 * HOUR)
    assert seconds(found, "start") < 60 and seconds(found, "start_high") >= 5 * HOUR
    assert "ignores backfilling" in found["notes"][0] and "blocked" not in found["notes"][0]


@pytest.mark.parametrize("options", [{"hold": ""}, {"dependency": "afterok:7"}])
def test_a_job_that_would_not_join_the_queue_has_no_start(store, options):
    found = taken(polled(store, []), "ann", options)
    assert found["start"] is None and "no start" in found["notes"][0]


@pytest.mark.parametrize(
    ("private", "flags", "is_advised"),
    [
        ("none", "SPEC_NODES", True),
        ("jobs", "MAINT", True),
        ("jobs", "SPEC_NODES", False),
        ("jobs,reservations", "MAINT", False),
    ],
)
def test_the_limit_that_fits_before_a_reservation(store, private, flags, is_advised):
    site = site_with_reservation(private, flags)
    found = taken(polled(store, [], site=site), "ann", {"time": "5:00:00"}, wait=3 * HOUR)
    assert seconds(found, "start") == pytest.approx(3 * HOUR, rel=0.03)
    advised = [change["lines"] for change in found["changes"]]
    assert advised == ([["#SBATCH --time=1:57:00"]] if is_advised else [])
    assert "secret" not in str(found)


def test_no_answer_tells_of_another_users_licence(store):
    site = SITE | {
        "config.txt": SITE["config.txt"] + "\nPrivateData = jobs,reservations,usage,users",
        "licenses.txt": "LicenseName=secret Total=1 Used=1\nLicenseName=viewer Total=1 Used=1",
        "reservations.txt": (
            f"ReservationName=kept StartTime={NOW + 20 * HOUR} EndTime={NOW + 21 * HOUR} "
            "Nodes=(null) Licenses=secret:1 Flags=ANY_NODES Users=bob"
        ),
    }
    for_a_licence = {"reason": "Licenses", "priority": 5}
    jobs = [
        job(1, "bob", 1, 2 * HOUR, start=-HOUR, licenses="secret:1,viewer:1"),
        job(2, "cem", 1, 600, licenses="secret:1", **for_a_licence),
        job(3, "cem", 1, 600, licenses="secret_too@server:1", **for_a_licence),
        job(4, "ann", 1, 600, licenses="viewer:1", **for_a_licence),
    ]
    status = answers(store, jobs, site)["4"]
    checked = taken(polled(store, jobs, site=site), "ann", {"time": "5", "licenses": "viewer"})
    # Both wait for the job that holds the licences, so the forecast does know of them.
    assert "waits for a licence" in status["why"]
    assert seconds(status, "start") > 0.9 * HOUR and seconds(checked, "start") > 0.9 * HOUR

    told = str([status, checked, store.get("cluster"), store.get("forecast")])
    for word in ("secret", "bob", "cem"):
        assert word not in told


def test_a_preemptible_partition_is_advised_with_its_risk(store):
    site = SITE | {
        "config.txt": SITE["config.txt"] + "\nPreemptType = preempt/partition_prio",
        "partitions.txt": (
            "PartitionName=long Default=YES PreemptMode=OFF\n"
            "PartitionName=spare PriorityTier=1 PreemptMode=CANCEL\n"
            "PartitionName=owner PriorityTier=9 PreemptMode=OFF AllowAccounts=art"
        ),
        "nodes.txt": SITE["nodes.txt"] + ",owner",
    }
    present = polled(store, [job(1, "bob", 8, 5 * HOUR, start=-60)], site=site)
    [moved] = taken(present, "ann", {"time": "10"}, wait=5 * HOUR)["changes"]
    assert moved["caveat"] == "In spare it can be preempted: it may be cancelled at any time."


def test_behind_a_long_queue_a_job_starts_when_jobs_like_it_do(store):
    jobs = [job(number, "bob", 1 + 7 * (number % 2), HOUR) for number in range(1200)]
    present = polled(store, jobs)
    starts = NOW + HOUR * present.log.jobs["processors"]
    for processors in (1, 8):
        found = check(present, "ann", {"time": "60", "ntasks": str(processors)}, starts)
        assert seconds(found, "start") == processors * HOUR
        assert seconds(found, "start_high") >= 3 * processors * HOUR
        assert "most similar jobs" in found["notes"][0]
    elsewhere = check(present, "ann", {"partition": "spare"}, starts)
    assert seconds(elsewhere, "start") < 60 and "other partitions" in elsewhere["notes"][0]


@pytest.mark.parametrize(("state", "is_raised"), [("completed", False), ("out_of_memory", True)])
def test_a_peak_that_may_be_page_cache_raises_no_request(store, state, is_raised):
    used = {"memory": 1000, "memory_used": 999, "state": state}
    past = [job(n, "ann", 1, 600, start=-1000 * n, run=60, **used) for n in range(10, 20)]
    config = SITE["config.txt"] + "\nJobAcctGatherType = jobacct_gather/cgroup"
    present = polled(store, past, site=SITE | {"config.txt": config})
    advice = check(present, "ann", {"job-name": "fit", "mem": "1000"})["memory_advice"]
    assert (advice["advised"] > 1000) == is_raised


def scaling_runs():
    """Return runs of `fit` that take about 16,000 s over their processors."""
    past = []
    for size in (1, 2, 4, 8):
        for repeat in range(5):
            number = 10 * size + repeat
            run = 16_000 // size + 20 * repeat
            past.append(job(number, "ann", size, 9 * HOUR, -40_000 * number, run))
    return past


def limit_in(change):
    [line] = [line for line in change["lines"] if "--time" in line]
    return pd.Timedelta(line.partition("=")[2]).total_seconds()


def test_a_kill_comes_one_limit_after_the_start(store):
    present = polled(store, [*scaling_runs(), job(1, "bob", 8, 5 * HOUR, start=-HOUR)])
    found = check(present, "ann", {"job-name": "fit", "cpus-per-task": "2", "time": "30"})
    assert found["is_killed"] and seconds(found, "start") > 0
    for end in ("", "_high"):
        assert seconds(found, f"finish{end}") - seconds(found, f"start{end}") >= 1799


def test_a_job_that_its_limit_would_kill_is_told_so_and_promised_no_early_end(store):
    options = {"job-name": "fit", "cpus-per-task": "2", "time": "30"}
    found = check(polled(store, scaling_runs()), "ann", options)
    assert "0:30:00 will probably kill it" in found["warnings"][0]
    assert seconds(found, "finish") == pytest.approx(1800, abs=60)
    assert found["time_advice"]["advised"] > 8080
    wider, longer = found["changes"]
    assert (wider["change"], longer["change"]) == (
        "4 processors and a longer limit",
        "a longer limit",
    )
    for change, run in ((wider, 4040), (longer, 8040)):
        assert limit_in(change) > 1.1 * run and change["saves"] is None
        assert seconds(change, "finish") == pytest.approx(run, rel=0.05)


def runs_of_hours(*hours):
    return [job(n, "ann", 4, 20 * HOUR, -90_000 * n, run * HOUR) for n, run in enumerate(hours, 1)]


def test_a_limit_that_some_earlier_runs_exceed_gets_a_warning_and_no_early_end(store):
    # The latest jobs with a short limit were short, but they did other work.
    others = [job(n, "ann", 1, 4 * HOUR, -300 * n, 60) for n in range(50, 56)]
    present = polled(store, [*runs_of_hours(3, 3, 5, 3, 5, 3), *others])
    found = check(present, "ann", {"job-name": "fit", "ntasks": "4", "time": "4:00:00"})
    [warning] = found["warnings"]
    assert "4:00:00 may kill it: 2 of 6 recent jobs" in warning and "Ask for 7:30:00" in warning
    assert seconds(found, "finish") == pytest.approx(3 * HOUR, rel=0.05)
    enough = check(present, "ann", {"job-name": "fit", "ntasks": "4", "time": "6:00:00"})
    assert enough["warnings"] == []


def test_a_new_size_is_judged_by_a_near_one_and_a_new_name_by_nothing(store):
    present = polled(store, runs_of_hours(3, 3, 3))

    def checked(name, tasks):
        return check(present, "ann", {"job-name": name, "ntasks": tasks, "time": "60"})

    smaller = checked("fit", "3")
    assert "with 4 processors, 3 of 3 recent jobs" in smaller["warnings"][0]
    assert seconds(smaller, "finish") == pytest.approx(HOUR, abs=60)
    assert checked("fit", "1")["warnings"] == checked("fit", "1")["notes"] == []
    assert "no earlier run of this name" in checked("fitt", "4")["notes"][0]


def test_no_limit_is_offered_that_would_have_killed_some_earlier_runs(store):
    runs = [600] * 7 + [2.5 * HOUR] * 3
    past = [job(n, "ann", 1, 5 * HOUR, -20_000 * n, run) for n, run in enumerate(runs, 1)]
    present = polled(store, past, site=site_with_reservation())
    options = {"job-name": "fit", "time": "5:00:00"}
    before_maintenance = taken(present, "ann", options, wait=3 * HOUR)
    assert all(limit_in(change) > 2.5 * HOUR for change in before_maintenance["changes"])

    too_long = check(present, "ann", options | {"partition": "spare"})
    assert [change["change"] for change in too_long["changes"]] == ["the partition long"]
    assert too_long["time_advice"]["advised"] is None
    assert "too short for 30% of its latest runs" in too_long["time_advice"]["text"]


def test_a_slower_partition_is_offered_with_a_longer_limit(store):
    past = [
        job(n, "ann", 1, 1500, -5000 * n, (1200 if n % 2 else 600) + n, partition=partition)
        for n, partition in enumerate(["long", "spare"] * 24, 2)
    ]
    present = polled(store, [*past, job(1, "bob", 8, 5 * HOUR, start=-60)])
    found = check(present, "ann", {"job-name": "other", "time": "12"})
    [moved] = found["changes"]
    assert moved["lines"] == ["#SBATCH --partition=spare", "#SBATCH --time=0:24:00"]


def test_an_answer_without_advice_says_why(store):
    found = check(polled(store, []), "ann", {"time": "5"})
    assert found["memory_advice"]["text"] == (
        "No change to its memory of 100M is advised: fewer than 3 measured jobs are like it, so "
        "the request stands."
    )
    assert "fewer than 3 jobs are like it" in found["time_advice"]["text"]
    assert "finishes it sooner" in found["why_no_changes"] and found["warnings"] == []
