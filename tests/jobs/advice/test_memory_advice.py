"""Advice on memory."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from somebus_sim import InputError
from somebus_sim.jobs import JobRequest, advise_memory
from somebus_sim.jobs.advice.memory import advised_memory


def history(peaks, **columns):
    jobs = {"submit": 1e9 + 1000 * np.arange(len(peaks)), "wait": 0, "run": 600, "processors": 1}
    jobs |= {"user": "ann", "name": "fit", "state": "completed", "memory": 8000, "time_limit": 700}
    return log_of(jobs | {"memory_used": peaks} | columns)


@pytest.mark.parametrize("risk", [0.02, 0.05, 0.2])
def test_the_share_that_runs_out_is_the_risk(risk):
    random = np.random.default_rng(0)
    user = random.integers(0, 10, 6000)
    jobs = history(100 * (user + 1) * random.lognormal(0, 0.3, 6000), user=user.astype(str)).jobs
    advised = advised_memory(jobs, risk)["advised"][2000:]
    assert (jobs["memory_used"][2000:] > advised).mean() == pytest.approx(risk, abs=0.01)
    assert (advised / jobs["memory_used"][2000:]).median() < 2.5


def test_memory_advice_knows_nothing_of_later_jobs():
    jobs = history(np.random.default_rng(1).lognormal(6, 1, 300), run=5000).jobs
    altered = jobs.assign(
        memory_used=jobs["memory_used"].where(jobs["end"] < jobs["submit"][200], 7777)
    )
    pd.testing.assert_frame_equal(*(advised_memory(each, 0.05)[:201] for each in (jobs, altered)))


def test_memory_advice_for_one_job():
    request = JobRequest(user="ann", name="fit", memory="8000M")
    steady = advise_memory(history([1000] * 60), request)
    assert (steady.requested, steady.peak) == (8000, 1000) and 1000 < steady.advised < 1400
    killed = advise_memory(history([7000] * 6, state="out_of_memory"), request)
    assert killed.advised > 8000
    assert killed.peak == 7000
    other = advise_memory(history([1000] * 60), JobRequest(user="ann", name="big", memory="200G"))
    assert (other.advised, other.peak) == (204_800, None)
    threaded = history([6000] * 60, processors=16)
    assert advise_memory(threaded, replace(request, processors=4)).advised > 6000
    few = advise_memory(history([1000] * 2), request)
    assert few.advised == 8000 and "stands" in few.reason
    with pytest.raises(InputError, match="MaxRSS"):
        advise_memory(history([np.nan] * 9), request)
