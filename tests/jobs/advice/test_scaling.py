"""Scaling laws."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.advice import LEVELS, solver_log
from somebus_sim import InputError
from somebus_sim.jobs import (
    JobRequest,
    advise_scaling,
    advise_size,
)
from somebus_sim.jobs.advice.laws import Law
from somebus_sim.jobs.logs.log import JobLog

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_a_known_law_is_recovered():
    found = advise_scaling(solver_log(), "solver")
    assert found.law == "Amdahl" and found.parameters["serial"] == pytest.approx(0.05, rel=0.1)
    assert found.efficient_up_to == pytest.approx(23, abs=2)
    assert found.table["speedup"].iloc[-1] == pytest.approx(0.525 / (0.05 + 0.95 / 64), rel=0.06)


@pytest.mark.parametrize(
    ("time", "law"),
    [(lambda p: 9000 * p**-0.6, "power"), (lambda p: 9000 / p + 15 * p, "Amdahl with overhead")],
)
def test_other_laws_are_told_apart(time, law):
    found = advise_scaling(solver_log(time), "solver")
    assert found.law == law
    np.testing.assert_allclose(found.table["run"], time(LEVELS), rtol=0.07)


def test_intervals_hold_the_true_speedup_and_noise_gets_no_advice():
    sizes = np.tile(LEVELS, 6).astype(float)
    held = []
    advised = []
    for seed in range(100):
        noise = np.random.default_rng(seed).lognormal(0, 0.25, 36)
        times = Law.fit(sizes, noise * (0.05 + 0.95 / sizes), seed).times(np.array([2, 32]))
        low, high = np.quantile(times[:, 0] / times[:, 1], [0.05, 0.95])
        held.append(low <= 0.525 / (0.05 + 0.95 / 32) <= high)
        advised.append(not Law.fit(sizes, noise ** (1 + seed % 6), seed).doubt)
    assert 0.8 <= np.mean(held) <= 0.98 and not any(advised)


def test_what_history_is_needed():
    log = solver_log(lambda p: 500 + 0 * p)
    assert advise_scaling(log, "solver").doubt and advise_scaling(log, "solver").law is None
    with pytest.raises(InputError, match="No consistent scaling"):
        advise_size(log, JobRequest(user="ann", name="solver"))
    with pytest.raises(InputError, match=r"no run of 'other'.*3 completed runs.*solver"):
        advise_scaling(log, "other")
    with pytest.raises(InputError, match=r"two sizes.*80 runs on 2"):
        advise_scaling(JobLog(log.jobs.query("processors == 2")), "solver")


def test_a_faster_partition_is_not_taken_for_a_speedup():
    # Most large runs use a partition that is three times as fast.
    log = solver_log()
    share_on_new = np.where(log.jobs["processors"] > 16, 0.8, 0.1)
    is_on_new = np.random.default_rng(3).random(len(log.jobs)) < share_on_new
    jobs = log.jobs.assign(
        partition=np.where(is_on_new, "new", "old"), run=log.jobs["run"] / np.where(is_on_new, 3, 1)
    )
    found = advise_scaling(replace(log, jobs=jobs), "solver")
    assert found.partition == "old"
    assert found.parameters["serial"] == pytest.approx(0.05, rel=0.15)


def test_the_page_says_what_was_asked_and_what_a_larger_size_costs(open_page, tmp_path):
    found = advise_scaling(solver_log(), "solver", user="ann", out=tmp_path / "s")
    page = open_page(tmp_path / "s/report.html")
    assert "solver" in page.texts("question")[0] and "by ann" in page.texts("question")[0]
    assert f"under 50% beyond {found.efficient_up_to} processors" in page.texts("finding")[0]
    assert "times as many processor-hours" in page.texts("caveat")[0]
    assert f"On {found.efficient_up_to} it takes" in page.texts("caveat")[0]  # the size advised
    assert "efficiency_low" not in page.text
