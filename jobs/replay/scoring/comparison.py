"""Set a policy beside the present one, on the same jobs, with intervals for the differences.

The intervals come from a block bootstrap (Künsch, 1989). Whole weeks are resampled rather than
single jobs, since long waits come in spells.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.replay.scoring.outcomes import Outcome

_FEWEST_BLOCKS = 8  # a log with fewer weeks is cut into this many equal parts
_RESAMPLES = 1000
# A job gains or loses if its wait moves by a minute, or by a tenth of the mean wait if less.
_NOTICEABLE_SECONDS = 60
_NOTICEABLE_SHARE = 0.1


@dataclass(frozen=True)
class Resamples:
    """Each job's `block`, and for each block how often each resample contains it."""

    block: np.ndarray
    times_drawn: np.ndarray

    @classmethod
    def of(cls, jobs: pd.DataFrame) -> Self:
        """Cut the jobs into blocks, and draw the resamples."""
        block, _ = pd.factorize((jobs["submit"] - jobs["submit"].min()) // (7 * DAY))
        if block.max() + 1 < _FEWEST_BLOCKS:
            block = np.arange(len(jobs)) * _FEWEST_BLOCKS // len(jobs)
        blocks = block.max() + 1
        generator = np.random.default_rng(0)
        times_drawn = generator.multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES).T
        return cls(block, times_drawn)


def compared(
    before: Outcome, after: Outcome, is_shared: pd.Series, groups: pd.Categorical, draws: Resamples
) -> pd.DataFrame:
    """Return a row for each group, with its means before and after, and the jobs that it loses.

    The means cover the jobs for which `is_shared` holds, and the losses cover all.
    """
    noticeable = min(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * before.wait.mean())
    by_job = pd.DataFrame(
        {
            "jobs": 1,
            "wait_before": before.wait,
            "wait_after": after.wait,
            "slowdown_before": before.slowdown,
            "slowdown_after": after.slowdown,
            "gain": after.wait - before.wait < -noticeable,
            "lose": after.wait - before.wait > noticeable,
        }
    )
    group, names = pd.factorize(groups, sort=True)
    sums = {}  # each a matrix of groups by blocks
    for column in by_job:
        sums[column] = np.zeros((len(names), len(draws.times_drawn)))
        values = np.where(is_shared, by_job[column].to_numpy(float), 0)
        np.add.at(sums[column], (group, draws.block), values)

    table = _differences(sums, draws.times_drawn)
    table.insert(0, "group", names.astype(str))
    for side, outcome in (("before", before), ("after", after)):
        table[f"lost_jobs_{side}"] = np.bincount(group, outcome.is_lost).astype(int)
        table[f"lost_hours_{side}"] = np.bincount(group, outcome.losses.sum(axis=1))
    table["all_jobs"] = np.bincount(group)
    return table


def _differences(sums: dict[str, np.ndarray], times_drawn: np.ndarray) -> pd.DataFrame:
    """Return each group's means, and 90% intervals for their differences."""
    counts = sums["jobs"].sum(axis=1)
    table = pd.DataFrame({"jobs": counts.astype(int)})
    counts[counts == 0] = np.nan
    resampled_counts = sums["jobs"] @ times_drawn
    resampled_counts[resampled_counts == 0] = np.nan
    # Every resample of a single block is the same, which would pass for certainty.
    resampled_counts[np.count_nonzero(sums["jobs"], axis=1) < 2] = np.nan

    for measure in ("wait", "slowdown"):
        old = sums[f"{measure}_before"]
        new = sums[f"{measure}_after"]
        resampled = pd.DataFrame((new - old) @ times_drawn / resampled_counts)
        table[f"{measure}_before"] = old.sum(axis=1) / counts
        table[f"{measure}_after"] = new.sum(axis=1) / counts
        table[f"{measure}_low"] = resampled.quantile(0.05, axis=1)
        table[f"{measure}_high"] = resampled.quantile(0.95, axis=1)
    for fate in ("gain", "lose"):
        table[fate] = sums[fate].sum(axis=1) / counts
    return table
