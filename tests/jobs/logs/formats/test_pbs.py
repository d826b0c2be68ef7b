"""PBS and Torque accounting."""

import pytest

from helpers.sacct import NOON, clock, rows
from somebus_sim.jobs import job_features, read_log


def event(second, kind, text="", job="1.hub", **resources):
    asked = "".join(f" Resource_List.{name}={value}" for name, value in resources.items())
    return f"{clock(second, '%m/%d/%Y %H:%M:%S')};{kind};{job};{text}{asked}"


def ended(text="", status=0, run=600, job="1.hub", **resources):
    times = f"queue=q ctime={NOON} start={NOON + 60} end={NOON + 60 + run}"
    return event(60 + run, "E", f"{text} {times} Exit_status={status}", job, **resources)


@pytest.mark.parametrize(
    ("text", "resources", "expected"),
    [
        ("", {"nodes": "2:ppn=6", "procs": 3}, [15, None, 0]),
        ("", {"nodes": 1, "ncpus": 12}, [12, None, 0]),
        ("", {"nodes": "3:ppn=4:gpus=2", "ncpus": 1, "pmem": "1gb"}, [12, 12_288, 6]),
        ("total_execution_slots=48", {"nodes": 3}, [48, None, 0]),
        ("total_execution_slots=48", {"nodes": "3:ppn=2"}, [6, None, 0]),
        ("exec_host=x/0-3,8+y/0-2", {"nodes": "x+y"}, [8, None, 0]),
        ("", {"select": "3:ncpus=4:mem=512mb+ncpus=1:ngpus=2:mem=64mw"}, [13, 2048, 2]),
        ("", {"select": "2:mpiprocs=4", "ncpus": 8, "mem": "1tb"}, [8, 2**20, 0]),
        ("exec_host=x/0*16+y/1*16", {}, [32, None, None]),
    ],
)
def test_every_way_to_state_resources(log_from, text, resources, expected):
    assert rows(log_from(ended(text, **resources)), "processors", "memory", "gpus") == [expected]


@pytest.mark.parametrize(
    ("text", "status", "run", "state"),
    [
        ("", 271, 1210, "timeout"),
        ("", 143, 1210, "timeout"),
        ("", 271, 900, "failed"),
        ("", 0, 1210, "completed"),
        ("", -11, 1210, "timeout"),
        ("run_count=1", -11, 30, "failed"),
        ("run_count=1", -29, 1210, "timeout"),
        ("run_count=1", -27, 30, "out_of_memory"),
    ],
)
def test_exit_statuses(log_from, text, status, run, state):
    assert rows(log_from(ended(text, status, run, walltime="00:20:00")), "state") == [[state]]


def test_what_a_job_used(log_from):
    used = "resources_used.cput=5400 resources_used.mem=3145728kb unique_node_count=2"
    assert rows(log_from(ended(used)), "cpu_time", "memory_used", "nodes") == [[5400, 3072, 2]]


@pytest.mark.parametrize("name", ['"open', "it's", "'x", 'a"b'])
def test_a_stray_quote_swallows_nothing(log_from, name):
    log = log_from(ended(f"jobname={name}", ncpus=5) + " account=\"a b\" comment='c d'")
    assert rows(log, "name", "run", "processors", "account") == [[name, 600, 5, "a b"]]


def test_an_altered_job_had_its_first_request_until_then(log_from):
    log = log_from(event(0, "Q", ncpus=2, walltime="00:10:00"), event(50, "a", walltime="03:00:00"))
    assert rows(log, "time_limit", "processors") == [[10_800, 2]]
    assert rows(log.as_of(NOON + 49), "time_limit") == [[600]]
    assert job_features(log)["time_limit"][0] == 600


def test_subjobs_wait_until_they_start_or_their_array_ends(log_from):
    lines = [event(0, "Q", "array_indices=2-8:3", "1[].hub", ncpus=2), ended(job="1[5].hub")]
    states = [["1[2].hub", "pending", 2], ["1[5].hub", "completed", 2], ["1[8].hub", "pending", 2]]
    assert rows(log_from(*lines), "job_id", "state", "processors") == states
    deleted = log_from(*lines, event(700, "D", job="1[].hub"))
    assert deleted.jobs["state"].tolist() == ["cancelled", "completed", "cancelled"]


def test_a_moved_job_leaves_one_server_and_runs_on_another(log_from, tmp_path):
    here = [event(0, "Q"), event(20, "M", "destination=q@rim"), ended(job="2.hub")]
    there = [event(20, "Q"), ended(), ended(job="1.rim"), ended(job="2.rim")]
    expected = [["hub", "moved"], ["hub", "completed"], *[["rim", "completed"]] * 3]
    log_from(*here, file="hub"), log_from(*there, file="rim")
    for log in (read_log([tmp_path / "hub", tmp_path / "rim"]), log_from(*here, *there)):
        assert rows(log, "cluster", "state") == expected
        assert log.jobs["end"][0] == NOON + 20


def test_servers_with_their_own_hosts_stay_apart_in_one_file(log_from):
    log = log_from(ended("exec_host=hub1/0"), ended("exec_host=rim1/0", job="1.rim"))
    assert log.clusters == ["hub", "rim"]


@pytest.mark.parametrize("names", [("20240514", "20240515"), ("monday", "tuesday")])
def test_a_peers_job_may_end_on_a_quiet_day(log_from, tmp_path, names):
    begun = event(60, "S", f"ctime={NOON} start={NOON + 60} exec_host=gpu1/0", "7.rim")
    others = [ended("exec_host=cn1/0", job=f"{n}.hub") for n in (1, 2)]
    log_from(begun, *others, file=names[0]), log_from(ended(job="7.rim", run=90_000), file=names[1])
    assert rows(read_log(tmp_path), "cluster", "state") == [["hub", "completed"]] * 3


def test_time_suspended_does_not_count_towards_the_limit(log_from):
    line = ended("resources_used.walltime=00:05:00", 271, 5000, walltime="00:20:00")
    assert rows(log_from(line), "state", "run") == [["failed", 300]]


def test_a_pbs_job_that_is_rerun_on_another_day(tmp_path):
    asked = 'user=u jobname="a b" ctime=86000 Resource_List.nodes=2:ppn=4'
    (tmp_path / "19700101").write_text(
        f"01/01/1970 23:53:20;Q;1.s;queue=q\n01/01/1970 23:55:00;S;1.s;{asked} start=86100\n"
    )
    (tmp_path / "19700102").write_text(
        f"01/02/1970 00:00:00;R;1.s;{asked}\n01/02/1970 00:10:00;S;1.s;{asked} start=87000\n"
        f"01/02/1970 00:11:00;E;1.s;{asked} start=87000 end=87060 Exit_status=0 "
        "resources_used.walltime=60\n"
    )
    job = read_log(tmp_path).jobs.loc[:, ["wait", "run", "processors", "name", "state"]]
    assert job.to_numpy().tolist() == [[1000, 60, 8, "a b", "completed"]]
