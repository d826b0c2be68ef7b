"""What earlier releases stored still opens, whole. See stored/README.md."""

import json
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend

from somebus_sim.jobs import read_log

STORED = Path(__file__).parent / "stored"
FIRST, SECOND = RELEASES = ["4fd9720", "2e399d1"]
MODELS = sorted(str(path.relative_to(STORED)) for path in STORED.glob("*/*.model"))
DESIGN = ["--nodes", 16, "--threads", 3, "--t-over-r", 0.45, "--pattern", "uniform"]
JOB = ["--user", "user01", "--processors", 16, "--time-limit", "2h"]


@pytest.fixture
def copy_files(tmp_path):
    """Copy a release's files to the folder in which the commands run."""
    return lambda release: shutil.copytree(STORED / release, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_as_in_its_release(somebus, name):
    model = STORED / name
    expected = json.loads(model.with_name("answers.json").read_text())[model.name]
    if model.name.startswith("jobs"):
        log = model.with_name("jobs.csv")
        (answer,) = somebus("jobs", "predict", log, "--model", model, *JOB, "--json").json["jobs"]
    else:
        answer = somebus("predict", "--model", model, *DESIGN, "--json").json
    assert {key: answer[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("release", RELEASES)
def test_a_study_goes_on_and_its_best_settings_train_a_model(somebus, copy_files, release):
    copy_files(release)
    train = "train runs.csv --tuned tuning --out tuned.model"
    trained = somebus(*train.split(), "--workers", 1, "--json").json
    assert (trained["model"], trained["rows"]) == ("svr-rbf", len(pd.read_csv("runs.csv")))

    tune = "tune runs.csv --model svr-rbf --targets network_latency --storage study.log"
    assert somebus(*tune.split(), "--trials", 4, "--workers", 1).status == 0
    storage = optuna.storages.JournalStorage(JournalFileBackend("study.log"))
    assert [study.n_trials for study in optuna.get_all_study_summaries(storage)] == [4]


def test_a_search_goes_on_and_keeps_its_runs(somebus, copy_files):
    copy_files(SECOND)
    before = pd.read_csv("search/runs.csv")
    search = "optimize --set threads=1:16 --set nodes=16,64 --maximize processor_utilization"
    assert somebus(*search.split(), "--budget", 7, "--workers", 1, "--out", "search").status == 0
    after = pd.read_csv("search/runs.csv")
    assert len(after) == 7
    pd.testing.assert_frame_equal(after.loc[:5, before.columns], before)


@pytest.mark.parametrize(
    "name", [f"{FIRST}/jobs.csv", f"{SECOND}/jobs.csv", f"{SECOND}/jobs.parquet"]
)
def test_a_job_table_keeps_every_job(name):
    written = pd.read_csv((STORED / name).with_suffix(".csv"))
    jobs = read_log(STORED / name).jobs
    assert list(jobs["job_id"]) == list(written["job_id"].astype(str))
    assert list(jobs["user"]) == list(written["user"])
    for column in ("wait", "run", "processors", "time_limit"):
        pd.testing.assert_series_equal(jobs[column], written[column], check_dtype=False)


def test_calibrated_settings_still_replay_their_log(somebus):
    folder = STORED / SECOND
    settings = folder / "settings.toml"
    replay = somebus("jobs", "replay", folder / "jobs.parquet", "--config", settings, "--json").json
    assert replay["machine_size"] == 256 + 64
    assert replay["mean_wait"] == pytest.approx(replay["logged_mean_wait"], rel=0.02)
