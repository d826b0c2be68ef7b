"""Continue a model's trend beyond the ranges of its training data."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from somebus_sim.models.intervals.curves import Band, continued
from somebus_sim.models.intervals.levels import distinct_rows, is_nearly_full
from somebus_sim.models.saving.frozen import Frozen

_STORED_KNOTS = 13
_KNOTS_READ = 7
_CROWDING = 1.4  # the power by which the knots that are read crowd towards the end
_ROWS_AT_ONCE = 500
_MEDIAN_TO_DEVIATION = 1.48  # for the size of a normal error
_ROWS_A_KNOT = 10  # with more rows for each input, a fitted model averages some noise away
_LEAST_NOISE = 1e-4  # of a profile's range; no curve is expected to fit better
# The low end, the middle and the high end of a positive target fall to no less than these shares of
# its value at the edge. A trend that runs into 0 must bend first, and nothing says where.
_LEAST_SHARES = np.array([1e-6, 1e-4, 0.1])
_INTERACTION_DOUBT = 0.3
_MOST_FACTOR = 1e30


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
        for column in x.T:
            levels = np.unique(column)
            ranks = np.linspace(0, len(levels) - 1, min(len(levels), _STORED_KNOTS))
            knots.append(levels[ranks.round().astype(int)])
        averaging = np.sqrt(_ROWS_A_KNOT * x.shape[1] / len(x)).clip(0.3, 1)
        noise = _MEDIAN_TO_DEVIATION * np.median(abs(errors)) * averaging
        if is_nearly_full(x):
            # The profiles pass through runs, where the model errs less than on held-out rows.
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
        halfway = inside.copy()
        # What moving each input alone leads to: outwards as a band, and inwards to `halfway`.
        outwards = np.tile(edge[:, None], (3, 1, x.shape[1]))
        inwards = outwards[1].copy()
        for axis, side in itertools.product(np.flatnonzero(sides.any(axis=0)), (-1, 1)):
            rows = np.flatnonzero(sides[:, axis] == side)
            if not len(rows):
                continue
            knots = _thinned(self.knots[axis][::-side])
            starts, start_of = distinct_rows(inside[rows])
            values = profiles(model, starts, axis, knots)
            noise = self._noise_of(values)
            outwards[:, rows, axis] = continued(knots, values, noise, x[rows, axis], start_of)
            halfway[rows, axis] = knots[len(knots) // 2]
            inwards[rows, axis] = values[start_of, len(knots) // 2]
        if self.is_relative:
            outwards = np.maximum(outwards, _LEAST_SHARES[:, None, None] * edge[:, None])

        product_share = np.zeros(len(x))
        several = np.count_nonzero(sides, axis=1) > 1
        if several.any():
            together = model.predict(halfway[several]).ravel()
            product_share[several] = self._product_share(edge[several], inwards[several], together)
        band = _combined(edge, outwards, product_share)
        return np.maximum(band, _LEAST_SHARES[:, None] * edge) if self.is_relative else band

    def _product_share(
        self, edge: np.ndarray, alone: np.ndarray, together: np.ndarray
    ) -> np.ndarray:
        """Say how far the inputs' effects multiply (1) rather than add (0), from a move inwards."""
        added = _added(edge, alone)
        excess = _multiplied(edge, alone) - added
        noise = self._noise_of(edge[:, None])[:, 0]
        guess = float(self.is_relative)  # for where the noise hides the difference
        share = ((together - added) * excess + guess * noise**2) / (excess**2 + noise**2)
        # A ratio to a value that is lost in the noise means nothing.
        return share.clip(0, 1) * edge**2 / (edge**2 + (3 * noise) ** 2 * (not self.is_relative))

    def _noise_of(self, values: np.ndarray) -> np.ndarray:
        """Return the standard error of each value in some profiles, shape (profiles, knots)."""
        own = self.noise * (values if self.is_relative else np.ones_like(values))
        steps = abs(np.diff(values, axis=1, append=values[:, -1:]))
        rounding = 1e-9 * abs(values).max(axis=1, keepdims=True) + 1e-100
        return own + _LEAST_NOISE * steps[:, :1] + rounding


def _thinned(knots: np.ndarray) -> np.ndarray:
    """Keep some of the knots, which run from the end inwards. Those near the end tell most."""
    if len(knots) <= _KNOTS_READ:
        return knots
    ranks = (len(knots) - 1) * np.linspace(0, 1, _KNOTS_READ) ** _CROWDING
    return knots[ranks.round().astype(int)]


def _combined(edge: np.ndarray, alone: np.ndarray, product_share: np.ndarray) -> np.ndarray:
    """Join the bands of moving each input alone, shape (3, rows, inputs), into one."""
    low, middle, high = alone
    added = _added(edge, middle)
    multiplied = _multiplied(edge, middle)
    interaction = product_share * (multiplied - added)
    # Where effects multiply, the other inputs magnify the doubt about each one.
    by_others = abs(_ratio(multiplied[:, None], middle))
    gains = 1 + product_share[:, None] * (by_others - 1)
    below = np.linalg.norm(gains * (middle - low), axis=1)
    above = np.linalg.norm(gains * (high - middle), axis=1)
    of_interaction = _INTERACTION_DOUBT * interaction
    joint = added + interaction
    return joint + [-np.hypot(below, of_interaction), 0 * joint, np.hypot(above, of_interaction)]


def _added(start: np.ndarray, alone: np.ndarray) -> np.ndarray:
    return start + (alone - start[:, None]).sum(axis=1)


def _multiplied(start: np.ndarray, alone: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        factors = _ratio(alone, start[:, None]).prod(axis=1)
    return start * factors.clip(-_MOST_FACTOR, _MOST_FACTOR)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return a / b, or 1 where b is 0."""
    return np.divide(a, b, out=np.ones(np.broadcast_shapes(a.shape, b.shape)), where=b != 0)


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
