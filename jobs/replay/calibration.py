"""Find the settings under which the scheduler model best repeats a log's waits."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.replay import inference
from somebus_sim.jobs.replay.playing import expected_lengths, played_waits
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings, Key
from somebus_sim.jobs.scheduler.traces import latencies, outages
from somebus_sim.jobs.scheduler.translation import obstacles
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner

_JOBS_FITTED = 60_000  # the latest, since a cluster's rules drift
_PERIODS, _COST_OF_DELAY = 30, 0.1
_USABLE = (1, 0.97, 0.94, 0.9, 0.85, 0.8)
_RULES: list[dict[Key, Any]] = [
    {("backfill",): "fcfs"},
    {("backfill",): "greedy"},
    {("backfill",): "none"},
    {("backfill",): "slurm", ("backfill_depth",): 30},
]


def calibrate(log: JobLog, runner: Runner) -> ClusterSettings:
    """Infer the settings of one cluster from its whole log.

    Capacities, limits and weights are read from the log. Replays then decide which of them help,
    which backfill rule fits, and what share of the machine the real scheduler kept in use.
    """
    if not log.has_waits:
        raise InputError("--calibrate needs a log with waits")
    recent = log.jobs.tail(_JOBS_FITTED)
    plain = ClusterSettings({}).with_values(inference.capacities(recent, log.size(log.clusters[0])))
    size, jobs = plain.total("processors"), recent[log.scored[-_JOBS_FITTED:]]
    jobs = jobs[obstacles(jobs, plain)["size"] == ""].reset_index(drop=True)
    plain = plain.with_values(outages(log.jobs) | latencies(recent))
    best = plain.with_values(inference.limits(recent, size) | inference.priorities(recent, size))
    errors: dict[str, float] = {}

    def fittest(candidates: Iterable[ClusterSettings]) -> ClusterSettings:
        tried = {each.to_toml(): each for each in candidates}
        errors.update(
            {text: _error(jobs, each) for text, each in tried.items() if text not in errors}
        )
        return tried[min(tried, key=errors.__getitem__)]

    stages = (
        lambda s: [s.with_values(rule) for rule in _RULES],
        lambda s: [s, s.without("priority").without("qos").without("partitions")],
        lambda s: [s, s.without("limits")],
        lambda s: [s, s.without("outages")],
        lambda s: [s.with_values({("usable",): share}) for share in _USABLE],
    )
    for done, stage in enumerate(stages):
        runner.report("Calibrating", done, len(stages))
        best = fittest(stage(best))
    runner.report("Calibrating", len(stages), len(stages))
    share = _delay_share(jobs, played_waits(jobs, best))
    return best.with_values({("unexplained_delay",): float(f"{share:.3g}")} if share else {})


def _delay_share(jobs: pd.DataFrame, played: np.ndarray) -> float:
    """Return the delay, as a share of each job's length, that makes up the logged mean wait."""
    return max(float((jobs["wait"] - played).mean() / expected_lengths(jobs).mean()), 0.0)


def _error(jobs: pd.DataFrame, settings: ClusterSettings) -> float:
    """Return how far the mean wait is from the logged one, overall and by period, as a log ratio.

    Whatever the settings leave unexplained is first made up by a delay. So they gain only by
    following the log's ups and downs, and not by raising every wait.
    """
    played = played_waits(jobs, settings)
    delays = _delay_share(jobs, played) * expected_lengths(jobs)
    waits = pd.DataFrame({"played": played + delays, "logged": jobs["wait"]})
    floor = 0.05 * waits["logged"].mean() + 1
    overall = np.log(waits.mean() + floor).diff()["logged"]
    periods = np.log(waits.groupby(np.arange(len(jobs)) * _PERIODS // len(jobs)).mean() + floor)
    # Of two equal fits, the one that explains more is better.
    unexplained = _COST_OF_DELAY * delays.mean() / (waits["logged"].mean() + 1)
    return float(abs(overall) + abs(periods["played"] - periods["logged"]).mean() + unexplained)
