"""An evaluation says whether a model beats a named baseline by more than chance."""

import numpy as np
import pandas as pd
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import inspect_log
from somebus_sim.jobs.prediction.accuracy import score_jobs
from somebus_sim.jobs.prediction.evaluation.comparison import mean_interval, with_baselines
from somebus_sim.jobs.prediction.evaluation.findings import summary_of


def compared(**accuracies):
    """Return the metrics of models that predict 100 jobs of 1,000 s with these accuracies."""
    tables = []
    for model, accuracy in accuracies.items():
        predicted = 1000 * np.broadcast_to(accuracy, 100)
        tables.append(pd.DataFrame({"model": model, "predicted": predicted}))
    predictions = pd.concat(tables, ignore_index=True)
    predictions = predictions.assign(target="run", actual=1000, low=np.nan, high=np.nan)
    return with_baselines(score_jobs(predictions), predictions)


def test_each_model_is_set_against_the_best_baseline():
    lucky = np.repeat([0.9, 0.52], 50)  # a point ahead, but only thanks to the first half
    metrics = compared(auto=0.8, elman=lucky, feedforward=0.6, request=0.3, last2=0.7)
    assert metrics["baseline"].dropna().tolist() == ["last2"] * 3
    assert metrics["gain"].dropna().tolist() == pytest.approx([0.1, 0.01, -0.1])
    assert metrics["verdict"].dropna().tolist() == ["better", "unclear", "worse"]


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (
            {"auto": 0.8},
            "auto beats the simple rule last2, with an accuracy of 80.0% against 70.0%",
        ),
        ({"auto": 0.6}, "auto is worse than the simple rule last2"),
        ({"auto": 0.6, "elman": np.repeat([0.9, 0.52], 50)}, "no model clearly beats the simple"),
        ({}, "no model was tested"),
    ],
)
def test_the_finding_follows_the_verdict(models, words):
    assert words in summary_of(compared(**models, last2=0.7))["finding"]


def test_the_interval_holds_the_mean_of_a_series_with_bursts():
    generator = np.random.default_rng(0)
    held = []
    for _ in range(300):
        low, high = mean_interval(np.repeat(generator.normal(size=40), 25), risk=0.1)
        held.append(low <= 0 <= high)
    assert np.mean(held) == pytest.approx(0.9, abs=0.04)


def test_a_tie_on_few_jobs_is_called_a_tie(somebus, open_page, tmp_path):
    # Every job runs for ten minutes, so the last two runs tell all.
    columns = {"submit": 1e9 + 1000 * np.arange(80), "wait": 0, "run": 600, "time_limit": 3600}
    inspect_log(log_of(columns | {"user": "ann"}), out="site.csv")
    run = somebus("jobs", "evaluate", "site.csv", "--models", "auto", "--out", "e", "--json")
    page = open_page(tmp_path / "e/report.html")
    assert page.texts("finding") == [run.json["summary"]["finding"]]
    assert "auto beats" not in page.texts("finding")[0]
    assert "the simple rule last2" in page.texts("finding")[0]
    assert "only 24 jobs are tested" in page.texts("warning")[0]
    assert page.texts("best") == []
    assert all(f"{term}:" in page.text for term in ("last2", "WAPE", "accuracy"))
