"""`auto`: quantile forests that learn each outcome as it comes, and are regrown now and then."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.features.timeline import Timeline
from somebus_sim.jobs.prediction.points import FLOORS, most_accurate, quantile_at, sum_of
from somebus_sim.jobs.prediction.predictors import calibration
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options, Predictor
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest

_GROWTH = 1.075  # of the log, between one forest and the next
_REHEARSAL = 0.85  # the intervals are first calibrated on the training jobs after this share
# The accuracy that is given up to avoid an error as large as the mean outcome. Without it a rare
# long outcome, which accuracy hardly counts, would cost days of absolute error.
_PRICE = 0.3
_ROWS_AT_ONCE = 20_000


class Auto(Predictor):
    def __init__(self) -> None:
        self._levels = dict.fromkeys(FLOORS, calibration.NOMINAL)

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:
        self._moment, self._forests, means = moment, {}, {}
        for place, (target, outcomes) in enumerate(timeline.outcomes.items()):
            rows = timeline.known_between(target, -math.inf, moment)
            seed = np.random.SeedSequence([options.seed, place, len(rows)])
            self._forests[target] = TimeForest.grow(
                target, timeline.features, outcomes, rows, seed, options.runner.cores
            )
            means[target] = outcomes[rows].mean()
        means["flow"] = sum(means.values())
        self._prices = {name: _PRICE / max(mean, FLOORS[name]) for name, mean in means.items()}

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        found = {}
        for target, forest in self._forests.items():
            if target in timeline.outcomes:
                updates = timeline.known_between(target, self._moment, asked.max(initial=0))
                learned = np.searchsorted(timeline.known[target][updates], asked)
                outcomes = timeline.outcomes[target]
                found[target] = forest.copy().walk(
                    timeline.features, outcomes, rows, updates, learned
                )
        return found

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        return _with_interval(self._points(target, quantiles), quantiles, self._levels[target])

    def _points(self, target: str, quantiles: np.ndarray) -> np.ndarray:
        return most_accurate(quantiles, FLOORS[target], self._prices.get(target, 0.0))

    def train(self, timeline: Timeline, moment: float, options: Options) -> None:
        self._walk(timeline, _rehearsal(timeline, len(timeline.jobs)), options)
        self.fit(timeline, moment, options)

    def backtest(self, timeline: Timeline, first: int, options: Options) -> dict[str, pd.DataFrame]:
        refits = [*_rehearsal(timeline, first), first]
        while (row := max(math.ceil(refits[-1] * _GROWTH), refits[-1] + 100)) < len(timeline.jobs):
            refits.append(row)
        return {
            name: rows.loc[first:] for name, rows in self._walk(timeline, refits, options).items()
        }

    def _walk(
        self, timeline: Timeline, refits: list[int], options: Options
    ) -> dict[str, pd.DataFrame]:
        """Answer each row from the first of `refits` on, with a new forest at each of them."""
        report = options.runner.report
        pieces: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {}
        for done, (start, stop) in enumerate(itertools.pairwise([*refits, len(timeline.jobs)])):
            report("Growing forests", done, len(refits))
            self.fit(timeline, timeline.asked[start], options)
            found = self.distributions(timeline, np.arange(start, stop), timeline.asked[start:stop])
            for offset in range(0, stop - start, _ROWS_AT_ONCE):
                part = {name: each[offset : offset + _ROWS_AT_ONCE] for name, each in found.items()}
                if "wait" in part:
                    part["flow"] = sum_of(part["wait"], part["run"])
                for name, quantiles in part.items():
                    pieces.setdefault(name, []).append((self._points(name, quantiles), quantiles))
            if stop == len(timeline.jobs):
                report("Growing forests", len(refits), len(refits))
        answers = {}
        for target, parts in pieces.items():
            rows = np.arange(refits[0], len(timeline.jobs))
            points, quantiles = (np.concatenate(each) for each in zip(*parts, strict=True))
            actual, known = (each[rows] for each in timeline.outcome(target))
            # Zero waits are covered for free, which is no reason to narrow the others' intervals.
            lowest = calibration.NOMINAL if target == "wait" else 0
            levels, self._levels[target] = calibration.follow(
                quantiles, actual, timeline.asked[rows], known, lowest
            )
            answers[target] = _with_interval(points, quantiles, levels).set_axis(rows)
        return answers

    def to_record(self) -> dict[str, Any]:
        return {
            "moment": self._moment,
            "prices": self._prices,
            "levels": self._levels,
            "forests": [forest.to_record() for forest in self._forests.values()],
        }

    def restore(self, record: dict[str, Any]) -> None:
        self._moment, self._prices, self._levels = (
            record[k] for k in ("moment", "prices", "levels")
        )
        self._forests = {each["target"]: TimeForest.from_record(each) for each in record["forests"]}


def _rehearsal(timeline: Timeline, first: int) -> list[int]:
    row = int(_REHEARSAL * first)
    return [row] if timeline.fewest_known(timeline.asked[row]) >= FEWEST_OUTCOMES else []


def _with_interval(points: np.ndarray, quantiles: np.ndarray, level: Any) -> pd.DataFrame:
    low, high = calibration.interval(quantiles, level)
    values = {"predicted": points.clip(low, high), "median": quantile_at(quantiles, 0.5)}
    return pd.DataFrame({**values, "low": low, "high": high}).round()
