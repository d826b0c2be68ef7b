"""Evaluate the loss along a line, to find a lower point or else the shape of the loss."""

import math
from enum import Enum, auto

from torch import Tensor

from somebus_sim.models.optimizers.convergence.precision import NOISE_MARGIN
from somebus_sim.models.optimizers.problems.problem import Point, Problem

# A probe moves no parameter by more than this many times its size, where a size below 1 counts
# as 1.
_FARTHEST_MOVE = 10
# The first move changes no parameter by more than this share of its own size.
_LARGEST_FIRST_MOVE = 1e-2
# The first move is at least this share of the farthest, which limits the number of moves.
_SMALLEST_FIRST_MOVE = 1e-30
# Each move is this many times as long as the one before.
_GROWTH = 4
# If one side rises this many times as much as the other, the other is a plateau.
_PLATEAU_RATIO = 100
# At a smooth minimum the rise comes from the curvature. If the slope explains more than this share
# of it, the point is a kink.
_KINK_SHARE = 0.3
# So many bisections place a plateau's edge to within 1 / 65,536 of the move.
_BISECTIONS = 16
# Following a false gain only costs a step, so a gain may be this many times less clear than a rise.
_GAIN_ALLOWANCE = 10


class Shape(Enum):
    """The shape of the loss along a line on which no lower point was found."""

    BOWL = auto()  # it rises smoothly on both sides, as at a minimum
    KINK = auto()  # it rises on both sides, but not smoothly
    PLATEAU = auto()  # it rises on one side and is level on the other
    EDGE_OF_DOMAIN = auto()  # it is not finite on one side
    FLAT = auto()  # it does not change


class LineProbe:
    """Probes the loss along lines through a problem's start.

    Args:
        problem: The problem.
        gradient: Half the gradient of the loss at the start.
        units: A natural unit for each parameter.
        noise: The rounding error of each residual.

    Attributes:
        clear_change: A change of the loss that the noise cannot explain.
    """

    def __init__(self, problem: Problem, gradient: Tensor, units: Tensor, noise: Tensor) -> None:
        self._problem = problem
        self._start = problem.start
        self._loss = float(problem.start.loss)
        self._gradient = gradient
        self._units = units
        self._noise = noise
        self.clear_change = self._clear_change(noise)

    def along(self, direction: Tensor) -> Point | Shape:
        """Go ever farther both ways until the loss clearly changes.

        Returns:
            A point with a clearly lower loss if one is found, or else the shape of the loss.
        """
        if not direction.any():
            return Shape.FLAT
        length, longest = self._range_of_lengths(direction)
        while length <= longest:
            move = length * direction
            ahead = self._problem.probe(move)
            behind = self._problem.probe(-move)
            for side in (ahead, behind):
                if self._is_clearly_lower(side):
                    return self._follow_downhill(side)

            rise_ahead = self._rise(ahead)
            rise_behind = self._rise(behind)
            if not (math.isfinite(rise_ahead) and math.isfinite(rise_behind)):
                return Shape.EDGE_OF_DOMAIN
            if max(rise_ahead, rise_behind) > self.clear_change:
                shape = self._shape_between(ahead, behind)
                if shape is not Shape.PLATEAU:
                    return shape
                uphill = move if rise_ahead > rise_behind else -move
                return self._valley_before(uphill) or shape
            length *= _GROWTH
        return Shape.FLAT

    def _range_of_lengths(self, direction: Tensor) -> tuple[float, float]:
        """Return the first and the largest multiple of `direction` to move by."""
        sizes = self._start.values.abs()
        longest = _FARTHEST_MOVE / _largest(direction / sizes.clamp(min=1))
        first = self._problem.eps**0.5 / _largest(direction / self._units)
        # A parameter far below 1 may have a tiny column, which gives it far too large a unit.
        relative_size = _largest((direction / sizes).nan_to_num(0, 0, 0))
        if relative_size * first > _LARGEST_FIRST_MOVE:
            first = _LARGEST_FIRST_MOVE / relative_size
        return max(first, _SMALLEST_FIRST_MOVE * longest), longest

    def _shape_between(self, ahead: Point, behind: Point) -> Shape:
        """Return the shape of a loss that clearly rises on at least one of two opposite sides."""
        if self._is_cut_short(ahead) or self._is_cut_short(behind):
            return Shape.BOWL  # the two sides cannot be compared
        smaller, larger = sorted([self._rise(ahead), self._rise(behind)])
        if smaller < larger / _PLATEAU_RATIO:
            return Shape.PLATEAU
        rise_from_slope = abs(float(self._gradient @ (ahead.values - behind.values)))
        mean_rise = (smaller + larger) / 2
        return Shape.KINK if rise_from_slope > _KINK_SHARE * mean_rise else Shape.BOWL

    def _is_cut_short(self, side: Point) -> bool:
        """Return whether the move to this point ran into a bound."""
        bounds = self._problem.bounds
        if bounds is None:
            return False
        move = side.values - self._start.values
        return bool((bounds.blocks(side.values, move) & (move != 0)).any())

    def _valley_before(self, uphill: Tensor) -> Point | None:
        """Bisect for a plateau's edge, because a long move may have leapt the valley beside it."""
        level = 0.0
        risen = 1.0
        for _ in range(_BISECTIONS):
            middle = (level + risen) / 2
            point = self._problem.probe(middle * uphill)
            if self._is_clearly_lower(point):
                return point
            if self._rise(point) <= self.clear_change:
                level = middle
            else:
                risen = middle
        return None

    def _follow_downhill(self, lowest: Point) -> Point:
        """Double a move for as long as that lowers the loss."""
        while True:
            farther = self._problem.probe(2 * (lowest.values - self._start.values))
            if not farther.loss < lowest.loss:
                return lowest
            lowest = farther

    def _rise(self, point: Point) -> float:
        return float(point.loss) - self._loss

    def _is_clearly_lower(self, point: Point) -> bool:
        gain = -self._rise(point)
        if not gain > 0:
            return False
        # A residual that did not move adds no noise.
        has_moved = point.residuals != self._start.residuals
        return gain > self._clear_change(self._noise * has_moved) / _GAIN_ALLOWANCE

    def _clear_change(self, noise: Tensor) -> float:
        """Return a change of the loss that this noise in the residuals cannot explain."""
        size = self._problem.norm(noise)
        from_noise = NOISE_MARGIN * size * (self._loss**0.5 + size)
        return self._problem.eps**0.5 * self._loss + from_noise


def _largest(values: Tensor) -> float:
    return float(values.abs().max())
