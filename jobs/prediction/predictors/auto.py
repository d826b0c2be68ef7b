"""The `auto` model: quantile forests that learn online and are refitted periodically."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.accuracy import FLOORS, most_accurate
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.predictors.base import FEWEST_OUTCOMES, Options, Predictor
from somebus_sim.jobs.prediction.predictors.conformal import AdaptiveLevel, CandidateIntervals
from somebus_sim.jobs.prediction.predictors.time_forest import TimeForest
from somebus_sim.jobs.prediction.quantiles import quantile_at, sum_of

# Model files store a conformal level as an index into these candidates.
INTERVALS = CandidateIntervals.of(
    tails=np.array([0.08, 0.07, 0.06, *np.geomspace(0.05, 0.005, 12)]),
    widenings=np.geomspace(1.1, 5, 8),
)
_NOMINAL_LEVEL = 3.5  # the candidate that leaves out 5% at each end
_MISS_RATE = 0.1  # of a 90% interval
_LEVEL_STEP = 0.02  # small, so that one burst of similar jobs moves the level little

_CALIBRATION_START = 0.85  # intervals are calibrated on the training jobs after this fraction
_REFIT_GROWTH = 1.075  # a backtest refits whenever the log has grown by this factor
_FEWEST_JOBS_BETWEEN_REFITS = 100
_ERROR_PENALTY = 0.3  # the accuracy that an error as large as the mean outcome costs
_ROWS_AT_ONCE = 20_000  # bounds the memory of intermediate matrices


class Auto(Predictor):
    """A quantile forest for run times and another for waits, with conformal intervals.

    Its point prediction maximizes the expected accuracy less a penalty on absolute error. Accuracy
    alone would ignore rare long outcomes, and so allow errors of days.
    """

    def __init__(self) -> None:
        self._grown_at = -math.inf
        self._forests: dict[str, TimeForest] = {}
        self._error_costs: dict[str, float] = {}  # by target: the accuracy that a second costs
        self._levels = dict.fromkeys(FLOORS, _NOMINAL_LEVEL)

    def fit(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Grow a forest for each target on the outcomes known before the Unix time `moment`."""
        self._grown_at = moment
        self._forests = {}
        means = {}
        for number, (target, outcomes) in enumerate(timeline.outcomes.items()):
            rows = timeline.known_between(target, -math.inf, moment)
            seed = np.random.SeedSequence([options.seed, number, len(rows)])
            self._forests[target] = TimeForest.grow(
                target, timeline.features, outcomes, rows, seed, options.runner.cores
            )
            means[target] = outcomes[rows].mean()
        means["flow"] = sum(means.values())
        self._error_costs = {
            target: _ERROR_PENALTY / max(mean, FLOORS[target]) for target, mean in means.items()
        }

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return quantiles in seconds, also using the outcomes known since the forests grew."""
        return {
            target: forest.predict(timeline, rows, asked, since=self._grown_at)
            for target, forest in self._forests.items()
            if target in timeline.outcomes
        }

    @property
    def reads_jobs_since(self) -> float:
        """The Unix time at which the forests grew. They already hold what ended before it."""
        return self._grown_at

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        """Return the point prediction, the median and the conformal 90% interval, in seconds."""
        return _estimates(self._points(target, quantiles), quantiles, self._levels[target])

    def _points(self, target: str, quantiles: np.ndarray) -> np.ndarray:
        return most_accurate(quantiles, target, self._error_costs.get(target, 0.0))

    def train(self, timeline: Timeline, moment: float, options: Options) -> None:
        """Calibrate the intervals on the latest jobs, then fit to all that is known at `moment`."""
        start = _calibration_start(timeline, len(timeline.jobs))
        if start is not None:
            self._walk_forward(timeline, [start], options)
        self.fit(timeline, moment, options)

    def backtest(self, timeline: Timeline, first: int, options: Options) -> dict[str, pd.DataFrame]:
        """Predict each row from `first` on as of its submission, refitting as the log grows."""
        start = _calibration_start(timeline, first)
        refits = [] if start is None else [start]
        row = first
        while row < len(timeline.jobs):
            refits.append(row)
            row = max(math.ceil(row * _REFIT_GROWTH), row + _FEWEST_JOBS_BETWEEN_REFITS)
        answers = self._walk_forward(timeline, refits, options)
        return {target: estimates.loc[first:] for target, estimates in answers.items()}

    def _walk_forward(
        self, timeline: Timeline, refits: list[int], options: Options
    ) -> dict[str, pd.DataFrame]:
        """Predict each row from `refits[0]` on, and calibrate the intervals on the way.

        The forests are grown anew at each of the rows in `refits`.
        """
        point_parts = defaultdict(list)
        quantile_parts = defaultdict(list)
        periods = itertools.pairwise([*refits, len(timeline.jobs)])
        for done, (start, stop) in enumerate(periods):
            options.runner.report("Growing forests", done, len(refits))
            self.fit(timeline, timeline.asked[start], options)
            found = self.distributions(timeline, np.arange(start, stop), timeline.asked[start:stop])
            for target, quantiles in _in_parts_with_flow(found):
                point_parts[target].append(self._points(target, quantiles))
                quantile_parts[target].append(quantiles)
        options.runner.report("Growing forests", len(refits), len(refits))

        rows = np.arange(refits[0], len(timeline.jobs))
        answers = {}
        for target, parts in point_parts.items():
            quantiles = np.concatenate(quantile_parts[target])
            levels = self._calibrate(timeline, target, rows, quantiles)
            answers[target] = _estimates(np.concatenate(parts), quantiles, levels).set_axis(rows)
        return answers

    def _calibrate(
        self, timeline: Timeline, target: str, rows: np.ndarray, quantiles: np.ndarray
    ) -> np.ndarray:
        """Return the conformal level for each of `rows`, and keep the last one for later jobs."""
        outcomes, known = timeline.outcome(target)
        needed = INTERVALS.needed_levels(quantiles, outcomes[rows], outcomes[rows])
        # Waits of zero are nearly always covered, which must not narrow the other intervals.
        lowest = _NOMINAL_LEVEL if target == "wait" else 0.0
        rule = AdaptiveLevel(len(INTERVALS), _MISS_RATE, _NOMINAL_LEVEL, _LEVEL_STEP, lowest)
        levels, self._levels[target] = rule.track(needed, timeline.asked[rows], known[rows])
        return levels

    def to_record(self) -> dict[str, Any]:
        """Return the forests and their calibration, for a model file."""
        return {
            "moment": self._grown_at,
            "prices": self._error_costs,
            "levels": self._levels,
            "forests": [forest.to_record() for forest in self._forests.values()],
        }

    def restore(self, record: dict[str, Any]) -> None:
        """Load the forests and the calibration that `to_record` returned."""
        self._grown_at = record["moment"]
        self._error_costs = record["prices"]
        self._levels = record["levels"]
        self._forests = {each["target"]: TimeForest.from_record(each) for each in record["forests"]}


def _calibration_start(timeline: Timeline, training_jobs: int) -> int | None:
    """Return the row at which calibration starts, or `None` if too little is known by then."""
    row = int(_CALIBRATION_START * training_jobs)
    if timeline.fewest_known(timeline.asked[row]) < FEWEST_OUTCOMES:
        return None
    return row


def _in_parts_with_flow(found: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each target's quantiles a few rows at a time, and with waits also the flow time's."""
    for start in range(0, len(found["run"]), _ROWS_AT_ONCE):
        part = {target: rows[start : start + _ROWS_AT_ONCE] for target, rows in found.items()}
        if "wait" in part:
            part["flow"] = sum_of(part["wait"], part["run"])
        yield from part.items()


def _estimates(
    points: np.ndarray, quantiles: np.ndarray, level: float | np.ndarray
) -> pd.DataFrame:
    low, high = INTERVALS.bounds(quantiles, level)
    columns = {
        "predicted": points.clip(low, high),
        "median": quantile_at(quantiles, 0.5),
        "low": low,
        "high": high,
    }
    return pd.DataFrame(columns).round()
