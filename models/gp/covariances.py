"""The arithmetic of the kernels, as functions of plain arrays.

A point is a row of inputs, each divided by its length scale. The loops are compiled, because NumPy
would pass over a large matrix once for every operation.
"""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

_MAX_RADIUS = 45.0  # every kernel here is below 1e-16 from this radius on
_SQUARINGS = 9  # in `negative_exp`; enough to make its short series exact to 13 decimals


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distance from each row of `a` to each row of `b`."""
    # |a − b|² = −2 a·b + |a|² + |b|², which one matrix product gives for all the pairs.
    left = np.ones((len(a), a.shape[1] + 2))
    left[:, :-2] = -2 * a
    left[:, -2] = (a * a).sum(axis=1)
    right = np.ones((len(b), b.shape[1] + 2))
    right[:, :-2] = b
    right[:, -1] = (b * b).sum(axis=1)
    squares = left @ right.T
    return np.abs(squares, out=squares)  # rounding can make a zero negative


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each row of `a` to each row of `b`."""
    squares = squared_distances(a, b)
    return np.sqrt(squares, out=squares)


def matern(a: np.ndarray, b: np.ndarray, variance: float = 1.0) -> np.ndarray:
    """Return the Matérn 5/2 covariance between two sets of points, shape (len(a), len(b))."""
    matrix = squared_distances(a, b)
    _squares_to_matern(matrix.ravel(), float(variance))
    return matrix


def matern_gradient(
    points: np.ndarray, variance: float, sensitivity: np.ndarray
) -> tuple[float, np.ndarray]:
    """Differentiate the sum of `sensitivity * matern(points, points, variance)`.

    `sensitivity` must be symmetric.

    Returns:
        The derivative by the log of the variance, and the gradient by the points, in their shape.
    """
    slopes = squared_distances(points, points)
    total = _squares_to_slopes(slopes.ravel(), sensitivity.ravel())
    # For each point, the sum over the others of the slope times the difference between the two.
    by_point = slopes.sum(axis=1)[:, None] * points - slopes @ points
    return variance * total, 2 * variance * by_point


@compiled(fuses=True)
def _squares_to_matern(squares: np.ndarray, variance: float) -> None:
    """Replace each squared distance by the covariance at that distance."""
    for pair in range(len(squares)):
        radius = _matern_radius(squares[pair])
        squares[pair] = variance * _matern_polynomial(radius) * negative_exp(radius)


@compiled(fuses=True)
def _squares_to_slopes(squares: np.ndarray, weights: np.ndarray) -> float:
    """Replace each squared distance by the kernel's weighted slope, divided by the distance.

    Return the weighted sum of the kernel itself.
    """
    total = 0.0
    for pair in range(len(squares)):
        radius = _matern_radius(squares[pair])
        weighted_decay = weights[pair] * negative_exp(radius)
        total += _matern_polynomial(radius) * weighted_decay
        squares[pair] = -5 / 3 * (1 + radius) * weighted_decay
    return total


@compiled(fuses=True)
def kernel_sums(
    points: np.ndarray, centres: np.ndarray, weights: np.ndarray, gaussian: bool
) -> np.ndarray:
    """Return `matern(points, centres.T) @ weights` without building the kernel matrix.

    `points` has shape (rows, inputs), `centres` (inputs, centres) and `weights` (centres,). With
    `gaussian`, the kernel is exp(−distance²) instead.
    """
    sums = np.empty(len(points))
    squares = np.empty(len(weights))
    for row in range(len(points)):
        _fill_squared_distances(points[row], centres, squares)
        total = 0.0
        if gaussian:
            for k in range(len(squares)):
                total += weights[k] * negative_exp(min(squares[k], _MAX_RADIUS))
        else:
            for k in range(len(squares)):
                radius = _matern_radius(squares[k])
                total += weights[k] * _matern_polynomial(radius) * negative_exp(radius)
        sums[row] = total
    return sums


@inlined
def _fill_squared_distances(point: np.ndarray, centres: np.ndarray, squares: np.ndarray) -> None:
    """Write the squared distance from `point` to each column of `centres` into `squares`."""
    squares[:] = 0
    # Memory is the bottleneck, so each pass over `squares` adds four inputs.
    grouped = len(centres) // 4 * 4
    for axis in range(0, grouped, 4):
        first = point[axis]
        second = point[axis + 1]
        third = point[axis + 2]
        fourth = point[axis + 3]
        for k in range(len(squares)):
            part = (first - centres[axis, k]) ** 2 + (second - centres[axis + 1, k]) ** 2
            part += (third - centres[axis + 2, k]) ** 2 + (fourth - centres[axis + 3, k]) ** 2
            squares[k] += part
    for axis in range(grouped, len(centres)):
        value = point[axis]
        for k in range(len(squares)):
            squares[k] += (value - centres[axis, k]) ** 2


@compiled(fuses=True)
def anova(
    a: np.ndarray, b: np.ndarray, shares: np.ndarray, inverse_length_scale: np.ndarray
) -> np.ndarray:
    """Return the product over the inputs of 1 − share + share · exp(−|a − b| / length scale)."""
    values = np.ones((len(a), len(b)))
    for axis in range(len(shares)):
        share = shares[axis]
        column = b[:, axis] * inverse_length_scale[axis]
        for row in range(len(a)):
            point = a[row, axis] * inverse_length_scale[axis]
            for k in range(len(b)):
                radius = min(abs(point - column[k]), _MAX_RADIUS)
                values[row, k] *= 1 - share + share * negative_exp(radius)
    return values


@compiled(fuses=True)
def log_anova_gradient(
    x: np.ndarray, shares: np.ndarray, inverse_length_scale: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Differentiate the sum of `weights * log(anova(x, x, ...))`.

    The first row of the result is the gradient by the logits of the shares. The second is the
    gradient by the logarithms of the inverse length scales.
    """
    gradient = np.zeros((2, len(shares)))
    for axis in range(len(shares)):
        share = shares[axis]
        column = x[:, axis] * inverse_length_scale[axis]
        by_share = 0.0
        by_scale = 0.0
        for row in range(len(x)):
            for k in range(len(x)):
                radius = min(abs(column[row] - column[k]), _MAX_RADIUS)
                decay = negative_exp(radius)
                weight = weights[row, k] / (1 - share + share * decay)
                by_share += weight * (decay - 1)
                by_scale -= weight * radius * decay
        gradient[0, axis] = by_share * share * (1 - share)
        gradient[1, axis] = by_scale * share
    return gradient


@inlined
def _matern_radius(squared_distance: float) -> float:
    """Return r, which is √5 times the distance. The kernel is (1 + r + r² / 3) · exp(−r)."""
    return min(np.sqrt(5 * squared_distance), _MAX_RADIUS)


@inlined
def _matern_polynomial(radius: float) -> float:
    return 1 + radius * (1 + radius * (1 / 3))


@inlined
def negative_exp(radius: float) -> float:
    """Return exp(−radius), by scaling and squaring. Unlike `np.exp`, Numba can vectorize this."""
    x = radius * (-1 / 2**_SQUARINGS)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    for _ in range(_SQUARINGS):
        value *= value
    return value
