"""Accuracy, time and memory of the models for jobs, on six archive logs.

Usage: job_prediction.py [MODELS [LOG...]]   score models with `somebus jobs evaluate`
       job_prediction.py waits [LOG...]      ask whether one forest could predict all waits
"""

import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import SIX_LOGS, archive_log, somebus
from scipy.stats import gmean

from somebus_sim.jobs import read_log
from somebus_sim.jobs.prediction.accuracy import accuracy
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.auto import Auto
from somebus_sim.jobs.prediction.predictors.base import Options
from somebus_sim.jobs.prediction.quantiles import given_longer_than, quantile_at
from somebus_sim.jobs.prediction.waiting.features import queue_features
from somebus_sim.jobs.prediction.waiting.history import History
from somebus_sim.jobs.prediction.waiting.learned import LearnedStarts
from somebus_sim.jobs.prediction.waiting.lookahead import Lookahead
from somebus_sim.jobs.prediction.waiting.queues import Queue
from somebus_sim.support.running.runner import Runner

SCORES = ("accuracy", "mae", "coverage", "median_percentage_error", "mean_percentage_error")

# The comparison of wait models reads the end of each log, and trains on 70% of that.
JOBS = 10_000
TRAINING_JOBS = 7_000
JOBS_BETWEEN_MOMENTS = 10
JOBS_BETWEEN_ARRIVALS = 3  # simulating the queue for every new job would take too long


def evaluate(models, logs):
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        for name in logs:
            arguments = (archive_log(name), "--models", models, "--out", out)
            seconds, gigabytes = somebus("jobs", "evaluate", *arguments)
            print(f"{name}: {seconds:.0f} s, {gigabytes:.2f} GB", flush=True)
            tables.append(pd.read_csv(out / "metrics.csv").assign(log=name))
        if models == "auto":
            time_one_prediction(out / "model")

    metrics = pd.concat(tables)
    for score in SCORES:
        table = metrics.pivot_table(score, ["target", "model"], "log", sort=False)
        table["mean"] = gmean(table, axis=1) if score == "mae" else table.mean(axis=1)
        print(f"\n{score}\n{table.round(3).to_string()}")


def time_one_prediction(model_file):
    log = archive_log("KTH")
    somebus("jobs", "train", log, "--out", model_file)
    job = ("--user", "1", "--processors", 8, "--time-limit", "2h")
    seconds, _ = somebus("jobs", "predict", log, "--model", model_file, *job)
    print(f"One prediction on KTH: {seconds:.1f} s")


def compare_wait_models(logs):
    """Score three forests on the waits of new jobs, and on what is ahead of waiting ones."""
    for name in logs:
        log = read_log(archive_log(name))
        scores = wait_scores(replace(log, jobs=log.jobs.tail(JOBS).reset_index(drop=True)))
        print(f"\n{name}\n{pd.Series(scores).round(3).to_string()}", flush=True)


def wait_scores(log):
    split = log.jobs["submit"][TRAINING_JOBS]
    queue = Queue(log, log.clusters[0])
    waiting = pd.concat(queue.examples(-np.inf, log.last_event, JOBS_BETWEEN_MOMENTS, JOBS))
    started = time.process_time()
    arrivals = arrival_examples(log)
    seconds_a_job = (time.process_time() - started) / len(arrivals)
    examples = pd.concat([waiting.assign(is_new=False), arrivals.assign(is_new=True)])
    examples = examples.sort_values("now", kind="stable")

    is_test = examples["now"] >= split
    test = examples[is_test]
    training = examples[~is_test].copy()
    training.loc[training["now"] + training["ahead"] > split, "ahead"] = np.inf
    medians = {
        "submission forest": by_submission_forest(log, test, split),
        "queue forest": by_queue_forest(training[~training["is_new"]], test, split),
        "queue forest, trained on new jobs too": by_queue_forest(training, test, split),
    }

    scores = {}
    for kind, is_of_kind in (("new", test["is_new"]), ("waiting", ~test["is_new"])):
        is_scored = (is_of_kind & np.isfinite(test["ahead"])).to_numpy()
        for model, median in medians.items():
            accuracies = accuracy(median[is_scored], test["ahead"][is_scored], "wait")
            scores[f"{kind} jobs: {model}"] = accuracies.mean()
    scores["ms to describe a new job to the queue forest"] = 1000 * seconds_a_job
    return scores


def arrival_examples(log):
    """Describe some jobs as the queue forest would see them, just before their submission."""
    history = History(log.jobs)
    lookahead = Lookahead(history, None)
    parts = []
    for row in np.flatnonzero(np.isfinite(history.start))[::JOBS_BETWEEN_ARRIVALS]:
        moment = history.at(history.submit[row] - 0.001)
        first_of_second = np.searchsorted(history.submit, history.submit[row])
        arriving = np.arange(first_of_second, row + 1)
        moment = replace(moment, waiting=np.concatenate([moment.waiting, arriving]))
        features = queue_features(history, lookahead, moment, log.timezone).tail(1)
        parts.append(features.assign(now=moment.now, ahead=history.start[row] - moment.now))
    return pd.concat(parts)


def by_queue_forest(training, test, split):
    model = LearnedStarts.fit(training, split, JOBS_BETWEEN_MOMENTS, seed=0, runner=Runner())
    return quantile_at(model.quantiles(test), 0.5)


def by_submission_forest(log, test, split):
    """Predict from each job's features at its submission, given how long it has waited since."""
    timeline = Timeline.of(log)
    model = Auto()
    model.fit(timeline, split, Options())
    asked = np.ceil(test["now"].to_numpy())
    quantiles = model.distributions(timeline, test.index.to_numpy(), asked)["wait"]
    age = test["age"].clip(lower=0).to_numpy()
    return quantile_at(given_longer_than(quantiles, age, np.full(len(age), np.inf)), 0.5) - age


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    what, *names = sys.argv[1:] or ["auto"]
    if what == "waits":
        compare_wait_models(names or ["KTH", "HPC2N"])
    else:
        evaluate(what, names or SIX_LOGS)
