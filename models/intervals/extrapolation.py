"""Continue a model's trend beyond the ranges of its training data.

A row outside is moved to the nearest edge of the ranges. For each input that was moved, the model's
profile along that input is read at a few knots, and is continued by `curves.continued`. If several
inputs lie outside, their effects are added or multiplied, whichever the model does inside.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from somebus_sim.models.intervals.curves import NORMAL_QUANTILE, Band, continued
from somebus_sim.models.intervals.levels import distinct_rows, is_nearly_full_grid, profiles
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.records import stored_form

_STORED_KNOTS = 13
_KNOTS_READ = 7
_KNOT_CROWDING = 1.4  # the power by which the knots that are read crowd towards the end
_CELLS_AT_ONCE = 200_000  # rows times inputs; this bounds the memory
_MEDIAN_TO_DEVIATION = 1.48  # for the size of a normal error
_ROWS_TO_AVERAGE = 10  # with more rows for each input, a fitted model averages some noise away
_LEAST_UNAVERAGED = 0.3  # the share of the noise that stays, however many rows there are
_LEAST_NOISE = 1e-4  # of a profile's last step; no curve is expected to fit better
_CLEAR_OF_NOISE = 3.0  # in standard errors
# The low end, the middle and the high end of a positive target fall to no less than these shares of
# its value at the edge. A trend that runs into 0 must bend first, and nothing says where.
_LEAST_SHARES = np.array([1e-6, 1e-4, 0.1])
_INTERACTION_ERROR = 0.3  # the share of an interaction between inputs that is uncertain
_MAX_FACTOR = 1e30  # against overflow


@stored_form("extrapolated")
@dataclass(frozen=True)
class Extrapolated:
    """A model that is asked only within its training ranges, and whose trend goes on outside.

    Attributes:
        floor: The least value that is predicted.
    """

    inner: Frozen
    trend: "Trend"
    floor: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.band(x).middle

    def band(self, x: np.ndarray) -> Band:
        """Return the predictions, with the uncertainty of the trend as an interval."""
        return Band(*np.maximum(self.trend.band(self.inner, x), self.floor))


@stored_form("trend")
@dataclass(frozen=True)
class Trend:
    """What is needed to continue a model beyond its training ranges.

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
        """Return the trend for the training inputs `x`.

        `errors` are the model's on held-out rows, and `residuals` are those on its training rows.
        """
        knots = []
        for column in x.T:
            levels = np.unique(column)
            ranks = np.linspace(0, len(levels) - 1, min(len(levels), _STORED_KNOTS))
            knots.append(levels[ranks.round().astype(int)])

        rows, inputs = x.shape
        unaveraged = np.sqrt(_ROWS_TO_AVERAGE * inputs / rows).clip(_LEAST_UNAVERAGED, 1)
        noise = _MEDIAN_TO_DEVIATION * np.median(abs(errors)) * unaveraged
        if is_nearly_full_grid(x):
            # The profiles pass through runs, where the model errs less than on held-out rows.
            noise_at_runs = _MEDIAN_TO_DEVIATION * np.median(abs(residuals))
            noise = np.sqrt(noise * noise_at_runs)
        return cls(knots, float(noise), is_relative)

    def clip(self, x: np.ndarray) -> np.ndarray:
        """Return the nearest rows within the training ranges."""
        lowest = [knots[0] for knots in self.knots]
        highest = [knots[-1] for knots in self.knots]
        return x.clip(lowest, highest)

    def band(self, model: Frozen, x: np.ndarray) -> Band:
        """Return the model's predictions within the ranges, and their continuation outside."""
        inside = self.clip(x)
        at_edge = model.predict(inside).reshape(len(x))
        band = np.tile(at_edge, (3, 1))

        has_a_range = np.array([len(knots) > 1 for knots in self.knots])
        sides = np.sign(x - inside) * has_a_range
        outside = np.flatnonzero(sides.any(axis=1))
        block_size = _CELLS_AT_ONCE // x.shape[1]
        for start in range(0, len(outside), block_size):
            rows = outside[start : start + block_size]
            band[:, rows] = self._beyond(model, x[rows], sides[rows], at_edge[rows])
        return Band(*band)

    def _beyond(
        self, model: Frozen, x: np.ndarray, sides: np.ndarray, at_edge: np.ndarray
    ) -> np.ndarray:
        """Return the band, shape (3, rows), of rows that are below (−1) or above (1) on `sides`."""
        inside = self.clip(x)
        # What moving one input alone leads to: the band out at `x`, and the value in at `halfway`.
        outwards = np.tile(at_edge[:, None], (3, 1, x.shape[1]))
        inwards = np.tile(at_edge[:, None], (1, x.shape[1]))
        halfway = inside.copy()
        for axis in np.flatnonzero(sides.any(axis=0)).tolist():
            for side in np.setdiff1d(sides[:, axis], [0]):
                rows = np.flatnonzero(sides[:, axis] == side)
                knots = self._knots_from_end(axis, side)
                starts, start_of = distinct_rows(inside[rows])
                values = profiles(model, starts, axis, knots)
                noise = self._noise_of(values)
                outwards[:, rows, axis] = continued(knots, values, noise, x[rows, axis], start_of)
                middle_knot = len(knots) // 2
                halfway[rows, axis] = knots[middle_knot]
                inwards[rows, axis] = values[start_of, middle_knot]

        outwards = self._without_noise(outwards, at_edge)
        least = _LEAST_SHARES[:, None] * at_edge if self.is_relative else np.full((3, 1), -np.inf)
        outwards = np.maximum(outwards, least[:, :, None])

        product_share = np.zeros(len(x))
        rows = np.flatnonzero(np.count_nonzero(sides, axis=1) > 1)
        if len(rows):
            together = model.predict(halfway[rows]).ravel()
            product_share[rows] = self._product_share(at_edge[rows], inwards[rows], together)
        return np.maximum(_combined(at_edge, outwards, product_share), least)

    def _knots_from_end(self, axis: int, side: int) -> np.ndarray:
        """Return some knots of an input, from one end inwards. Those near that end tell most."""
        knots = self.knots[axis] if side < 0 else self.knots[axis][::-1]
        if len(knots) <= _KNOTS_READ:
            return knots
        ranks = (len(knots) - 1) * np.linspace(0, 1, _KNOTS_READ) ** _KNOT_CROWDING
        return knots[ranks.round().astype(int)]

    def _without_noise(self, alone: np.ndarray, at_edge: np.ndarray) -> np.ndarray:
        """Take the model's own error out of the band of each input, shape (3, rows, inputs).

        The conformal interval counts that error once. Here it would count again for every input
        that lies outside, however slightly, and among many inputs several always do.
        """
        low, middle, high = alone
        own_error = NORMAL_QUANTILE * self._noise_of(at_edge[:, None])
        below = np.sqrt(((middle - low) ** 2 - own_error**2).clip(0))
        above = np.sqrt(((high - middle) ** 2 - own_error**2).clip(0))
        return np.array([middle - below, middle, middle + above])

    def _product_share(
        self, at_edge: np.ndarray, alone: np.ndarray, together: np.ndarray
    ) -> np.ndarray:
        """Say how far the inputs' effects multiply (1) rather than add (0).

        `alone` holds the values after each input alone has moved inwards, and `together` the value
        after all have.
        """
        added = _added(at_edge, alone)
        excess = _multiplied(at_edge, alone) - added
        noise = self._noise_of(at_edge[:, None])[:, 0]
        # A ridge regression, which falls back on the guess where the noise hides the difference.
        guess = 1.0 if self.is_relative else 0.0
        share = ((together - added) * excess + guess * noise**2) / (excess**2 + noise**2)
        share = share.clip(0, 1)
        if self.is_relative:
            return share
        # A ratio to a value that is lost in the noise means nothing.
        return share * at_edge**2 / (at_edge**2 + (_CLEAR_OF_NOISE * noise) ** 2)

    def _noise_of(self, values: np.ndarray) -> np.ndarray:
        """Return the standard error of each value in some profiles, shape (profiles, knots)."""
        sizes = values if self.is_relative else np.ones_like(values)
        steps = abs(np.diff(values, axis=1, append=values[:, -1:]))
        rounding = 1e-9 * abs(values).max(axis=1, keepdims=True) + 1e-100
        return self.noise * sizes + _LEAST_NOISE * steps[:, :1] + rounding


