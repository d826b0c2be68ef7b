"""What a log shows of its scheduler: how much ran when, its outages and its dependencies."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.scheduler.problem import NONE
from somebus_sim.jobs.scheduler.settings.cluster import Key

_SHORTEST_OUTAGE = 1800  # seconds
_LONGEST_LATENCY = 120
_RELEASE_LAG = 2  # seconds between a job's end and the moment that its dependent is eligible


def held_processors(jobs: pd.DataFrame) -> np.ndarray:
    """Return the processors that each job was given, or else asked for."""
    return np.ceil(jobs["allocated"].fillna(jobs["processors"]).fillna(1)).to_numpy()


def eligible_times(jobs: pd.DataFrame) -> np.ndarray:
    """Return when each job was first free to start: at submission, unless the log says later."""
    return np.fmax(jobs["submit"].to_numpy(), jobs["eligible"].to_numpy())


def in_use(
    jobs: pd.DataFrame, amounts: np.ndarray, groups: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return for each job the sum of `amounts` that its group had running at its entry of `times`.

    A job counts from its start, and no longer at its end. The result is NaN where the time is.
    """
    start, end = jobs["start"].to_numpy(), jobs["end"].fillna(np.inf).to_numpy()
    amounts = np.where(np.isnan(start), 0, amounts)
    moments, steps = (
        np.concatenate([start, end, times]),
        np.concatenate([amounts, -amounts, 0 * amounts]),
    )
    order = np.lexsort((moments, np.tile(groups, 3)))  # stable, so each question follows the events
    levels = np.empty(len(order))
    levels[order] = steps[order].cumsum()
    return np.where(np.isnan(times), np.nan, levels[2 * len(jobs) :])


def outages(jobs: pd.DataFrame) -> dict[Key, float]:
    """Return as settings the periods in which nothing ran for half an hour, though jobs waited.

    An outage begins with the last start before it, since the machine was being drained from then.
    """
    started = jobs[jobs["wait"].notna()].sort_values("start")
    start, busy_until = (
        started["start"].to_numpy(),
        started["end"].fillna(np.inf).cummax().to_numpy(),
    )
    eligible = eligible_times(started)
    # A single job may have been held, so it takes several waiting ones to show an outage.
    waiting = np.searchsorted(np.sort(eligible), start[1:] - _SHORTEST_OUTAGE) - np.arange(
        1, len(start)
    )
    found = np.flatnonzero((start[1:] - busy_until[:-1] >= _SHORTEST_OUTAGE) & (waiting >= 3))
    return {
        ("outages", str(number), field): float(moment)
        for number, place in enumerate(found, 1)
        for field, moment in (("from", start[place] + 1), ("until", start[place + 1]))
    }


def latencies(jobs: pd.DataFrame) -> dict[Key, float]:
    """Return as settings the seconds that the scheduler takes to act on a submission and an end."""
    started = jobs[jobs["wait"].notna()]
    start, ends = started["start"].to_numpy(), np.append(-np.inf, np.sort(started["end"].dropna()))
    queued = start - eligible_times(started)
    since_end = start - ends[np.searchsorted(ends, start, "right") - 1]
    samples = {
        "start_delay": queued[queued < since_end],
        "turnaround": since_end[queued > since_end],
    }
    found: dict[Key, float] = {}
    for name, seconds in samples.items():
        # The quicker half shows the latency. The rest also waited for a round of backfilling.
        if len(seconds) >= 10 and (usual := np.median(seconds)) <= _LONGEST_LATENCY:
            found[(name,)] = round(float(seconds[seconds <= usual + 1].clip(0).mean()), 2)
    return found


def parents(jobs: pd.DataFrame) -> np.ndarray:
    """Return the row of the job whose end made each job eligible, or `NONE`.

    Accounting records no dependency or throttle. But a job that became eligible just as an earlier
    job of its user ended was most likely waiting for that one.
    """
    rows = jobs[["user", "end", "eligible", "submit", "start"]].assign(row=np.arange(len(jobs)))
    late = rows[rows["eligible"] > rows["submit"] + _RELEASE_LAG].sort_values("eligible")
    ends = rows[["user", "end", "row", "start"]].dropna().sort_values("end")
    pairs = pd.merge_asof(
        late[["user", "eligible", "row"]],
        ends,
        left_on="eligible",
        right_on="end",
        by="user",
        tolerance=float(_RELEASE_LAG),
        suffixes=("", "_parent"),
    )
    pairs = pairs[pairs["row_parent"] < pairs["row"]]  # which also rules out a cycle
    found = np.full(len(jobs), NONE)
    found[pairs["row"]] = pairs["row_parent"]
    return found


def decayed_usage(
    start: np.ndarray,
    end: np.ndarray,
    processors: np.ndarray,
    owner: np.ndarray,
    now: float,
    half_life: float,
) -> np.ndarray:
    """Return each owner's processor-seconds up to `now`, of which half fade in each half-life."""
    rows, rate = np.flatnonzero((start < now) & (end > now - 8 * half_life)), np.log(2) / half_life
    kept = np.exp(rate * (np.minimum(end[rows], now) - now)) - np.exp(rate * (start[rows] - now))
    return np.bincount(owner[rows], processors[rows] * kept / rate, owner.max() + 1)
