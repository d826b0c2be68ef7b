"""Kernels, on inputs that are already divided by their length scales."""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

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


@compiled(fuses=True)
def kernel_sums(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray, gaussian: bool
) -> np.ndarray:
    """`matern(points, centres.T) @ weights`, or the same of a Gaussian kernel, with no matrix."""
    sums, terms = np.empty(len(points)), np.empty(len(weights))
    grouped = len(centres) // 4 * 4
    for row, point in enumerate(points):
        terms[:] = 0
        for axis in range(0, grouped, 4):  # storing the terms costs more than computing them
            a, b, c, d = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
            for k in range(len(terms)):
                pair = (a - centres[axis, k]) ** 2 + (b - centres[axis + 1, k]) ** 2
                terms[k] += pair + (c - centres[axis + 2, k]) ** 2 + (d - centres[axis + 3, k]) ** 2
        for axis in range(grouped, len(centres)):
            a = point[axis]
            for k in range(len(terms)):
                terms[k] += (a - centres[axis, k]) ** 2
        if not gaussian:
            for k in range(len(terms)):
                terms[k] = np.sqrt(5 * terms[k])
        total, slope = 0.0, 0.0 if gaussian else 1.0
        for k in range(len(terms)):
            far = min(terms[k], _FARTHEST)
            total += weights[k] * (1 + slope * far * (1 + far * (1 / 3))) * _decay(far)
        sums[row] = total
    return sums


@inlined
def _decay(far: float) -> float:
    """exp(−far) to 13 decimals. Unlike the library's, this one is computed several at a time."""
    x = far * (-1 / 512)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(9):
        value *= value
    return value
