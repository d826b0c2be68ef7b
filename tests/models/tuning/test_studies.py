import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from helpers.browser import Report
from helpers.tables import cache_table
from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import compare, load_surrogate, tune
from somebus_sim.jobs import load_job_model
from somebus_sim.models import ModelSpec
from somebus_sim.models.tuning.storage import without_password
from somebus_sim.support.reports.cells import brief_text

RIDGE = ModelSpec(
    Ridge(), {"alpha": FloatDistribution(1e-4, 1e4, log=True)}, {"alpha": (-1, 0.01, 100)}
)
GAIN = {"inputs": ["size", "load"], "targets": "gain", "workers": 1}


def test_train_takes_what_tune_found(somebus, tmp_path):
    cache_table().to_csv("t.csv", index=False)
    options = ("--model", "svr-rbf", "--targets", "delay,gain", "--trials", 12, "--workers", 1)
    assert somebus("tune", "t.csv", *options, "--out", "s").status == 0
    trials = pd.read_csv("s/trials.csv").query("target == 'delay'")
    assert len(trials) == 12 and set(trials["state"]) == {"complete", "pruned"}
    assert len(Report(tmp_path / "s/report.html").pictures) == 2
    storage = JournalStorage(JournalFileBackend("s/study.log"))
    study = optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage)
    assert somebus("train", "t.csv", "--tuned", "s", "--out", "m", "--workers", 1).status == 0
    assert load_surrogate("m").settings["chosen"]["delay"] == study.best_params
    assert somebus("train", "t.csv", "--tuned", "s", "--model", "mlr", "--out", "m").refused(
        "svr-rbf"
    )
    assert somebus("train", "t.csv", "--tuned", "t.csv", "--out", "m").refused("--out folder")


@pytest.mark.parametrize("storage", ["study.log", "study.db"])
def test_a_larger_budget_goes_on_but_other_data_starts_afresh(tmp_path, storage):
    options = {**GAIN, "storage": tmp_path / storage}
    first = tune(cache_table(), RIDGE, trials=3, **options).trials
    with pytest.warns(SomebusWarning, match="3 trials done"):
        more = tune(cache_table(), RIDGE, trials=7, **options).trials
    pd.testing.assert_frame_equal(more.head(3), first)
    assert more["alpha"].nunique() == 7
    assert len(tune(cache_table(seed=1), RIDGE, trials=2, **options).trials) == 2


def test_a_failed_trial_is_reported_and_the_grid_goes_on():
    with pytest.warns(SomebusWarning, match="1 trial for gain failed.*alpha"):
        tuning = tune(cache_table(), RIDGE, search="grid", **GAIN)
    assert list(tuning.trials["state"]) == ["fail", "complete", "complete"]
    assert tuning.best == {"gain": {"alpha": 0.01}}


def test_a_budget_of_time():
    assert len(tune(cache_table(), RIDGE, timeout=0.001, **GAIN).trials) == 1


def test_a_file_that_is_no_journal_stays_whole(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not an Optuna journal"):
        tune(cache_table(), RIDGE, storage=tmp_path / "notes", **GAIN)
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("model", ["feedforward", "elman"])
def test_the_job_networks_are_tuned_on_a_log(somebus, model):
    somebus("jobs", "example", "--jobs", 200)
    options = ("example.log", "--workers", 1)
    assert somebus("jobs", "tune", *options, "--model", model, "--trials", 1).status == 0
    assert 0 < pd.read_csv("tuning/trials.csv")["error"][0] < 0.8
    assert somebus("jobs", "train", *options, "--tuned", "tuning", "--out", "m").status == 0
    assert (load_job_model("m").name, load_job_model("m").settings["hidden_units"]) == (model, 24)


@pytest.mark.parametrize("search", ["grid", "tpe"])
def test_a_grid_may_hold_objects_and_numpy_numbers(tmp_path, search):
    grid = {"alpha": np.arange(1, 3), "kernel": [DotProduct(), WhiteKernel()]}
    spec = ModelSpec(KernelRidge(), grid=grid)
    tuning = tune(cache_table(), spec, search=search, trials=8, out=tmp_path / "t", **GAIN)
    assert tuning.best["gain"]["kernel"] == DotProduct()
    found = compare(cache_table(), models=[spec], folds=2, out=tmp_path / "c", **GAIN)
    assert found.metrics["r"][0] > 0.9


def test_a_password_stays_hidden_in_an_odd_url():
    assert without_password("postgresql://me@lab:s3cret@db/x") == "postgresql://me@lab:***@db/x"
    with pytest.raises(InputError, match="USER@HOST") as caught:
        tune(cache_table(), RIDGE, storage="postgresql:/me:s3cret@db/x", **GAIN)
    assert "s3cret" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:.*trials done")
def test_a_study_of_another_release_goes_on_only_if_its_results_still_hold(tmp_path):
    options = {**GAIN, "trials": 3}
    first = tune(cache_table(), RIDGE, storage=tmp_path / "first.log", **options).trials
    source = JournalStorage(JournalFileBackend(str(tmp_path / "first.log")))
    (name,) = optuna.get_all_study_names(source)
    older = f"{name.rpartition(' ')[0]} 0123abcd"
    for file, table, studies in [
        ("same.log", cache_table(), 1),
        ("other.log", cache_table(seed=9), 2),
    ]:
        storage = JournalStorage(JournalFileBackend(str(tmp_path / file)))
        copy = optuna.create_study(study_name=older, storage=storage)
        copy.add_trials(optuna.load_study(study_name=name, storage=source).trials)
        more = tune(table, RIDGE, storage=tmp_path / file, **options | {"trials": 4}).trials
        assert len(optuna.get_all_study_names(storage)) == studies
        assert (more["error"][0] == first["error"][0]) == (studies == 1)


def test_the_finding_names_the_best_settings(tmp_path):
    found = tune(cache_table(), "svr-rbf", trials=2, folds=2, out=tmp_path, **GAIN)
    (finding,) = Report(tmp_path / "report.html").texts("finding")
    best = found.trials.loc[found.trials["error"].idxmin()]
    assert f"gamma {brief_text(best['gamma'])}" in finding