def _combined(at_edge: np.ndarray, alone: np.ndarray, product_share: np.ndarray) -> np.ndarray:
    """Join the bands of moving each input alone, shape (3, rows, inputs), into one."""
    low, middle, high = alone
    added = _added(at_edge, middle)
    multiplied = _multiplied(at_edge, middle)
    interaction = product_share * (multiplied - added)
    joint = added + interaction

    # Where effects multiply, the other inputs magnify the error of each one.
    by_others = abs(_ratio(multiplied[:, None], middle))
    gains = 1 + product_share[:, None] * (by_others - 1)
    below = np.linalg.norm(gains * (middle - low), axis=1)
    above = np.linalg.norm(gains * (high - middle), axis=1)
    interaction_error = _INTERACTION_ERROR * interaction
    below = np.hypot(below, interaction_error)
    above = np.hypot(above, interaction_error)
    return np.array([joint - below, joint, joint + above])


def _added(start: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return the joint result of several moves from `start`, if their differences add."""
    return start + (alone - start[:, None]).sum(axis=1)


def _multiplied(start: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Return the joint result of several moves from `start`, if their ratios multiply."""
    with np.errstate(over="ignore"):
        factors = _ratio(alone, start[:, None]).prod(axis=1)
    return start * factors.clip(-_MAX_FACTOR, _MAX_FACTOR)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return a / b, or 1 where b is 0."""
    ones = np.ones(np.broadcast_shapes(a.shape, b.shape))
    return np.divide(a, b, out=ones, where=b != 0)
