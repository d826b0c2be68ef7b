"""Start times of the jobs that already wait."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from helpers.scheduler import TWO_NODES, jobs_of, settings_of
from somebus_sim.jobs import (
    example_log,
    load_job_model,
    predict_jobs,
    train_job_model,
)
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts
from somebus_sim.jobs.prediction.waiting.history import History
from somebus_sim.jobs.prediction.waiting.lookahead import SIMULATIONS, Lookahead

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")

LOG = example_log(1500)

MOMENTS = LOG.jobs["submit"][1050:1450:40] + 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m"
    train_job_model(LOG.as_of(LOG.jobs["submit"][1000]), out=path)
    return load_job_model(path)


def test_a_simulation_by_hand():
    # Like jobs have run for 100 s, two at a time. Two have run for 30 s now, and three wait.
    columns = {"submit": [0, 0, *[200] * 5], "wait": [0] * 4 + [100, 100, 200], "run": 100}
    history = History(log_of(columns | {"time_limit": 400}).jobs)
    found = pd.DataFrame(Lookahead(history, None).simulate(history.at(230))[0], columns=SIMULATIONS)
    assert found["simulated"].tolist() == [70, 70, 170]
    assert found["simulated_by_limits"].tolist() == [370, 370, 770]


@pytest.mark.parametrize(
    ("more", "node_list", "wait"),
    [
        ("", "n2", 370),
        ("", "n1", 0),
        ("nodes.n.down_names=n1", "n1", 0),  # which drains, and runs its job to the end
        ("nodes.n.down_names=n2", "n1", np.inf),
        ("nodes.n.down_names=n1 limits.user.*.jobs=1", "n1", 370),
        ("reservations.m.from=300 reservations.m.until=900", "n1", 670),
    ],
)
def test_a_simulation_knows_the_nodes_of_the_running_jobs(more, node_list, wait):
    # One job has run for 30 s of its 400, and another waits for the node n2.
    jobs = jobs_of(2, submit=200, wait=[0, 99], time_limit=400, user="u")
    history = History(jobs.assign(node_list=[node_list, ""], required_nodes=["", "n2"]))
    settings = settings_of(f"{TWO_NODES} nodes.n.names=n[1-2] {more}")
    waits, _ = Lookahead(history, settings).simulate(history.at(230))
    assert waits[0, SIMULATIONS.index("simulated_by_limits")] == wait


def test_slurms_priorities_order_only_the_jobs_of_one_tier():
    jobs = jobs_of(2, submit=0, wait=99, processors=8, partition=["low", "high"])
    history = History(jobs)
    lookahead = Lookahead(history, settings_of(f"{TWO_NODES} partitions.high.tier=2"))
    waits, _ = lookahead.simulate(history.at(5), priorities=np.array([900.0, 1.0]))
    assert waits[:, 0].tolist() == [100, 0]


def test_the_queue_model_beats_the_forecast_from_submission(model):
    scores = []
    for own in (model, replace(model, _starts=None)):
        said = pd.concat(predict_jobs(own, LOG, now=now).assign(at=now) for now in MOMENTS)
        both = said[said["state"] == "pending"].merge(LOG.jobs.dropna(subset="wait"), on="job_id")
        waited = both["at"] - both["submit"]
        ratio = (both["wait_x"] - waited).clip(60) / (both["wait_y"] - waited).clip(60)
        covered = both["wait_y"].between(both["wait_low"], both["wait_high"]).mean()
        scores.append((np.minimum(ratio, 1 / ratio).mean(), covered))
    assert scores[0][0] > scores[1][0] and 0.75 < scores[0][1] <= 1


def test_what_happens_later_moves_no_answer(model):
    now = MOMENTS.iloc[3]
    jobs = LOG.jobs.dropna(subset="run")
    later = jobs.assign(
        wait=jobs["wait"].mask(jobs["start"] >= now + 1, jobs["wait"] + 7777),
        run=jobs["run"].mask(jobs["end"] >= now + 1, 2 * jobs["run"]),
    )
    first, second = (predict_jobs(model, log_of(each, 320), now=now) for each in (jobs, later))
    assert (first["state"] == "pending").any()
    pd.testing.assert_frame_equal(first, second)


def test_simulated_ranges_are_widened_until_they_hold_nine_starts_in_ten():
    generator = np.random.default_rng(0)
    count = 4000
    simulated = generator.uniform(3000, 30_000, count)
    names = ("simulated", "simulated_soonest", "simulated_latest", "simulated_by_limits")
    examples = pd.DataFrame(dict.fromkeys((*names, "place.work_ahead"), simulated))
    ahead = simulated * generator.lognormal(0, 1.3, count)
    now = 10**7
    moments = generator.uniform(0, now, count)
    seen = examples.assign(now=moments, ahead=np.where(moments + ahead > now, np.inf, ahead))

    def coverage(model):
        low, high = model.ahead(examples[2000:], now)[1].T
        return ((low <= ahead[2000:]) & (ahead[2000:] <= high)).mean()

    assert coverage(SimulatedStarts()) < 0.65
    calibrated = SimulatedStarts.fit(seen[:2000], now, knows_policy=True)
    assert coverage(calibrated) == pytest.approx(0.9, abs=0.025)
