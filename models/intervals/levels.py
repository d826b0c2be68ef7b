"""The levels of a table's inputs, and a model that is interpolated between them.

The levels of an input are the distinct values that it has in the table.
"""

import math
from dataclasses import dataclass

import numpy as np

from somebus_sim.models.intervals.interpolation import STENCIL, interpolated, stencils
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.records import stored_form

_MAX_LEVELS = 12  # with more, the gaps are narrow enough for the model itself
_SHARING_DESIGNS = 2  # for each level; then one of them stays when another is held out
# A row between the levels of every input takes this many answers on the levels, at the corners
# round it. On a grid, rows share those answers, so more can be afforded.
_MAX_CORNERS = 16
_MAX_CORNERS_ON_A_GRID = 256
_ROUNDING = 1e-12  # values that differ by a smaller share are one level
_CORNERS_AT_ONCE = 500_000  # this bounds the memory


@stored_form("interpolated")
@dataclass(frozen=True)
class Interpolated:
    """A model that is asked only on the levels of some inputs, and is interpolated between them.

    If many runs share each level, then every held-out run lies on one. A model can be chosen for
    its small errors there, and yet take any course in between.

    Attributes:
        axes: The indices of the inputs that are interpolated.
        levels: The levels of each of them, in rising order.
    """

    inner: Frozen
    axes: list[int]
    levels: list[np.ndarray]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x`, which lies within the training ranges."""
        block_count = 1 + len(x) * _corner_count(self.levels) // _CORNERS_AT_ONCE
        blocks = np.array_split(x, block_count)
        return np.hstack([self._predict_from(0, block) for block in blocks])

    def _predict_from(self, step: int, x: np.ndarray) -> np.ndarray:
        """Predict rows that already lie on levels in the first `step` of the `axes`."""
        if step == len(self.axes):
            distinct, row_of = distinct_rows(x)
            return self.inner.predict(distinct).ravel()[row_of]

        # A row between two levels of this input is replaced by rows on the levels round it.
        axis = self.axes[step]
        levels = self.levels[step]
        is_between = ~np.isin(x[:, axis], levels)
        places = x[is_between, axis]
        around = levels[stencils(levels, places)]
        moved = x[is_between].repeat(around.shape[1], axis=0)
        moved[:, axis] = around.ravel()
        answers = self._predict_from(step + 1, np.vstack([moved, x[~is_between]]))

        predicted = np.empty(len(x))
        predicted[~is_between] = answers[len(moved) :]
        values = answers[: len(moved)].reshape(around.shape)
        predicted[is_between] = interpolated(levels, values, places).value
        return predicted


def between_levels(model: Frozen, designs: np.ndarray) -> Frozen:
    """Return `model`, interpolated in the inputs that have few levels among its `designs`."""
    axes = []
    levels = []
    is_grid = True
    for axis, column in enumerate(designs.T):
        own = np.unique(column)
        if len(own) == 1 or _is_indicator(own):
            continue
        if len(own) <= _MAX_LEVELS and are_shared(own, designs):
            axes.append(axis)
            levels.append(own)
        else:
            is_grid = False
    affordable = _MAX_CORNERS_ON_A_GRID if is_grid else _MAX_CORNERS
    if not axes or _corner_count(levels) > affordable:
        return model
    return Interpolated(model, axes, levels)


def without_rounding(x: np.ndarray) -> np.ndarray:
    """Give one value to the levels of an input that differ only by rounding, as 0.1 × 3 and 0.3 do.

    No curve can be laid through two points that lie so close together.
    """
    merged = x.copy()
    for axis, column in enumerate(x.T):
        levels, level_of = np.unique(column, return_inverse=True)
        is_new = np.append(True, np.diff(levels) > _ROUNDING * abs(levels[1:]))
        group_of = np.cumsum(is_new) - 1
        merged[:, axis] = levels[is_new][group_of[level_of]]
    return merged


def profiles(model: Frozen, x: np.ndarray, axis: int, places: np.ndarray) -> np.ndarray:
    """Return the predictions, shape (rows, places), with one input set to each of the `places`."""
    moved = x.repeat(len(places), axis=0)
    moved[:, axis] = np.tile(places, len(x))
    return model.predict(moved).reshape(len(x), len(places))


def are_shared(levels: np.ndarray, designs: np.ndarray) -> bool:
    """Say whether a held-out design usually leaves others behind on its level of an input."""
    return len(designs) >= _SHARING_DESIGNS * len(levels)


def is_nearly_full_grid(designs: np.ndarray) -> bool:
    """Say whether the designs hold half the combinations of the levels of two or more inputs."""
    levels = [np.unique(column) for column in designs.T]
    are_indicators = np.array([_is_indicator(each) for each in levels])
    counts = [len(each) for each in levels if not _is_indicator(each)]
    if are_indicators.any():  # those of one input's categories do not combine freely
        patterns, _ = distinct_rows(designs[:, are_indicators])
        counts.append(len(patterns))
    combinations = math.prod(counts)
    return max(counts) < combinations <= 2 * len(designs)


def distinct_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows, and the index of each row among them."""
    # Comparing whole rows as bytes is several times faster than `np.unique` along an axis.
    rows = np.ascontiguousarray(x).view(f"V{x.itemsize * x.shape[1]}").ravel()
    _, first, row_of = np.unique(rows, return_index=True, return_inverse=True)
    return x[first], row_of


def _is_indicator(levels: np.ndarray) -> bool:
    """Say whether an input is 0 or 1, as the one-hot code of a category is."""
    return levels.tolist() == [0, 1]


def _corner_count(levels: list[np.ndarray]) -> int:
    """Return how many answers on the levels a row needs that lies between those of every input."""
    return math.prod(min(len(each), STENCIL) for each in levels)
