"""How well calibrated replays repeat nine logs, their speed, and the start times of waiting jobs.

Usage: cluster_model.py [calibration] [speed] [start_times]
"""

import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATA, SIX_LOGS, archive_log, run_parts, somebus

from somebus_sim.jobs import (
    example_log,
    inspect_log,
    predict_jobs,
    read_log,
    replay_jobs,
    train_job_model,
)

LOGS = {name: archive_log(name) for name in SIX_LOGS} | {
    "Lonestar6": DATA / "jobs/lonestar6-a100.csv.gz",
    "Theta": DATA / "jobs/theta-2022.swf.gz",
    "phillips": DATA / "sacct/xdmod-phillips.log",
}


def log_named(name):
    return read_log(LOGS[name], columns="xdmod" if name == "phillips" else None)


def calibration():
    print("Held-out mean wait over the logged one, the same without the delay, daily correlation")
    for name in LOGS:
        log, started = log_named(name), time.perf_counter()
        found = replay_jobs(log, calibrate=True)
        fit, seconds = found.held_out, time.perf_counter() - started
        bare = replay_jobs(log, config=found.settings.without("unexplained_delay")).waits.tail(
            fit["jobs"]
        )
        print(
            f"{name}: {fit['mean_wait'] / fit['logged_mean_wait']:.2f}, "
            f"{bare.iloc[:, -2].mean() / bare['logged'].mean():.2f}, "
            f"{fit['daily_rank_correlation']}, {seconds:.0f} s"
        )


def speed():
    with tempfile.TemporaryDirectory() as folder:
        table, settings = Path(folder, "million.parquet"), Path(folder, "settings.toml")
        inspect_log(example_log(1_000_000), out=table)
        lines = ['backfill = "slurm"', "backfill_interval = 30", 'limits.user."*".jobs = 20']
        lines += ["priority.age = 1000", "priority.fair_share = 10000", "priority.size = 500"]
        for name, count in (("batch", 32), ("small", 8)):
            lines += [
                f'nodes.{name} = {{count = {count}, processors = 8, partitions = ["{name}"]}}'
            ]
        settings.write_text("\n".join(lines))
        print(
            "A million jobs: {:.0f} s, {:.2f} GB".format(
                *somebus("jobs", "replay", table, "--config", settings)
            )
        )


def start_times():
    """Train on 70% of the last 30,000 jobs, and ask about the queue at 40 later moments."""
    print("Accuracy and coverage of the wait ahead, averaged over up to 20 jobs a user")
    for name in ("KTH", "HPC2N", "Lonestar6", "phillips"):
        log = log_named(name)
        jobs = log.jobs.tail(30_000).reset_index(drop=True)
        log = replace(log, jobs=(jobs := jobs.assign(job_id=jobs.index.astype(str))))
        first = int(0.7 * len(jobs))
        model, scores = train_job_model(log.as_of(jobs["submit"][first])), []
        for now in jobs["submit"][np.linspace(first, len(jobs) - 1, 42, dtype=int)[1:-1]] + 1:
            waits = (jobs["submit"] <= now) & (jobs["start"] > now) & ~(jobs["eligible"] > now)
            if len(asked := jobs[waits].sample(frac=1, random_state=0).groupby("user").head(20)):
                said = predict_jobs(model, log, now=now).set_index("job_id").loc[asked["job_id"]]
                ahead = said[["wait", "wait_low", "wait_high"]].to_numpy().T - (
                    now - asked["submit"].to_numpy()
                )
                actual = asked["start"].to_numpy() - now
                ratio = ahead[0].clip(60) / actual.clip(60)
                is_held = (ahead[1] - 1 <= actual) & (actual <= ahead[2] + 1)
                scores.append([np.nan_to_num(np.minimum(ratio, 1 / ratio)).mean(), is_held.mean()])
        print(name, pd.DataFrame(scores).mean().round(3).tolist())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(calibration, speed, start_times)
