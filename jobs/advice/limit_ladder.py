"""The advised time limit of each job in a log, from what was known at its submission."""

import math

import numpy as np
import pandas as pd

from somebus_sim.jobs.features.groups import applications
from somebus_sim.jobs.features.timeline import Timeline
from somebus_sim.jobs.prediction.points import quantile_at
from somebus_sim.jobs.prediction.predictors import calibration
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.support.running.runner import Runner

# From tight to generous: the forest's tail in multiples of the risk, a factor on the quantile of
# repeated runs, and a margin on either.
_TAILS = np.array([4, 3, 2.4, 2, 1.6, 1.3, 1, 1, 0.7, 0.5, 0.3, *[0.2] * 5])
_REPEAT_FACTORS = np.array([*[1.0] * 7, 1.05, 1.1, 1.3, 2, *[np.inf] * 5])
_MARGINS = np.array([*[1.05] * 7, 1.1, 1.1, 1.15, 1.2, 1.3, 1.5, 2, 3, 5])
_START, _RATE = 7.5, 0.1
AT_LIMIT, _LONGER, _GRACE = 0.98, 1.5, 300


class _History:
    """The latest runs of the jobs that are like each of `rows` in `keys`."""

    def __init__(self, timeline: Timeline, rows: np.ndarray, *keys: str) -> None:
        jobs = timeline.jobs.assign(
            name=applications(timeline.jobs["name"]), known=timeline.known["run"]
        )
        # Without a name, only the limit tells a user's applications apart.
        jobs["unnamed"] = jobs["time_limit"].where(jobs["name"] == "")
        jobs["overrun"] = jobs["run"] - jobs["time_limit"]
        jobs["group"] = jobs.groupby(["user", "name", "processors", *keys], dropna=False).ngroup()
        self._ended = jobs[np.isfinite(jobs["known"])].sort_values("known", kind="stable")
        self._asked = jobs.loc[rows, ["group"]].assign(known=timeline.asked[rows])

    def quantile(self, share: float, latest: int, fewest: int, column: str = "run") -> np.ndarray:
        windows = self._ended.groupby("group")[column].rolling(latest, fewest)
        values = self._ended[["group", "known"]].assign(
            value=windows.quantile(share, "nearest").droplevel(0)
        )
        joined = pd.merge_asof(
            self._asked, values, on="known", by="group", allow_exact_matches=False
        )
        return joined["value"].to_numpy()


def advised_limits(timeline: Timeline, first: int, risk: float, seed: int) -> pd.DataFrame:
    """For each row from `first` on: the `advised` limit, the median `run`, and `keeps_hitting`.

    Among the jobs whose limit is shortened, kills move the advice up the ladder and survivals down.
    """
    rows, run = np.arange(first, len(timeline.jobs)), timeline.outcomes["run"]
    requested, quantiles = (
        timeline.jobs["time_limit"].to_numpy()[rows],
        _forest(timeline, rows, seed),
    )
    same, alike = _History(timeline, rows, "time_limit"), _History(timeline, rows, "unnamed")
    ladder = np.array([quantile_at(quantiles, 1 - min(risk * tail, 0.9)) for tail in _TAILS])
    # A leaf of the forest also holds other jobs, which lengthens its tail.
    repeated = same.quantile(1 - risk / 2, round(4 / risk), math.ceil(1.5 / risk))
    ladder = np.fmin(ladder, repeated * _REPEAT_FACTORS[:, None])
    # Under a limit that is new to it, the forest may take a job for one of another size.
    is_new, longest = np.isnan(same.quantile(0.5, 3, 3)), alike.quantile(1 - risk, 20, 1)
    is_unseen = np.isnan(longest) & (timeline.jobs["name"].to_numpy()[rows] != "")
    ladder = np.fmax(ladder, np.where(is_unseen, requested, longest) * is_new)
    ladder = np.fmin(whole_minutes(ladder * _MARGINS[:, None] + 1), requested)
    # A job that its own request would have killed says nothing about the advice.
    counted = np.where(run[rows] > requested, np.inf, timeline.known["run"][rows])
    needed, shorter = (ladder < run[rows]).sum(axis=0), (ladder != requested).sum(axis=0)
    levels, _ = calibration.adapt(
        needed, timeline.asked[rows], counted, risk, _START, _RATE, (0, len(_TAILS) - 0.5), shorter
    )
    advised = ladder[levels.astype(int), np.arange(len(rows))]
    is_enforced = ~(alike.quantile(1, 8, 1, "overrun") > _GRACE)
    hits = is_enforced & (alike.quantile(0.25, 8, 3) >= AT_LIMIT * requested)
    hits &= is_new | (quantile_at(quantiles, 0.5) >= AT_LIMIT * requested)
    longer = whole_minutes(np.maximum(_LONGER * requested, 1.05 * alike.quantile(0.9, 8, 1)))
    median = np.where(
        is_new & ~np.isnan(longest), alike.quantile(0.5, 20, 1), quantile_at(quantiles, 0.5)
    )
    return pd.DataFrame(
        {"advised": np.where(hits, longer, advised), "keeps_hitting": hits, "run": median}, rows
    )


def _forest(timeline: Timeline, rows: np.ndarray, seed: int) -> np.ndarray:
    asked, run = timeline.asked[rows], timeline.outcomes["run"]
    earlier = timeline.known_between("run", -math.inf, asked[0])
    forest = TimeForest.grow(
        "run", timeline.features, run, earlier, np.random.SeedSequence(seed), Runner().cores
    )
    updates = timeline.known_between("run", asked[0], asked[-1])
    return forest.walk(
        timeline.features,
        run,
        rows,
        updates,
        np.searchsorted(timeline.known["run"][updates], asked),
    )


def whole_minutes(seconds: np.ndarray) -> np.ndarray:
    return 60 * np.ceil(seconds / 60)
