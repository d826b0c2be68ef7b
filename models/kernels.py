"""Kernels, on inputs that are already divided by their length scales."""

import numpy as np

from somebus_sim.compilation import compiled, part

_FARTHEST = 45.0  # either kernel is below 1e-16 here


def distances(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Euclidean, times √5."""
    left = np.column_stack([-2 * a, (a * a).sum(axis=1), np.ones(len(a))])
    right = np.column_stack([b, np.ones(len(b)), (b * b).sum(axis=1)])
    squares = np.matmul(5 * left, right.T, out=out)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of smoothness 5/2."""
    far = distances(a, b)
    values = far * (1 / 3)
    values += 1
    values *= far
    values += 1
    values *= np.exp(np.negative(far, out=far), out=far)
    return values


@compiled()
def kernel_sums(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray, gaussian: bool
) -> np.ndarray:
    """`matern(points, centres.T) @ weights`, or the same of a Gaussian kernel, with no matrix."""
    sums, terms = np.empty(len(points)), np.empty(len(weights))
    for row, point in enumerate(points):
        terms[:] = 0
        for axis, place in enumerate(point):
            for centre in range(len(terms)):
                terms[centre] += (place - centres[axis, centre]) ** 2
        for centre in range(len(terms)):
            far = min(terms[centre] if gaussian else np.sqrt(5 * terms[centre]), _FARTHEST)
            shape = 1.0 if gaussian else 1 + far * (1 + far * (1 / 3))
            terms[centre] = shape * _decay(far)
        sums[row] = terms @ weights
    return sums


@part
def _decay(far: float) -> float:
    """exp(−far) to 13 digits. Unlike the library's, this one is computed eight at a time."""
    x, value = -far / 128, 1.0
    for order in range(12, 0, -1):
        value = 1 + value * (x * (1 / order))
    for _ in range(7):
        value *= value
    return value
