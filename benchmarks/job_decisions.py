"""Replays, advised limits and scaling advice on the archive logs.

Usage: job_decisions.py [fixed | learned | limits | scaling | memory]...
"""

import contextlib
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from measure import SIX_LOGS, archive_log, run_parts, somebus

from somebus_sim import InputError
from somebus_sim.jobs import read_log, replay_jobs
from somebus_sim.jobs.advice.laws import Law
from somebus_sim.jobs.advice.limits import advised_limits
from somebus_sim.jobs.advice.memory import advised_memory
from somebus_sim.jobs.advice.scaling import scaling_runs
from somebus_sim.jobs.prediction.evaluation.backtest import held_out_rows
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.support.running.runner import Runner

warnings.simplefilter("ignore")


def fixed():
    tables = {}
    for name in SIX_LOGS:
        found = replay_jobs(archive_log(name), ["request", "exact", "last2"], ["fcfs", "shortest"])
        tables[name] = found.metrics.set_index("policy")
    for score in ("mean_bounded_slowdown", "mean_wait", "p99_wait"):
        print(
            score,
            pd.DataFrame({name: each[score] for name, each in tables.items()}).round(1),
            sep="\n",
        )
    for name in ("KTH", "RICC"):
        print(f"{name}: {somebus('jobs', 'replay', archive_log(name))[0]:.1f} s")


def _learned(task):
    name, seed = task
    started = time.perf_counter()
    row = replay_jobs(archive_log(name), "auto", "shortest", seed=seed, workers=1).metrics.iloc[0]
    scores = row[["mean_bounded_slowdown", "mean_wait", "p99_wait"]].to_dict()
    return {"log": name, "seed": seed, **scores, "seconds": time.perf_counter() - started}


def learned():
    tasks = [(name, 0) for name in SIX_LOGS[::-1]] + [("KTH", seed) for seed in range(1, 5)]
    print(pd.DataFrame(Runner().map(_learned, tasks, "")).round(1))


def limits():
    scores = {}
    for name in SIX_LOGS:
        log = read_log(archive_log(name))
        rows = held_out_rows(log)
        advice = advised_limits(Timeline.of(log), int(0.85 * rows[0]), 0.05, 0)
        jobs = (
            log.jobs.loc[rows]
            .join(advice[["advised", "is_lengthened"]])
            .dropna(subset="time_limit")
        )
        spared = jobs.query("run <= time_limit").assign(killed=lambda j: j["run"] > j["advised"])
        scores[name] = {
            "killed": spared["killed"].mean(),
            "killed, of those shortened": spared.query("advised < time_limit")["killed"].mean(),
            "lengthened": jobs["is_lengthened"].mean(),
            "under the request": 1 - (jobs["advised"] / jobs["time_limit"]).mean(),
        }
    table = 100 * pd.DataFrame(scores)
    print(table.assign(mean=table.mean(axis=1)).round(1))


def _left_out(runs):
    """The nearest size that is kept is the base of both simple assumptions."""
    medians = runs.groupby("processors")["run"].median()
    for size, actual in medians.items() if len(medians) > 2 else ():
        kept = runs[runs["processors"] != size]
        law = Law.fit(kept["processors"].to_numpy(), kept["run"].to_numpy(), 0)
        base = law.sizes[abs(np.log(law.sizes / size)).argmin()]
        guesses = {"law": law.times(np.array([size]))[0, 0], "none": medians[base]}
        guesses["perfect"] = medians[base] * base / size
        yield {"advised": not law.doubt} | {
            k: 100 * abs(v / actual - 1) for k, v in guesses.items()
        }


def scaling():
    for name in ("CTC", "LANL"):
        log, errors = read_log(archive_log(name)), []
        for (user, application), jobs in log.jobs.query("name != ''").groupby(["user", "name"]):
            if len(jobs) >= 9:
                with contextlib.suppress(InputError):
                    errors += _left_out(scaling_runs(replace(log, jobs=jobs), application, user))
        by_case = pd.DataFrame(errors).groupby("advised")
        print(
            name, "median error, %", by_case.median().assign(cases=by_case.size()).round(), sep="\n"
        )


def memory():
    for name in ("LANL", "HPC2N"):
        log = read_log(archive_log(name))
        jobs, ended = log.jobs, log.jobs[log.jobs["memory_used"] > 0].sort_values("end")
        peaks = ended.groupby("user")["memory_used"].rolling(5, 1).max().droplevel(0)
        last_five = pd.merge_asof(
            jobs[["submit", "user"]],
            ended[["end", "user"]].assign(peak=peaks),
            left_on="submit",
            right_on="end",
            by="user",
            allow_exact_matches=False,
        )["peak"]
        rules = {
            "advised": advised_memory(jobs, 0.05)["advised"],
            "last five plus 20%": (1.2 * last_five).fillna(jobs["memory"]),
            "requested": jobs["memory"],
        }
        scored = jobs[int(0.7 * len(jobs)) :].query("memory > 0 and memory_used > 0")
        print(
            f"{name}: {len(scored):,} jobs, "
            f"{(scored['memory'] == scored['memory_used']).mean():.0%} logged as using "
            f"their request"
        )
        for rule, sizes in rules.items():
            sizes = sizes[scored.index]
            out, saved = (
                (scored["memory_used"] > sizes).mean(),
                1 - sizes.sum() / scored["memory"].sum(),
            )
            print(
                f"  {rule}: {out:.1%} would run out, {saved:.1%} of the requested memory is saved"
            )


if __name__ == "__main__":
    run_parts(fixed, learned, limits, scaling, memory)
