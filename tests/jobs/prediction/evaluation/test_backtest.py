"""Evaluating models on the later jobs of a log."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from somebus_sim.jobs import evaluate_jobs, example_log
from somebus_sim.jobs.prediction.evaluation.backtest import backtest, held_out_rows
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import PREDICTORS
from somebus_sim.jobs.prediction.predictors.base import Options
from somebus_sim.support.running.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def another_future(log, moment):
    jobs = log.jobs.copy()
    generator = np.random.default_rng(1)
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
    rows = held_out_rows(log)
    options = Options(runner=Runner(1), settings={"max_epochs": 3})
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
