from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from helpers.jobs import log_of
from somebus_sim.jobs import evaluate_jobs, example_log
from somebus_sim.jobs.prediction import quantiles as points
from somebus_sim.jobs.prediction.accuracy import most_accurate, score_jobs
from somebus_sim.jobs.prediction.evaluation.backtest import backtest, held_out_rows
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import PREDICTORS, conformal
from somebus_sim.jobs.prediction.predictors.base import Options
from somebus_sim.jobs.prediction.predictors.networks import training_rows
from somebus_sim.models.forests.forest import PROBABILITIES
from somebus_sim.support.running.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def another_future(log, moment):
    jobs, generator = log.jobs.copy(), np.random.default_rng(1)
    unsent, unstarted, unfinished = (jobs[name] >= moment for name in ("submit", "start", "end"))
    unsent &= jobs["submit"] > moment
    jobs.loc[unsent, ["user", "processors", "time_limit"]] = "other", 3, 77
    jobs.loc[unstarted, "wait"] += generator.integers(1, 9000, unstarted.sum())
    jobs.loc[unstarted, "allocated"] = 1
    jobs.loc[unfinished, "run"] += generator.integers(1, 90_000, unfinished.sum())
    jobs.loc[unfinished, "state"] = "cancelled"
    start = jobs["submit"] + jobs["wait"]
    return replace(log, jobs=jobs.assign(start=start, end=start + jobs["run"]))


@pytest.mark.parametrize("model", PREDICTORS)
def test_the_future_moves_no_earlier_prediction(model):
    log = replace(example_log(600), processors={})
    rows, options = held_out_rows(log), Options(runner=Runner(1), settings={"max_epochs": 3})
    columns = ["job_id", "target", "predicted", "low", "high"]
    first = backtest(Timeline.of(log), rows, [model], options).predictions
    for moment in log.jobs["submit"][[rows[0], rows[-25]]]:
        second = backtest(
            Timeline.of(another_future(log, moment)), rows, [model], options
        ).predictions
        before = first["submit"] <= moment
        assert not first["actual"].equals(second["actual"])
        pd.testing.assert_frame_equal(first.loc[before, columns], second.loc[before, columns])


def test_the_models_beat_the_baselines_and_the_report_opens(somebus, open_page, tmp_path):
    somebus("jobs", "example", "--jobs", 2000)
    assert somebus("jobs", "evaluate", "example.log", "--out", "r", "--workers", 1).status == 0
    metrics = pd.read_csv("r/metrics.csv").set_index(["target", "model"])
    run = metrics["accuracy"]["run"]
    assert run["auto"] > run[["feedforward", "elman"]].min() > run[["request", "last2"]].max()
    assert metrics["accuracy"]["wait", "auto"] > metrics["accuracy"]["wait", "no-wait"]
    assert 0.85 < metrics["coverage"]["run", "auto"] < 0.97
    header = (tmp_path / "r/predictions.csv").read_text().partition("\n")[0]
    assert header == "job_id,model,target,actual,predicted,low,high"
    text = open_page(tmp_path / "r/report.html").text
    assert all(words in text for words in ("synthetic", "Training error", "auto (median)"))


def test_a_log_without_waits_or_requests_predicts_run_time():
    log = example_log(300)
    jobs = log.jobs[log.scored].assign(wait=np.nan, start=np.nan, time_limit=np.nan)
    with pytest.warns(match="no waits"):
        metrics = evaluate_jobs(replace(log, jobs=jobs.reset_index(drop=True)), "auto").metrics
    assert metrics[["model", "target"]].to_numpy().tolist() == [["auto", "run"], ["last2", "run"]]


def test_too_few_jobs_are_refused(somebus):
    somebus("jobs", "example", "--jobs", 30)
    assert somebus("jobs", "evaluate", "example.log", "--out", "r").refused("at least 50")


def test_training_drops_cancelled_jobs_and_each_applications_extremes():
    states = ["cancelled", *["completed"] * 14]
    log = log_of(
        {"submit": range(15), "wait": 0, "run": range(1, 16), "name": "a", "state": states}
    )
    assert np.flatnonzero(~training_rows(Timeline.of(log), "run", 100)).tolist() == [0, 1, 14]


def test_scores_worked_by_hand():
    rows = {"actual": [0, 200], "predicted": [30, 100], "low": 0, "high": 150}
    scores = score_jobs(pd.DataFrame(rows).assign(model="m", target="wait")).iloc[0]
    names = ["accuracy", "mae", "median_percentage_error", "wape", "underestimates", "coverage"]
    assert scores[names].tolist() == [0.75, 65, 25, 0.65, 0.5, 0.5]


def test_points_and_sums_against_theory():
    exponential = stats.expon(scale=1000).ppf(PROBABILITIES)[None]
    middle = slice(10, 90, 10)
    gamma = stats.gamma(2, scale=1000).ppf(PROBABILITIES)
    assert points.sum_of(exponential, exponential)[0, middle] == pytest.approx(
        gamma[middle], rel=0.04
    )
    rest = points.beyond(exponential, np.array([700.0]), np.array([np.inf])) - 700
    assert rest[0, middle] == pytest.approx(exponential[0, middle], rel=0.15)
    three_modes = np.repeat([10.0, 300, 9000], [40, 25, 35])[None]
    assert most_accurate(three_modes, "run", 0) == 10
    assert most_accurate(three_modes, "run", 1) == 300


def test_intervals_that_are_too_narrow_are_widened_to_ninety_percent():
    actual = 1000 * np.random.default_rng(0).lognormal(0, 1.5, 20_000)
    quantiles = np.tile(stats.lognorm(1, scale=1000).ppf(PROBABILITIES), (len(actual), 1))
    asked = np.arange(len(actual))
    low, high = conformal.interval(
        quantiles, conformal.follow(quantiles, actual, asked, asked + 50.0, 0)[0]
    )
    assert np.mean(((low <= actual) & (actual <= high))[10_000:]) == pytest.approx(0.9, abs=0.015)
