"""Continue a model's trend beyond the ranges of its training data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from somebus_sim.models.curves import Band, continued
from somebus_sim.models.saving.form import Frozen

_KNOTS = 7
_ROWS_AT_ONCE = 500
_MEDIAN_TO_DEVIATION = 1.48  # for the size of a normal error
_ROWS_A_KNOT = 10  # with more rows for each input, a fitted model averages some noise away
_LEAST_NOISE = 1e-4  # of a profile's range; no curve is expected to fit better
_LEAST_SHARE = 1e-6  # a positive target falls to no less than this share of its value at the edge


@dataclass(frozen=True)
class Trend:
    """What is needed to continue a model beyond its training ranges.

    A row outside is moved to the nearest edge. The model's profile along each input that was moved
    is then read at some knots, and is continued by `curves.continued`.

    Attributes:
        knots: For each input, some of its training values in rising order, with both ends.
        noise: The standard error of the model's predictions, or of their logarithms.
        is_relative: Whether `noise` is that of the logarithms. The target is then positive.
    """

    knots: list[np.ndarray]
    noise: float
    is_relative: bool

    @classmethod
    def learn(
        cls, x: np.ndarray, errors: np.ndarray, residuals: np.ndarray, is_relative: bool
    ) -> Self:
        """Return the trend for the training inputs `x`, and a model with these held-out errors."""
        knots = []
        grid_size = 1
        for column in x.T:
            levels = np.unique(column)
            grid_size *= len(levels)
            ranks = np.linspace(0, len(levels) - 1, min(len(levels), _KNOTS))
            knots.append(levels[ranks.round().astype(int)])
        averaging = np.sqrt(_ROWS_A_KNOT * x.shape[1] / len(x)).clip(0.3, 1)
        noise = _MEDIAN_TO_DEVIATION * np.median(abs(errors)) * averaging
        if grid_size <= 2 * len(x):
            noise = np.sqrt(noise * _MEDIAN_TO_DEVIATION * np.median(abs(residuals)))
        return cls(knots, float(noise), is_relative)

    def clip(self, x: np.ndarray) -> np.ndarray:
        """Return the nearest rows within the training ranges."""
        return x.clip([each[0] for each in self.knots], [each[-1] for each in self.knots])

    def band(self, model: Frozen, x: np.ndarray) -> Band:
        """Return the model's predictions within the ranges, and their continuation outside."""
        inside = self.clip(x)
        edge = model.predict(inside).reshape(len(x))
        band = np.tile(edge, (3, 1))
        varies = np.array([len(each) > 1 for each in self.knots])
        sides = np.sign(x - inside) * varies
        outside = np.flatnonzero(sides.any(axis=1))
        for start in range(0, len(outside), _ROWS_AT_ONCE):
            rows = outside[start : start + _ROWS_AT_ONCE]
            band[:, rows] = self._beyond(model, x[rows], sides[rows], edge[rows])
        return Band(*band)

    def _beyond(
        self, model: Frozen, x: np.ndarray, sides: np.ndarray, edge: np.ndarray
    ) -> np.ndarray:
        """Return the band, shape (3, rows), of rows that are below (−1) or above (1) on `sides`."""
        inside = self.clip(x)
        outwards = _Effects(edge)
        inwards = _Effects(edge)
        squared_doubts = np.zeros((2, len(x)))
        inner = inside.copy()
        for axis in np.flatnonzero(sides.any(axis=0)):
            for side in (-1, 1):
                rows = np.flatnonzero(sides[:, axis] == side)
                if not len(rows):
                    continue
                knots = self.knots[axis][::-side]
                starts, start_of = np.unique(inside[rows], axis=0, return_inverse=True)
                values = profiles(model, starts, axis, knots)
                band = continued(knots, values, self._noise_of(values), x[rows, axis], start_of)
                band = np.array(band)
                if self.is_relative:
                    band = np.maximum(band, _LEAST_SHARE * edge[rows])
                outwards.add(rows, band[1])
                doubts = np.diff(np.log(band) if self.is_relative else band, axis=0)
                squared_doubts[:, rows] += doubts**2
                halfway = len(knots) // 2
                inner[rows, axis] = knots[halfway]
                inwards.add(rows, values[start_of, halfway])

        # Where several inputs are outside, a step inwards in all of them shows how they combine.
        several = np.count_nonzero(sides, axis=1) > 1
        product_share = np.zeros(len(x))
        if several.any():
            actual = model.predict(inner[several]).ravel()
            added = inwards.added[several]
            excess = inwards.multiplied[several] - added
            noise = self._noise_of(edge[several, None])[:, 0]
            guess = float(self.is_relative)
            share = ((actual - added) * excess + guess * noise**2) / (excess**2 + noise**2)
            product_share[several] = share.clip(0, 1)
        interaction = product_share * (outwards.multiplied - outwards.added)
        middle = outwards.added + interaction
        if self.is_relative:
            middle = np.maximum(middle, _LEAST_SHARE * edge)
            below, above = np.sqrt(squared_doubts)
            return middle * np.exp([-below, np.zeros(len(x)), above])
        below, above = np.sqrt(squared_doubts + (interaction / 2) ** 2)
        return np.array([middle - below, middle, middle + above])

    def _noise_of(self, values: np.ndarray) -> np.ndarray:
        """Return the standard error of each value in some profiles, shape (profiles, knots)."""
        own = self.noise * (values if self.is_relative else np.ones_like(values))
        steps = abs(np.diff(values, axis=1, append=values[:, -1:]))
        rounding = 1e-9 * abs(values).max(axis=1, keepdims=True) + 1e-100
        return own + _LEAST_NOISE * steps[:, :1] + rounding


class _Effects:
    """The value that several changes from `start` lead to if they add, and if they multiply."""

    def __init__(self, start: np.ndarray) -> None:
        self._start = start
        self.added = start.copy()
        self.multiplied = start.copy()

    def add(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Take in one more change, which on its own leads these rows to `values`."""
        start = self._start[rows]
        self.added[rows] += values - start
        ratios = np.divide(values, start, out=np.ones_like(start), where=start != 0)
        self.multiplied[rows] = (self.multiplied[rows] * ratios).clip(-1e100, 1e100)


@dataclass(frozen=True)
class Extrapolated:
    """A model that is asked only within its training ranges, and whose trend goes on outside.

    Attributes:
        floor: The least value that is predicted outside.
    """

    inner: Frozen
    trend: Trend
    floor: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.band(x).middle

    def band(self, x: np.ndarray) -> Band:
        """Return the predictions, with the doubt about the trend as an interval."""
        return Band(*np.maximum(self.trend.band(self.inner, x), self.floor))


def profiles(model: Frozen, x: np.ndarray, axis: int, places: np.ndarray) -> np.ndarray:
    """Return the predictions, shape (rows, places), with one input set to each of the `places`."""
    moved = x.repeat(len(places), axis=0)
    moved[:, axis] = np.tile(places, len(x))
    return model.predict(moved).reshape(len(x), len(places))
