"""The loop that picks designs, and the acquisition functions that need no objective."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

_MIN_SPACING = 0.05  # between two picks in the unit cube, while other candidates are left
_LEAST_ROOM = 0.01  # so that designs still spread out if constraints keep them all on a face


class Acquisition(ABC):
    """An acquisition function: it scores some candidate designs by what a run of each is worth."""

    @abstractmethod
    def scores(self) -> np.ndarray:
        """Return a score for each candidate. Higher is better."""

    @abstractmethod
    def add(self, position: int) -> None:
        """Take into account that the candidate at this position has been picked."""


def pick(acquisition: Acquisition, count: int, is_open: np.ndarray | None = None) -> list[int]:
    """Pick up to `count` candidates greedily, each the best one given those before it.

    Args:
        acquisition: It scores the candidates.
        count: The number of candidates to pick.
        is_open: Which candidates may be picked; by default all.

    Returns:
        The positions of the picked candidates.
    """
    picked: list[int] = []
    while len(picked) < count:
        if picked:
            acquisition.add(picked[-1])
        scores = acquisition.scores()
        is_left = np.ones(len(scores), bool) if is_open is None else is_open.copy()
        is_left[picked] = False
        if not is_left.any():
            break
        picked.append(int(np.where(is_left, scores, -np.inf).argmax()))
    return picked


class Distance(Acquisition):
    """Scores each candidate by its distance from the nearest design that has been tried.

    Picking by it is farthest-point sampling (Gonzalez, 1985), which needs no model.

    Args:
        points: The candidates, in the unit cube.
        tried: The designs that have been tried, in the same cube.
        weights: A factor for each candidate's score.
        limits: For each candidate, the greatest distance that counts.
    """

    def __init__(
        self,
        points: np.ndarray,
        tried: np.ndarray,
        weights: np.ndarray | None = None,
        limits: np.ndarray | None = None,
    ) -> None:
        self._points = points
        self._weights = np.ones(len(points)) if weights is None else weights
        self._nearest = cdist(points, tried).min(axis=1, initial=np.inf)
        if limits is not None:
            self._nearest = np.minimum(self._nearest, limits)

    def scores(self) -> np.ndarray:
        """Return the weighted distances, or only the weights while nothing has been tried."""
        if np.isinf(self._nearest).all():
            return self._weights
        return self._weights * self._nearest

    def add(self, position: int) -> None:
        """Count the candidate as tried."""
        self._nearest = np.minimum(self._nearest, _distances_from(self._points, position))


def room_within_cube(points: np.ndarray) -> np.ndarray:
    """Return the `limits` that keep `Distance` off the faces of the unit cube.

    A run on a face tells of only half as much of the space as one inside. The factor is that of
    boundary-phobic greedy packing (Nogales Gómez, Pronzato and Rendas, 2021).
    """
    to_nearest_face = np.minimum(points, 1 - points).min(axis=1).clip(_LEAST_ROOM)
    return 2 * np.sqrt(2 * points.shape[1]) * to_nearest_face


class Uncertainty(NamedTuple):
    """What a Gaussian process does not know about one result at the candidates.

    Attributes:
        covariance: The posterior covariance between the candidates.
        noise: The variance of the noise of one run.
        weights: How much the variance at each candidate matters.
    """

    covariance: np.ndarray
    noise: float
    weights: np.ndarray


class VarianceReduction(Acquisition):
    """Scores each candidate by how much its run would lower the variance at all the candidates.

    This is the active learning of Cohn (1996), summed over several results.

    Args:
        points: The candidates, in the unit cube.
        uncertainties: One for each result. Their covariances are updated in place.
        weights: A factor for each candidate's score.
    """

    def __init__(
        self,
        points: np.ndarray,
        uncertainties: list[Uncertainty],
        weights: np.ndarray | None = None,
    ) -> None:
        self._points = points
        self._uncertainties = uncertainties
        self._weights = np.ones(len(points)) if weights is None else weights
        self._is_near_a_pick = np.zeros(len(points), bool)

    def scores(self) -> np.ndarray:
        """Return the reductions. Candidates near an earlier pick rank below all the others."""
        reductions = np.zeros(len(self._points))
        for covariance, noise, weights in self._uncertainties:
            reductions += weights @ covariance**2 / (covariance.diagonal().clip(0) + noise)
        reductions *= self._weights
        # Otherwise one very uncertain corner would draw nearly the same run again and again.
        return np.where(self._is_near_a_pick, reductions - reductions.max(), reductions)

    def add(self, position: int) -> None:
        """Condition the covariances on a run of the candidate, whose result does not matter."""
        self._is_near_a_pick |= _distances_from(self._points, position) <= _MIN_SPACING
        for covariance, noise, _ in self._uncertainties:
            row = covariance[position]
            covariance -= np.outer(row, row / (row[position] + noise))


def _distances_from(points: np.ndarray, position: int) -> np.ndarray:
    return np.linalg.norm(points - points[position], axis=1)
