"""How often the service's 90% ranges hold the starts of real logs, and how well it foresees load.

Usage: ranges.py [simulated | trained] [LOG]...

The demo replays a stretch of each log from its busiest moment, on a clock of our own. With
`trained`, the service runs as usual: it makes its first forecast without a model, and then trains
one. With `simulated` it never does, so the scheduler model gives all the starts.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from measure import DATA

from somebus_sim.jobs import read_log
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.service.learning.model import UNTRAINED, stored_model, with_calibrated_starts
from somebus_sim.jobs.service.learning.retraining import retrain
from somebus_sim.jobs.service.learning.track_record import track_record
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.sites.demo import DemoSource, busiest_moment
from somebus_sim.support.running.runner import core_limit

LOGS = {
    "Lonestar6": "jobs/lonestar6*",
    "Theta": "jobs/theta*",
    "KTH": "swf/KTH*",
    "CTC": "swf/CTC*",
    "SDSC": "swf/SDSC*",
    "HPC2N": "swf/HPC2N*",
}
HISTORY = 3000  # jobs before the stretch
POLLS = 20
JOBS_BETWEEN_POLLS = 40
POLL_DELAY = 15  # seconds after a submission, which is the mean at the default interval


def stretch_of(name):
    """Return the part of a log that is replayed, and the Unix times of the polls."""
    log = read_log(next(DATA.glob(LOGS[name])))
    size = log.size(log.clusters[0])
    jobs = log.jobs
    begin = busiest_moment(jobs)
    first = int(np.searchsorted(jobs["submit"], begin, "right"))
    submits = jobs["submit"].to_numpy()[first + JOBS_BETWEEN_POLLS :: JOBS_BETWEEN_POLLS]
    polls = np.unique([begin, *(submits[: POLLS - 1] + POLL_DELAY)])
    oldest = jobs["submit"].iloc[max(first - HISTORY, 0)]
    is_kept = ~(jobs["end"] < oldest) & (jobs["submit"] <= polls[-1])
    jobs = jobs[is_kept].reset_index(drop=True)
    jobs["job_id"] = (jobs.index + 1).astype(str)
    return replace(log, jobs=jobs, processors={log.clusters[0]: size}), polls


def replay(log, polls, trains, folder):
    """Do at each poll what the worker does, and return its store and its views of the cluster."""
    clock = [polls[0]]
    source = DemoSource(log, log.clock(polls[0]), wall_clock=lambda: clock[0])
    store = Store(folder)
    stored_jobs = StoredJobs(store)
    stored_jobs.poll(source)
    stored_jobs.fetch_history(source)
    forecaster = Forecaster()
    present = Present.of(store)
    model = with_calibrated_starts(UNTRAINED, present)
    forecaster.publish(store, present, model)
    views = {polls[0]: store.get("cluster")}
    if trains:
        retrain(WorkerOptions(folder))
        model = with_calibrated_starts(stored_model(folder), present)
    for moment in polls[1:]:
        clock[0] = moment
        stored_jobs.poll(source)
        forecaster.publish(store, Present.of(store), model)
        views[moment] = store.get("cluster")
    return store, views


def scores(store, log):
    """Set the stored ranges against the starts in the log, which knows the later ones too."""
    query = "SELECT * FROM predictions WHERE state = 'pending' AND start NOT NULL ORDER BY made"
    starts = log.jobs[["job_id"]].assign(actual=log.jobs["start"]).dropna()
    every = pd.read_sql_query(query, store.sql).merge(starts, on="job_id")
    every["early"] = every["actual"] < every["start_low"] - 1
    every["late"] = every["actual"] > every["start_high"] + 1
    every["held"] = ~every["early"] & ~every["late"]
    first = every.drop_duplicates("job_id")
    record = track_record(store, Present.of(store))
    return {
        "jobs": len(first),
        "first held, %": 100 * first["held"].mean(),
        "early, %": 100 * first["early"].mean(),
        "late, %": 100 * first["late"].mean(),
        "all held, %": 100 * every["held"].mean(),
        "median width, h": (first["start_high"] - first["start_low"]).median() / 3600,
        "the view's, %": 100 * record["start"]["coverage"],
        "trust": record["trust"],
    }


def load_errors(views, log):
    """Return the mean errors of the use over the next day, in percent of the machine."""
    jobs = log.jobs
    held = held_processors(jobs)
    last_poll = max(views)  # the stretch has no later jobs
    errors = []
    for moment, view in views.items():
        for hour, predicted in enumerate(view["next_day"][1:], 1):
            time = moment + 3600 * hour
            if time > last_poll:
                break
            actual = held[(jobs["start"] <= time) & (jobs["end"] > time)].sum()
            guesses = {
                "expected use": predicted["processors_expected"],
                "submitted jobs alone": predicted["processors_in_use"],
                "as it is now": view["processors_in_use"],
            }
            errors.append((pd.Series(guesses, dtype=float) - actual).abs() / view["processors"])
    return (100 * pd.DataFrame(errors).mean()).to_dict()


def main():
    warnings.simplefilter("ignore")
    mode, *names = sys.argv[1:] or ["trained"]
    for name in names or LOGS:
        log, polls = stretch_of(name)
        with tempfile.TemporaryDirectory() as folder, core_limit(1):
            store, views = replay(log, polls, mode == "trained", folder)
            row = pd.DataFrame([scores(store, log) | load_errors(views, log)], [name])
        print(row.round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
