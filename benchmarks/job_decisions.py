"""Replays, and the advice on time limits, scaling and memory, on the archive logs.

Usage: job_decisions.py [fixed | learned | limits | scaling | memory]...
"""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from measure import DATA, SIX_LOGS, archive_log, run_parts, somebus

from somebus_sim import InputError
from somebus_sim.jobs import read_log, replay_jobs
from somebus_sim.jobs.advice.laws import Law
from somebus_sim.jobs.advice.limits import advised_limits
from somebus_sim.jobs.advice.memory import advised_memory
from somebus_sim.jobs.advice.scaling import scaling_runs
from somebus_sim.jobs.prediction.evaluation.backtest import held_out_rows
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.similar import SimilarJobs
from somebus_sim.support.running.runner import Runner

warnings.simplefilter("ignore")  # also in the worker processes, which import this file

REPLAY_SCORES = ["mean_bounded_slowdown", "mean_wait", "p99_wait"]
RECENT_LOGS = {
    "Lonestar6": DATA / "jobs/lonestar6-a100.csv.gz",
    "Theta": DATA / "jobs/theta-2022.swf.gz",
}
RISK = 0.05
CALIBRATED_FROM = 0.85  # of the training jobs
FEWEST_RUNS = 9  # three at each of three sizes, so that one size can be hidden


def fixed():
    """Replay each log with the estimates that need no model."""
    tables = {}
    for name in SIX_LOGS:
        found = replay_jobs(archive_log(name), ["request", "exact", "last2"], ["fcfs", "shortest"])
        tables[name] = found.metrics.set_index("policy")
    for score in REPLAY_SCORES:
        print(score)
        print(pd.DataFrame({name: table[score] for name, table in tables.items()}).round(1))
    for name in ("KTH", "RICC"):
        seconds, _ = somebus("jobs", "replay", archive_log(name))
        print(f"{name}: {seconds:.1f} s")


def learned():
    """Replay each log with learned estimates, and KTH with four more seeds."""
    tasks = [(name, 0) for name in reversed(SIX_LOGS)]  # the longest first
    tasks += [("KTH", seed) for seed in range(1, 5)]
    print(pd.DataFrame(Runner().map(replay_with_auto, tasks, "")).round(1))


def replay_with_auto(task):
    name, seed = task
    started = time.perf_counter()
    metrics = replay_jobs(archive_log(name), "auto", "shortest", seed=seed, workers=1).metrics
    scores = metrics.iloc[0][REPLAY_SCORES].to_dict()
    return {"log": name, "seed": seed, **scores, "seconds": time.perf_counter() - started}


def limits():
    """Advise a limit for the last 30% of each log's jobs, and count those that it would kill."""
    scores = {}
    files = {name: archive_log(name) for name in SIX_LOGS} | RECENT_LOGS
    for name, path in files.items():
        log = read_log(path)
        rows = held_out_rows(log)
        advice = advised_limits(Timeline.of(log), int(CALIBRATED_FROM * rows[0]), RISK, seed=0)
        jobs = log.jobs.loc[rows].join(advice).dropna(subset="time_limit")
        within_request = jobs[jobs["run"] <= jobs["time_limit"]]
        is_killed = within_request["run"] > within_request["advised"]
        is_shortened = within_request["advised"] < within_request["time_limit"]
        # A user asks once for all the jobs that they submit within an hour.
        batch = [within_request["user"], within_request["submit"] // 3600]
        scores[name] = {
            "killed": is_killed.mean(),
            "killed, of those shortened": is_killed[is_shortened].mean(),
            "the same, by batch": is_killed.where(is_shortened).groupby(batch).mean().mean(),
            "lengthened": jobs["is_lengthened"].mean(),
            "under the request": 1 - (jobs["advised"] / jobs["time_limit"]).clip(upper=1).mean(),
        }
    table = 100 * pd.DataFrame(scores)
    print(table.assign(mean=table.mean(axis=1)).round(1).to_string())


def scaling():
    """Hide each size of each user's application in turn, and predict its median run time."""
    for name in ("CTC", "LANL"):
        log = read_log(archive_log(name))
        errors = []
        for (user, application), jobs in log.jobs.query("name != ''").groupby(["user", "name"]):
            if len(jobs) < FEWEST_RUNS:
                continue
            try:
                runs = scaling_runs(replace(log, jobs=jobs), application, user)
            except InputError:  # too few runs or sizes
                continue
            if runs["processors"].nunique() > 2:
                errors += errors_at_hidden_sizes(runs)
        by_case = pd.DataFrame(errors).groupby("advised")
        print(name, "median error, %")
        print(by_case.median().assign(cases=by_case.size()).round())


def errors_at_hidden_sizes(runs):
    """Yield the errors of the law, and of two simple assumptions from the nearest size left."""
    medians = runs.groupby("processors")["run"].median()
    for size, actual in medians.items():
        kept = runs[runs["processors"] != size]
        law = Law.fit(kept["processors"].to_numpy(), kept["run"].to_numpy(), seed=0)
        nearest = law.sizes[abs(np.log(law.sizes / size)).argmin()]
        predictions = {
            "law": law.times(np.array([size]))[0, 0],
            "none": medians[nearest],
            "perfect": medians[nearest] * nearest / size,
        }
        errors = {name: 100 * abs(run / actual - 1) for name, run in predictions.items()}
        yield {"advised": not law.doubt, **errors}


def memory():
    """Compare the advice with a simple rule and with the request, on the last 30% of two logs."""
    for name in ("LANL", "HPC2N"):
        jobs = read_log(archive_log(name)).jobs
        rules = {
            "advised": advised_memory(jobs, RISK)["advised"],
            "last five plus 20%": (1.2 * peak_of_last_five(jobs)).fillna(jobs["memory"]),
            "requested": jobs["memory"],
        }
        scored = jobs[int(0.7 * len(jobs)) :].query("memory > 0 and memory_used > 0")
        used_request = (scored["memory"] == scored["memory_used"]).mean()
        print(f"{name}: {len(scored):,} jobs, {used_request:.0%} logged as using their request")
        for rule, all_sizes in rules.items():
            sizes = all_sizes[scored.index]
            run_out = (scored["memory_used"] > sizes).mean()
            saved = 1 - sizes.sum() / scored["memory"].sum()
            print(f"  {rule}: {run_out:.1%} would run out, {saved:.1%} of the memory is saved")


def peak_of_last_five(jobs):
    similar = SimilarJobs(jobs, ended=jobs["end"].where(jobs["memory_used"] > 0))
    runs = similar.latest(("user",), np.arange(len(jobs)), 5, before=jobs["submit"])
    return pd.Series(runs.largest(jobs["memory_used"]), jobs.index)


if __name__ == "__main__":
    run_parts(fixed, learned, limits, scaling, memory)
