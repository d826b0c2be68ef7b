"""Kernels. The Matérn and Gaussian ones take inputs that are divided by their length scales."""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

_MAX_RADIUS = 45.0  # both kernels are below 1e-16 from here on


def distances(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return √5 times the Euclidean distance from each row of `a` to each row of `b`.

    The result has shape (len(a), len(b)). The Matérn 5/2 kernel needs the factor √5.
    """
    left = np.column_stack([-2 * a, (a * a).sum(axis=1), np.ones(len(a))])
    right = np.column_stack([b, np.ones(len(b)), (b * b).sum(axis=1)])
    squares = np.matmul(5 * left, right.T, out=out)
    return np.sqrt(np.abs(squares, out=squares), out=squares)


def matern(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 kernel between the rows of `a` and `b`, shape (len(a), len(b))."""
    radius = distances(a, b)
    values = radius * (1 / 3)
    values += 1
    values *= radius
    values += 1
    values *= np.exp(np.negative(radius, out=radius), out=radius)
    return values


@compiled(fuses=True)
def kernel_sums(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray, gaussian: bool
) -> np.ndarray:
    """Return `matern(points, centres.T) @ weights` without building the kernel matrix.

    `points` has shape (rows, inputs), `centres` (inputs, centres) and `weights` (centres,). With
    `gaussian`, the kernel is exp(−distance²) instead.
    """
    sums, terms = np.empty(len(points)), np.empty(len(weights))
    grouped = len(centres) // 4 * 4
    for row, point in enumerate(points):
        terms[:] = 0
        for axis in range(0, grouped, 4):  # four inputs a pass, since memory is the bottleneck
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
            r = min(terms[k], _MAX_RADIUS)
            total += weights[k] * (1 + slope * r * (1 + r * (1 / 3))) * _negative_exp(r)
        sums[row] = total
    return sums


@compiled(fuses=True)
def product_kernel(
    a: np.ndarray, b: np.ndarray, shares: np.ndarray, stretches: np.ndarray
) -> np.ndarray:
    """Return the product over the inputs of 1 − share + share·exp(−stretch·|a − b|)."""
    values = np.ones((len(a), len(b)))
    for axis in range(len(shares)):
        share, column = shares[axis], b[:, axis] * stretches[axis]
        for row in range(len(a)):
            point = a[row, axis] * stretches[axis]
            for k in range(len(b)):
                radius = min(abs(point - column[k]), _MAX_RADIUS)
                values[row, k] *= 1 - share + share * _negative_exp(radius)
    return values


@compiled(fuses=True)
def product_slopes(
    x: np.ndarray, shares: np.ndarray, stretches: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the gradient of the sum of `weights` times the logarithm of `product_kernel`.

    Its rows are for the logits of the shares, and for the logarithms of the stretches.
    """
    slopes = np.zeros((2, len(shares)))
    for axis in range(len(shares)):
        share, column, by_share, by_stretch = shares[axis], x[:, axis] * stretches[axis], 0.0, 0.0
        for row in range(len(x)):
            for k in range(len(x)):
                radius = min(abs(column[row] - column[k]), _MAX_RADIUS)
                decay = _negative_exp(radius)
                weight = weights[row, k] / (1 - share + share * decay)
                by_share += weight * (decay - 1)
                by_stretch -= weight * radius * decay
        slopes[0, axis], slopes[1, axis] = by_share * share * (1 - share), by_stretch * share
    return slopes


@inlined
def _negative_exp(radius: float) -> float:
    """Return exp(−radius) to 13 decimals. Unlike `np.exp`, Numba can vectorize this."""
    x = radius * (-1 / 512)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(9):
        value *= value
    return value
