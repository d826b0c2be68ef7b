"""The service's retraining and its track record."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.store import HOUR, NOW, job, polled
from somebus_sim.jobs import example_log
from somebus_sim.jobs.service.learning import retraining
from somebus_sim.jobs.service.learning.model import (
    MODEL_FILE,
    UNTRAINED,
    stored_model,
    with_private_names,
)
from somebus_sim.jobs.service.learning.track_record import track_record
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.predictions import add_predictions
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.store.schema import PREDICTION
from somebus_sim.jobs.sites.demo import DemoSource

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_two_users_never_share_a_job_name():
    jobs = example_log(10).jobs.assign(name="fit", user=[f"user{n % 2}" for n in range(10)])
    assert with_private_names(jobs)["name"].nunique() == 2


def prediction(predicted_job, seconds_before, error, slurm_error=np.nan):
    start = predicted_job["start"]
    return {
        "job_id": predicted_job["job_id"],
        "submit": predicted_job["submit"],
        "made": start - seconds_before,
        "state": "pending",
        "start": start + error,
        "start_low": start + error - 20,
        "start_high": start + 900,
        "run": 230,
        "run_low": 100,
        "run_high": 300,
        "slurm_start": start + slurm_error,
    }


def test_scores_by_hand_and_drift(store):
    jobs = [job(n, "ann", 1, 600, start=1000 * (n - 400), run=200) for n in range(300)]
    first = [prediction(each, 90, error=10) for each in jobs[:200]]
    first += [prediction(each, 90, error=700) for each in jobs[200:]]
    second = [prediction(each, 50, error=5, slurm_error=400) for each in jobs]
    add_predictions(store, pd.DataFrame(first + second, columns=PREDICTION))

    early = track_record(store, polled(store, jobs[:200]))
    errors = {"median_width": 910, "mean_error": 10, "median_error": 10}
    assert early["start"] == {"jobs": 200, "ranges": 200, "coverage": 1, **errors}
    beside_slurm = early["start_beside_slurm"]
    assert (beside_slurm["mean_error"], beside_slurm["rival_mean_error"]) == (5, 400)
    assert (early["run"]["mean_error"], early["run"]["rival_mean_error"]) == (30, 400)
    late = track_record(store, polled(store, jobs))
    assert not early["drift"] and late["drift"] and "start times" in late["concerns"][0]


def test_a_new_model_is_kept_only_if_it_is_no_worse(store, tmp_path, monkeypatch):
    options = WorkerOptions(str(tmp_path))
    source = DemoSource(example_log(700))
    StoredJobs(store).poll(source)
    StoredJobs(store).fetch_history(source)
    assert retraining.is_due(Present.of(store), None)
    retraining.retrain(options)
    first = store.get("training")
    model = stored_model(str(tmp_path))
    assert first["kept"] and model.name == "auto" and 0 < first["new_accuracy"] < 1
    assert model.jobs < 0.9 * first["jobs"]  # it has not seen the jobs that it was tried on
    assert not retraining.is_due(Present.of(store), first)

    saved = (tmp_path / MODEL_FILE).read_bytes()
    train = retraining.train_job_model

    def train_badly(log, **more):
        jobs = log.jobs.assign(run=np.where(log.scored, 1.0, np.nan))
        return replace(train(replace(log, jobs=jobs), **more), _starts=None)

    monkeypatch.setattr(retraining, "train_job_model", train_badly)
    retraining.retrain(options)
    assert not store.get("training")["kept"] and (tmp_path / MODEL_FILE).read_bytes() == saved


class Constant:
    """Stands in for a model's predictor, and gives every job the same run time."""

    def __init__(self, seconds):
        self.seconds = seconds

    def distributions(self, timeline, rows, asked):
        return {"run": np.full((len(rows), 100), self.seconds)}


@pytest.mark.parametrize(("new_run", "is_kept", "accuracy"), [(100, True, 0.25), (400, False, 1)])
def test_the_reported_accuracy_is_not_that_of_the_jobs_which_chose_the_model(
    store, tmp_path, monkeypatch, new_run, is_kept, accuracy
):
    # Of 200 jobs, 20 choose the model. The last 10 test it, and they alone run for 400 s.
    runs = [100] * 190 + [400] * 10
    jobs = [job(n, "ann", 1, HOUR, start=1000 * (n - 201), run=run) for n, run in enumerate(runs)]
    polled(store, [each | {"submit": each["start"], "eligible": each["start"]} for each in jobs])
    old = replace(UNTRAINED, _predictor=Constant(200.0))
    new = replace(UNTRAINED, _predictor=Constant(float(new_run)))
    monkeypatch.setattr(retraining, "stored_model", lambda state: old)
    monkeypatch.setattr(retraining, "train_job_model", lambda log, **more: new)
    monkeypatch.setattr(type(new), "save", lambda model, path: path.touch())
    retraining.retrain(WorkerOptions(str(tmp_path)))
    reported = {"old_accuracy": 0.5, "new_accuracy": accuracy}
    assert store.get("training") == {"at": NOW, "jobs": 200, "kept": is_kept, **reported}
    assert (tmp_path / MODEL_FILE).exists() == is_kept


def verdict_on(store, held, early=0, waiting=0, user=None):
    """Score ranges that have ended, for jobs that started in them, before them, or not yet."""
    jobs = []
    predictions = []
    for number in range(held + early + waiting):
        name = user or f"user{number}"
        started = job(number, name, 1, 600, start=-5000, run=200)
        predictions.append(prediction(started, 90, 700 if held <= number < held + early else 10))
        still_waiting = job(number, name, 1, 600, submit=started["submit"])
        jobs.append(started if number < held + early else still_waiting)
    add_predictions(store, pd.DataFrame(predictions, columns=PREDICTION))
    return track_record(store, polled(store, jobs))


@pytest.mark.parametrize(
    ("jobs", "trust", "words"),
    [
        ({"held": 0}, "unknown", "none has yet"),
        ({"held": 4, "early": 1}, "unknown", "4 of 5 jobs started within the 90% range (80%)"),
        ({"held": 45, "early": 5}, "yes", "You can trust"),
        ({"held": 50, "user": "ann"}, "unknown", "submitted together"),
        ({"held": 30, "early": 4, "waiting": 16}, "no", "4 started earlier, and 16 waited longer"),
    ],
)
def test_the_verdict_on_the_ranges(store, jobs, trust, words):
    record = verdict_on(store, **jobs)
    assert record["trust"] == trust and words in record["verdict"]


def test_an_early_start_counts_no_sooner_than_a_late_one_could(store):
    early = job(1, "ann", 1, 600, start=-100)
    add_predictions(store, pd.DataFrame([prediction(early, 90, error=700)], columns=PREDICTION))
    assert track_record(store, polled(store, [early]))["start"]["ranges"] == 0
    later = track_record(store, polled(store, [early], seconds=900))["start"]
    assert (later["ranges"], later["coverage"]) == (1, 0)
