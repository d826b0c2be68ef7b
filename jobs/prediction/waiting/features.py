"""Describe each waiting job at a moment: its age, its rank, what is ahead of it and what runs."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.prediction.waiting.history import History, Moment
from somebus_sim.jobs.prediction.waiting.lookahead import FORECASTS, Lookahead, ranks_within

_DESCRIBED = ("machine", "place", "size", "user", "batch")
_PACES = {"hour": 3600.0, "shift": 8 * 3600.0, "days": 3.0 * DAY}


def queue_features(
    history: History,
    lookahead: Lookahead,
    moment: Moment,
    timezone: str,
    priorities: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return a row for each waiting job. Times are in seconds, and what is unknown is NaN."""
    rows, now = moment.waiting, moment.now
    forecasts, runs = lookahead.forecasts(moment, priorities)
    clock = pd.Timestamp(now, unit="s", tz="UTC").tz_convert(timezone)
    hour, size = clock.hour + clock.minute / 60, max(history.peaks(moment, "machine")[0, 0], 1)
    free = size - history.held[moment.running].sum()
    found = {
        "age": now - history.joined[rows],
        "time_limit": history.limit[rows],
        "run": runs[len(moment.running) :],
        "share": history.asked[rows] / size,
        "spare": free / history.asked[rows],
        "hour": hour,
        "week_hour": 24 * clock.day_of_week + hour,
        "until_evening": (18 - hour) % 24 * 3600,
        **dict(zip(FORECASTS, forecasts.T, strict=True)),
    }
    for grouping in _DESCRIBED:
        own = _group_features(history, moment, grouping, runs, size)
        found |= {f"{grouping}.{name}": values for name, values in own.items()}
    return pd.DataFrame(found, rows)


def _group_features(
    history: History, moment: Moment, grouping: str, runs: np.ndarray, size: float
) -> dict[str, np.ndarray]:
    """Describe each waiting job's group. `runs` are the expected run times of the active jobs."""
    now, rows, running, started = moment.now, moment.waiting, moment.running, moment.started
    group = history.group[grouping]
    own, count = group[rows], group.max() + 1

    def total(of: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(group[of], amounts, count)[own]

    def latest(of: np.ndarray, values: np.ndarray) -> np.ndarray:
        found = np.full(count, np.nan)
        found[group[of]] = values  # the last of a group stays
        return found[own]

    work = history.asked[rows] * runs[len(running) :]
    left = history.start[running] + runs[: len(running)] - now
    rank, held = ranks_within(own), total(running, history.held[running])
    by_start = started[np.argsort(history.start[started], kind="stable")]
    ago, waits = now - history.start[by_start], history.start[by_start] - history.joined[by_start]
    by_end, weights = np.argsort(-left), np.exp(-ago / DAY) + 1e-9
    with np.errstate(invalid="ignore"):
        usual_wait = np.expm1(
            total(by_start, weights * np.log1p(waits.clip(0))) / total(by_start, weights)
        )
    found = {
        "rank": rank,
        "queued": total(rows),
        "work_ahead": (ranks_within(own, work) + total(running, history.held[running] * left))
        / size,
        "running": total(running),
        "running_share": held / size,
        "next_end": latest(running[by_end], left[by_end]),
        "since_start": latest(by_start, ago),
        "last_wait": latest(by_start, waits),
        "usual_wait": usual_wait,
        "oldest": latest(rows[::-1], now - history.joined[rows[::-1]]),
        # Jobs that joined later and have started show that this one is being passed over.
        "lead": history.joined[rows] - latest(by_start, history.joined[by_start]),
    }
    found["until_last_wait"] = (found["last_wait"] - (now - history.joined[rows])).clip(0)
    for name, span in _PACES.items():
        found[f"drain_{name}"] = span * (rank + 1) / (total(by_start, np.exp(-ago / span)) + 0.3)
    if grouping in history.reached:
        peak = history.peaks(moment, grouping)[own]
        found["headroom"] = peak[:, 0] / (held + history.asked[rows])
        found["job_headroom"] = peak[:, 1] - found["running"]
    return found
