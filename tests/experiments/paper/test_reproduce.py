import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVR

from helpers.browser import Report
from helpers.real_data import real_data
from somebus_sim import MEASURES, design_grid
from somebus_sim.experiments import compare, reproduce, score, write_report
from somebus_sim.experiments.evaluation.cross_validation import specs_by_target
from somebus_sim.experiments.paper import reproduction
from somebus_sim.experiments.paper.curves import Refits, learning_curves
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.models import model_spec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.running.runner import Runner


def test_the_report_and_its_tables(small_sweep, somebus, tmp_path):
    small_sweep.to_csv(tmp_path / "<img src=x>.csv", index=False)
    run = somebus(
        "reproduce", "--data", "<img src=x>.csv", "--quick", "--trials", 2, "--workers", 1
    )
    assert run.status == 0
    out = tmp_path / "results"
    predictions, metrics = pd.read_csv(out / "predictions.csv"), pd.read_csv(out / "metrics.csv")
    assert ",".join(predictions) == "row,fold,model,target,actual,predicted,low,high"
    assert len(predictions) == len(small_sweep) * 5 * 5
    pd.testing.assert_frame_equal(score(predictions), metrics)
    latency = predictions.query("model == 'mlr' and target == 'network_latency'")
    assert latency["actual"].tolist() == pytest.approx(small_sweep["network_latency"].tolist())
    rmse = metrics.pivot_table("rmse", "target", "model")
    assert (rmse["mfann"] < rmse["mlr"]).all()
    assert json.loads((out / "run.json").read_text()).items() >= {"seed": 0, "trials": 2}.items()

    page = Report(out / "report.html")
    assert page.tags.count("h2") == 11
    assert len(page.pictures) >= 4
    assert "runs from <img src=x>.csv" in page.text
    assert "Paper's RMSE" not in page.text
    latency_winner = rmse.loc["network_latency"].idxmin()
    assert f"For the network latency, that of {latency_winner} is" in page.texts("finding")[0]
    assert page.texts("finding")[0].startswith("Do not quote this quick run.")
    best = page.texts("best", offset=1)
    assert best == [rmse.loc[measure].idxmin() for measure in MEASURES]


@pytest.mark.filterwarnings("ignore:.*repaired")
def test_the_papers_figures_stand_beside_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(reproduction, "_QUICK_EPOCHS", 5)  # nothing here depends on the networks
    data = real_data("opnet/optical_interconnection_network.csv")
    study = reproduce(data, quick=True, trials=1, workers=1)
    write_report(study, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in (">278.0<", "Repaired 10 rows", "1,191"))
    assert {367, 636} <= set(study.runs.index[study.outliers["row"]])


def test_published_settings_reach_the_svr():
    svr = reproduction.published_specs("svr-rbf")["network_latency"].estimator[-1]
    assert (svr.tol, svr.epsilon, svr.gamma, svr.C) == (0.01, 0.8, 0.8, 5000)
    coded = published_runs.coded(pd.DataFrame(design_grid()))
    assert coded[["pattern", "mode"]].mean().tolist() == [2.5, 1.5]


def test_the_size_curve_passes_through_the_main_result_and_gains_from_more_rows(small_sweep):
    rows, more = small_sweep.iloc[::3], small_sweep.drop(small_sweep.index[::3])
    inputs, target = list(published_runs.INPUTS), "network_latency"
    result = compare(
        rows,
        inputs=inputs,
        targets=[target],
        models={"svr-rbf": model_spec("svr-rbf")},
        prior="none",
        trials=2,
        folds=3,
        workers=1,
    )
    refits = Refits(result, rows[inputs], rows, specs_by_target(["svr-rbf"], [target]), seed=0)
    sizes = [len(rows) // 4, len(rows), 3 * len(rows)]
    errors = learning_curves(refits, ["svr-rbf"], target, sizes, more, Runner(1))["rmse"]
    assert errors[1] == pytest.approx(result.metrics["rmse"][0])
    assert errors[0] > errors[1] > errors[2]
    refitted, _ = refits.task("svr-rbf", target, fold=1).run()
    held_out = result.predictions.query("fold == 1")["predicted"]
    np.testing.assert_allclose(refitted["predicted"].clip(0), held_out.clip(0))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--data", "absent.csv"], ["absent.csv", "No such file"]),
        (["--data", "."], ["Is a directory"]),
        (["--data", "other.csv"], ["lacks nodes (or Node Number)", "'a', 'b'"]),
        (["--data", "few.csv"], ["at least 40 different designs"]),
        (["--search", "random"], ["choose from optuna, grid, published"]),
        (["--search", "grid", "--trials", 5], ["--trials"]),
        (["--quick", "--full"], ["not both"]),
        (["--out", "other.csv"], ["a folder is needed"]),
        (["--workers", 0], ["workers must be"]),
    ],
)
def test_bad_input_is_refused_at_once(somebus, tmp_path, small_sweep, arguments, words):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    small_sweep.head(5).to_csv(tmp_path / "few.csv")
    assert somebus("reproduce", *arguments).refused(*words)
    assert not (tmp_path / "results").exists()


@pytest.mark.filterwarnings("ignore")
def test_the_published_search_and_the_full_curve(monkeypatch):
    # The study's own grid and spans take minutes, so it gets 64 small designs and short runs.
    def small_grid(t_over_r=(0.2, 1.0)):
        return design_grid(nodes=(4, 16), threads=(2, 4), t_over_r=t_over_r[:2])

    monkeypatch.setattr(reproduction, "design_grid", small_grid)
    monkeypatch.setattr(reproduction, "Plan", partial(Plan, cycles=3000, replications=1))
    monkeypatch.setattr(reproduction, "assign_folds", lambda x, _, seed: assign_folds(x, 2, seed))
    monkeypatch.setattr(
        reproduction, "model_spec", lambda name: model_spec(name).with_settings(max_epochs=5)
    )
    study = reproduce(search="published", full=True, workers=1)
    assert sorted(set(study.sizes["size"])) == [16, 32, 64, 128]
    curves = study.convergence.query("target == 'network_latency'").groupby("model")
    assert curves["iteration"].max()[["mfann", "mfann-sgd", "mlr"]].tolist() == [5, 5, 1]
    assert curves.get_group("mfann")["rmse"].is_monotonic_decreasing

    ours = study.predictions.query("model == 'svr-rbf' and target == 'network_latency'")
    x, y = (
        published_runs.coded(study.runs)[list(published_runs.INPUTS)],
        study.runs["network_latency"],
    )
    held_out = (ours["fold"] == ours["fold"].iloc[0]).to_numpy()
    by_hand = make_pipeline(MinMaxScaler(), SVR(C=5000, gamma=0.8, epsilon=0.8, tol=0.01))
    expected = by_hand.fit(x[~held_out], y[~held_out]).predict(x[held_out])
    np.testing.assert_allclose(ours["predicted"][held_out], expected, rtol=1e-3)
