"""Sample the points of the unit cube that meet some constraints, however few they are.

This is subset simulation (Au and Beck, 2001). A population keeps the half of its points that come
nearest to meeting the constraints, and spreads out again without getting further from them. Its
steps are those of differential evolution (Storn and Price, 1997), so they shrink and turn with the
region.
"""

from collections.abc import Callable

import numpy as np

Violation = Callable[[np.ndarray], np.ndarray]
"""Gives each point's distance from meeting the constraints, which is 0 where it meets them."""

_POPULATION = 400
_MAX_LEVELS = 1000  # each level halves the region
_PATIENCE = 40  # levels without progress, after which the constraints are taken to be impossible
_STEPS_PER_LEVEL = 3
_LAST_STEPS = 20  # to spread over the region, once it is reached
_STEP_SIZES = (1.0, 0.5, 0.2)  # as fractions of the difference between two points
_JUMP_PROBABILITY = 0.1  # that a step also draws one coordinate afresh

_ENOUGH_POINTS = 300  # with fewer different points, the region may consist of isolated ones
_LINES_PER_ROUND = 3000
_MAX_ROUNDS = 20
_MAX_FRUITLESS_ROUNDS = 3  # in a row
_TERNARY_STEPS = 35  # enough to single out one value in a million


def feasible_points(violation: Violation, width: int, generator: np.random.Generator) -> np.ndarray:
    """Return points with `width` coordinates and no violation. There may be none."""
    points = generator.random((_POPULATION, width))
    violations = violation(points)
    medians: list[float] = []
    for _ in range(_MAX_LEVELS):
        median = np.sort(violations)[_POPULATION // 2]
        if len(medians) >= _PATIENCE and median >= medians[-_PATIENCE]:
            break
        medians.append(median)

        # Where most points tie, the few that are better must still take over.
        is_kept = violations < median if violations.min() < median else violations <= median
        copied = generator.choice(np.flatnonzero(is_kept), np.count_nonzero(~is_kept))
        points[~is_kept] = points[copied]
        violations[~is_kept] = violations[copied]

        level = violations.max()
        for _ in range(_STEPS_PER_LEVEL if level > 0 else _LAST_STEPS):
            moved = stepped(points, points, generator)
            moved_violations = violation(moved)
            is_accepted = moved_violations <= level
            points[is_accepted] = moved[is_accepted]
            violations[is_accepted] = moved_violations[is_accepted]
        if level == 0:
            break
    return points[violations == 0]


def stepped(
    points: np.ndarray, population: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Move some coordinates of each point along the difference between two of a population."""
    count, width = points.shape
    differences = generator.choice(population, count) - generator.choice(population, count)
    steps = differences * generator.choice(_STEP_SIZES, (count, 1))
    # Moving few coordinates suits a corner, and moving all keeps a sum as it is.
    shares_moved = generator.choice([min(2 / width, 0.5), 0.5, 1.0], (count, 1))
    is_moved = generator.random(points.shape) < shares_moved
    moved = np.where(is_moved, points + steps, points)

    jumping = np.flatnonzero(generator.random(count) < _JUMP_PROBABILITY)
    coordinates = generator.integers(width, size=len(jumping))
    moved[jumping, coordinates] = generator.random(len(jumping))
    return moved.clip(0, 1)


def with_isolated_points(
    violation: Violation,
    points: np.ndarray,
    distinct: Callable[[np.ndarray], np.ndarray],
    generator: np.random.Generator,
) -> np.ndarray:
    """If `points` are few, add those that steps miss, such as whole numbers with a given product.

    `distinct` leaves out the points that stand for the same design as an earlier one.
    """
    points = distinct(points)
    fruitless_rounds = 0
    for _ in range(_MAX_ROUNDS):
        if len(points) >= _ENOUGH_POINTS or fruitless_rounds == _MAX_FRUITLESS_ROUNDS:
            break
        if len(points):
            starts = generator.choice(points, _LINES_PER_ROUND)
        else:
            starts = generator.random((_LINES_PER_ROUND, points.shape[1]))
        more = distinct(np.vstack([points, _line_search(violation, starts, generator)]))
        fruitless_rounds = 0 if len(more) > len(points) else fruitless_rounds + 1
        points = more
    return points


def _line_search(
    violation: Violation, starts: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Draw one coordinate of each point afresh, and do a ternary search along another.

    Return the points at which the violation has fallen to 0.
    """
    count, width = starts.shape
    rows = np.arange(count)
    drawn = generator.integers(width, size=count)
    searched = (drawn + generator.integers(1, max(width, 2), size=count)) % width
    points = starts.copy()
    # Half of the draws favour small values, as the factors of a product do.
    points[rows, drawn] = generator.random(count) ** generator.choice([1, 4], count)

    def violation_at(positions: np.ndarray) -> np.ndarray:
        points[rows, searched] = positions
        return violation(points)

    low = np.zeros(count)
    high = np.ones(count)
    for _ in range(_TERNARY_STEPS):
        left = (2 * low + high) / 3
        right = (low + 2 * high) / 3
        left_violation = violation_at(left)
        right_violation = violation_at(right)
        low = np.where(left_violation >= right_violation, left, low)
        high = np.where(left_violation <= right_violation, right, high)
    is_feasible = violation_at((low + high) / 2) == 0
    return points[is_feasible]
