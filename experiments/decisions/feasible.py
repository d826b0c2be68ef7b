"""Sample the points of the unit cube that meet some constraints, however few they are.

This is subset simulation (Au and Beck, 2001): a population keeps the half of its points that come
nearest to meeting the constraints, and spreads out again without getting further from them. Its
steps are those of differential evolution, so they shrink and turn with the region.
"""

from collections.abc import Callable

import numpy as np

Excess = Callable[[np.ndarray], np.ndarray]
"""Gives each point's distance from meeting the constraints, which is 0 where it meets them."""

_POPULATION = 400
_MOST_LEVELS = 1000
_PATIENCE = 40  # levels without progress
_STEPS_A_LEVEL = 3
_LAST_STEPS = 20  # to spread over the region, once it is reached
_STEP_SIZES = (1.0, 0.5, 0.2)  # as shares of the difference between two points
_TERNARY_STEPS = 35  # enough to single out one value in a million
_JUMPS = 0.1  # the share of steps that also draw one coordinate afresh


def feasible_points(excess: Excess, width: int, generator: np.random.Generator) -> np.ndarray:
    """Return points with `width` coordinates and no excess. There are none if none is found."""
    points = generator.random((_POPULATION, width))
    excesses = excess(points)
    levels: list[float] = []
    for _ in range(_MOST_LEVELS):
        level = np.sort(excesses)[_POPULATION // 2]
        is_stuck = len(levels) >= _PATIENCE and level >= levels[-_PATIENCE]
        if is_stuck:
            break
        levels.append(level)
        # Where most points tie, the few that are better must still take over.
        is_kept = excesses < level if excesses.min() < level else excesses <= level
        copied = generator.choice(np.flatnonzero(is_kept), np.count_nonzero(~is_kept))
        points[~is_kept] = points[copied]
        excesses[~is_kept] = excesses[copied]
        level = excesses.max()
        for _ in range(_STEPS_A_LEVEL if level > 0 else _LAST_STEPS):
            moved = stepped(points, points, generator)
            moved_excesses = excess(moved)
            is_accepted = moved_excesses <= level
            points[is_accepted] = moved[is_accepted]
            excesses[is_accepted] = moved_excesses[is_accepted]
        if level == 0:
            break
    return points[excesses == 0]


def stepped(
    points: np.ndarray, population: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Move some coordinates of each point along the difference between two of a population."""
    count, width = points.shape
    differences = generator.choice(population, count) - generator.choice(population, count)
    steps = differences * generator.choice(_STEP_SIZES, (count, 1))
    # Moving few coordinates suits a corner, and moving all keeps a sum as it is.
    shares_moved = generator.choice([min(2 / width, 0.5), 0.5, 1.0], (count, 1))
    moved = points + steps * (generator.random(points.shape) < shares_moved)
    jumping = np.flatnonzero(generator.random(count) < _JUMPS)
    moved[jumping, generator.integers(width, size=len(jumping))] = generator.random(len(jumping))
    return moved.clip(0, 1)


def repaired(excess: Excess, points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw one coordinate of each point afresh, and search along another for the least excess.

    This reaches isolated points, such as the whole numbers with a given product, which steps miss.
    """
    count, width = points.shape
    rows = np.arange(count)
    drawn = generator.integers(width, size=count)
    searched = (drawn + generator.integers(1, max(width, 2), size=count)) % width
    points = points.copy()
    # Half of the draws favour small values, as the factors of a product do.
    points[rows, drawn] = generator.random(count) ** generator.choice([1, 4], count)

    def excess_at(places: np.ndarray) -> np.ndarray:
        points[rows, searched] = places
        return excess(points)

    low = np.zeros(count)
    high = np.ones(count)
    for _ in range(_TERNARY_STEPS):
        left = (2 * low + high) / 3
        right = (low + 2 * high) / 3
        left_excess = excess_at(left)
        right_excess = excess_at(right)
        low = np.where(left_excess >= right_excess, left, low)
        high = np.where(left_excess <= right_excess, right, high)
    return points[excess_at((low + high) / 2) == 0]
