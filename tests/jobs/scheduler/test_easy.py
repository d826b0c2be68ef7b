from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from somebus_sim.jobs.scheduler.easy import BACKFILLS, Scheduler

SIZE = 8
job = st.tuples(*(st.integers(1, high) for high in (600, 400, SIZE, 300, 400)))
workloads = st.lists(job, min_size=1, max_size=40).map(lambda rows: np.array(sorted(rows), float).T)


def schedule(submit, run, processors, estimates, backfill, limit=None):
    limit = estimates if limit is None else limit
    scheduler = Scheduler(*map(np.array, (submit, run, limit, processors)), SIZE, backfill)
    scheduler.estimates[:] = estimates
    return scheduler.advance(), scheduler.starts


@pytest.mark.parametrize(
    ("backfill", "starts"),
    [
        ("none", [0, 0, 100, 110, 110]),
        ("fcfs", [0, 0, 100, 10, 110]),
        ("shortest", [0, 0, 100, 110, 10]),
    ],
)
def test_a_case_worked_by_hand(backfill, starts):
    run = [100, 10, 10, 80, 40]
    assert schedule([0, 0, 1, 2, 3], run, [6, 2, 8, 2, 2], run, backfill)[1].tolist() == starts


def test_an_overrun_estimate_is_raised_and_the_job_lives():
    # At 10 s the first job's estimate becomes 70 s, which makes room for the third.
    case = [0, 1, 2], [500, 10, 50], [6, 8, 2], [10, 10, 50]
    assert schedule(*case, "fcfs", limit=[900, 10, 50])[1].tolist() == [0, 500, 10]


@given(workloads, st.sampled_from([*BACKFILLS]))
def test_every_job_runs_once_on_free_processors(workload, backfill):
    submit, run, processors, slack, guess = workload
    events, starts = schedule(
        submit, run, processors, np.minimum(guess, run + slack), backfill, run + slack
    )
    assert np.bincount(events["job"]).tolist() == [2] * len(submit)
    assert (starts >= submit).all()
    running = (starts <= starts[:, None]) & (starts[:, None] < starts + run)
    assert (running @ processors <= SIZE).all()


@given(workloads, st.sampled_from([*BACKFILLS]))
def test_with_exact_estimates_no_backfill_delays_the_head(workload, backfill):
    submit, run, processors, *_ = workload
    starts = schedule(submit, run, processors, run, backfill)[1]
    for head in range(len(submit)):
        since = max([submit[head], *starts[:head]])
        if starts[head] > since:
            ahead = (np.arange(len(submit)) < head) | (starts < since)
            ends, held = (starts + run)[ahead], processors[ahead]
            fits = [t for t in [since, *ends] if held[ends > t].sum() + processors[head] <= SIZE]
            assert starts[head] == max(since, min(fits))


@given(workloads, st.sampled_from([*BACKFILLS]))
def test_the_compiled_index_agrees_with_the_plain_rule(workload, backfill):
    submit, run, processors, slack, guess = workload
    case = submit, run, processors, np.minimum(guess, run + slack)
    with patch.dict(BACKFILLS, plain=lambda candidates: BACKFILLS[backfill](candidates)):
        plain = schedule(*case, "plain", run + slack)[1]
    assert plain.tolist() == schedule(*case, backfill, run + slack)[1].tolist()
