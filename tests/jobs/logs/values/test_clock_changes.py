"""Waits and run times across a change of clocks, in logs whose times name no zone."""

import warnings

import numpy as np
import pandas as pd
import pytest

from helpers.sacct import rows

HEADER = "JobID|Submit|Start|End|Elapsed|AllocCPUS|State"
# A zone, and the moment in UTC at which its clocks changed.
CHANGES = [
    ("Europe/Madrid", "2025-03-30 01:00"),
    ("Europe/Madrid", "2025-10-26 01:00"),
    ("America/Denver", "2025-03-09 09:00"),
    ("America/Denver", "2025-11-02 08:00"),
    ("Europe/Lisbon", "2024-03-31 01:00"),
    ("Europe/Athens", "2024-10-27 01:00"),
    ("Australia/Adelaide", "2025-04-05 16:30"),
]


def jobs_around(zone, change):
    """Return jobs with their times on the zone's clock, and their true waits and runs."""
    generator = np.random.default_rng(0)
    submit = pd.Timestamp(change).timestamp() + np.arange(-20_000, 20_000, 500)
    wait = generator.integers(0, 9000, len(submit))
    run = generator.integers(4000, 9000, len(submit))
    moments = {"Submit": submit, "Start": submit + wait, "End": submit + wait + run}
    jobs = pd.DataFrame({"JobID": np.arange(len(submit)) + 1})
    for name, seconds in moments.items():
        local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
        jobs[name] = local.strftime("%Y-%m-%dT%H:%M:%S")
    return jobs.assign(ElapsedRaw=run, AllocCPUS=1, State="COMPLETED"), wait, run


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("kind", ["sacct", "table"])
def test_run_times_show_the_change(log_from, zone, change, kind):
    jobs, wait, run = jobs_around(zone, change)
    text = jobs.to_csv(sep="|", index=False)
    mapping = "job_id=JobID,run=ElapsedRaw,processors=AllocCPUS" if kind == "table" else None
    with pytest.warns(match="change of clocks.*`timezone=`"):
        inferred = log_from(text, mapping=mapping)
    for log in (inferred, log_from(text, mapping=mapping, timezone=zone)):
        assert rows(log, "wait", "run") == np.column_stack([wait, run]).tolist()


def test_a_clock_that_did_not_change_is_left_alone(log_from):
    jobs, wait, _ = jobs_around("UTC", "2025-03-30 01:00")
    with warnings.catch_warnings(action="error"):
        log = log_from(jobs.to_csv(sep="|", index=False))
    assert log.jobs["wait"].tolist() == wait.tolist() and log.timezone == "UTC"


def test_a_change_that_nothing_settles_names_the_option(log_from):
    job = "1|2025-03-30T01:40:00|2025-03-30T03:10:00|2025-03-30T03:20:00|00:10:00|1|COMPLETED"
    with pytest.warns(match="may be an hour off.*`timezone=`"):
        log_from(HEADER, job)
    assert rows(log_from(HEADER, job, timezone="Europe/Rome"), "wait") == [[1800]]


def test_pbs_lines_without_unix_times_take_the_offset_of_their_neighbours(log_from):
    change = int(pd.Timestamp("2025-10-26 01:00").timestamp())  # 03:00 becomes 02:00
    lines = [
        f"10/26/2025 02:30:00;S;1.srv;ctime={change - 1800} start={change - 1800}",
        "10/26/2025 02:40:00;Q;2.srv;queue=batch",
        "10/26/2025 02:10:00;D;2.srv;requestor=eve",
        f"10/26/2025 02:20:00;E;1.srv;start={change - 1800} end={change + 1200} Exit_status=0",
    ]
    times = rows(log_from(*lines), "submit", "end")
    assert times == [[change - 1800, change + 1200], [change - 1200, change + 600]]


def test_the_command_names_its_own_flag(somebus, tmp_path):
    jobs, _, _ = jobs_around(*CHANGES[0])
    jobs.to_csv(tmp_path / "jobs.log", sep="|", index=False)
    outcome = somebus("jobs", "inspect", "jobs.log")
    assert "give --timezone" in outcome.out and "give --timezone" in outcome.err


def test_a_zone_with_several_meanings_is_not_taken_as_known(log_from):
    job = "1|2025-01-09 08:00 CST|2025-01-09 08:20 CST|2025-01-09 08:30 CST|10:00|1|COMPLETED"
    with pytest.warns(match="CST taken as"):
        log = log_from(HEADER, job)
    assert rows(log, "wait") == [[1200]] and not log.is_zone_known
    assert log_from(HEADER, job, timezone="America/Chicago").is_zone_known
