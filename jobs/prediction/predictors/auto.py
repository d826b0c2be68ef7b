"""The `auto` model: quantile forests that learn online and are refitted periodically."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.accuracy import FLOORS, most_accurate
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors import conformal
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options, Predictor
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at, sum_of

_GROWTH = 1.075  # a backtest refits whenever the log has grown by this factor
_CALIBRATION_START = 0.85  # intervals are calibrated on the training jobs after this fraction
_ERROR_PENALTY = 0.3
_ROWS_AT_ONCE = 20_000


class Auto(Predictor):
    """A quantile forest for run times and another for waits, with calibrated intervals.

    Its point prediction maximizes the expected accuracy less a penalty on absolute error, in which
    an error as large as the mean outcome costs `_ERROR_PENALTY` of accuracy. Accuracy alone would
    ignore rare long outcomes, and so allow errors of days.
    """

    def __init__(self) -> None:
        self._levels = dict.fromkeys(FLOORS, conformal.NOMINAL)

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Grow a forest for each target on the outcomes known before the Unix time `moment`."""
        self._moment, self._forests, means = moment, {}, {}
        for place, (target, outcomes) in enumerate(timeline.outcomes.items()):
            rows = timeline.known_between(target, -math.inf, moment)
            seed = np.random.SeedSequence([options.seed, place, len(rows)])
            self._forests[target] = TimeForest.grow(
                target, timeline.features, outcomes, rows, seed, options.runner.cores
            )
            means[target] = outcomes[rows].mean()
        means["flow"] = sum(means.values())
        self._prices = {
            name: _ERROR_PENALTY / max(mean, FLOORS[name]) for name, mean in means.items()
        }

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return quantiles in seconds, also using the outcomes known since the forests grew."""
        return {
            target: forest.predict(timeline, rows, asked, self._moment)
            for target, forest in self._forests.items()
            if target in timeline.outcomes
        }

    @property
    def reads_jobs_since(self) -> float:
        """The Unix time at which the forests grew. They already hold what ended before it."""
        return self._moment

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        """Return the point prediction, the median and the calibrated 90% interval, in seconds."""
        return _with_interval(self._points(target, quantiles), quantiles, self._levels[target])

    def _points(self, target: str, quantiles: np.ndarray) -> np.ndarray:
        return most_accurate(quantiles, target, self._prices.get(target, 0.0))

    def train(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Calibrate the intervals on the latest jobs, then fit to all that is known at `moment`."""
        self._walk_forward(timeline, _calibration_refits(timeline, len(timeline.jobs)), options)
        self.fit(timeline, moment, options)

    def backtest(self, timeline: Timeline, first: int, options: Options) -> dict[str, pd.DataFrame]:
        """Predict each row from `first` on as of its submission, refitting as the log grows."""
        refits = [*_calibration_refits(timeline, first), first]
        while (row := max(math.ceil(refits[-1] * _GROWTH), refits[-1] + 100)) < len(timeline.jobs):
            refits.append(row)
        answers = self._walk_forward(timeline, refits, options)
        return {target: estimates.loc[first:] for target, estimates in answers.items()}

    def _walk_forward(
        self, timeline: Timeline, refits: list[int], options: Options
    ) -> dict[str, pd.DataFrame]:
        """Predict each row from `refits[0]` on, and calibrate the intervals on the way.

        The forests are grown anew at each of the rows in `refits`.
        """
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
            # Waits of zero are nearly always covered, which must not narrow the other intervals.
            lowest = conformal.NOMINAL if target == "wait" else 0
            levels, self._levels[target] = conformal.follow(
                quantiles, actual, timeline.asked[rows], known, lowest
            )
            answers[target] = _with_interval(points, quantiles, levels).set_axis(rows)
        return answers

    def to_record(self) -> dict[str, Any]:
        """Return the forests and their calibration, for a model file."""
        return {
            "moment": self._moment,
            "prices": self._prices,
            "levels": self._levels,
            "forests": [forest.to_record() for forest in self._forests.values()],
        }

    def restore(self, record: dict[str, Any]) -> None:
        """Load the forests and the calibration that `to_record` returned."""
        self._moment, self._prices = record["moment"], record["prices"]
        self._levels = record["levels"]
        self._forests = {each["target"]: TimeForest.from_record(each) for each in record["forests"]}


def _calibration_refits(timeline: Timeline, first: int) -> list[int]:
    """Return the row before `first` where calibration starts, or no row if data are too few."""
    row = int(_CALIBRATION_START * first)
    return [row] if timeline.fewest_known(timeline.asked[row]) >= FEWEST_OUTCOMES else []


def _with_interval(points: np.ndarray, quantiles: np.ndarray, level: Any) -> pd.DataFrame:
    low, high = conformal.interval(quantiles, level)
    values = {"predicted": points.clip(low, high), "median": quantile_at(quantiles, 0.5)}
    return pd.DataFrame({**values, "low": low, "high": high}).round()
