"""The arithmetic of the kernels, as functions of plain arrays.

A point is a row of inputs, each divided by its length scale. The loops are compiled, because NumPy
would pass over a large matrix once for every operation.
"""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined

_MAX_RADIUS = 45.0  # every kernel here is below 1e-16 from this radius on
_SQUARINGS = 9  # in `negative_exp`; enough to make its short series exact to 13 decimals
# The product of two such exponentials is finite. Fitted points lie within 202 of their centre.
_MAX_EXPONENT = 350.0
_BLOCK_ENTRIES = 100_000  # of a matrix; so many stay in the processor's cache
_TILE = 8  # the numbers in one line of that cache


def row_blocks(rows: int) -> list[slice]:
    """Split the rows of a square matrix into blocks that are small enough for the cache."""
    step = max(_BLOCK_ENTRIES // rows, _TILE)
    return [slice(start, start + step) for start in range(0, rows, step)]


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
    total = 0.0
    by_point = np.empty_like(points)
    for block in row_blocks(len(points)):
        slopes = squared_distances(points[block], points)
        total += _squares_to_slopes(slopes.ravel(), sensitivity[block].ravel())
        # For each point, the sum over the others of the slope times the difference between the two.
        by_point[block] = slopes.sum(axis=1)[:, None] * points[block] - slopes @ points
    return variance * total, 2 * variance * by_point


def matern_jacobian(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Differentiate `matern(points, points) @ weights`.

    The first column is the derivative by the log of the variance. Each other is the one by the log
    of an inverse length scale.
    """
    # That is the sum over b of slope · weight · (a − b)², which is multiplied out.
    powers = np.column_stack([np.ones(len(points)), points, points**2])
    sums = np.empty_like(powers)
    by_variance = np.empty(len(points))
    for block in row_blocks(len(points)):
        slopes = squared_distances(points[block], points)
        _rows_to_slopes(slopes, weights, by_variance[block])
        sums[block] = slopes @ powers
    of_ones, of_points, of_squares = np.hsplit(sums, [1, 1 + points.shape[1]])
    by_scale = points**2 * of_ones - 2 * points * of_points + of_squares
    return np.column_stack([by_variance, by_scale])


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
def _rows_to_slopes(squares: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    """Apply `_squares_to_slopes` to each row with the same weights, and keep what it returns."""
    for row in range(len(squares)):
        totals[row] = _squares_to_slopes(squares[row], weights)


@compiled(allocates=False)
def inverse_to_sensitivity(matrix: np.ndarray, weights: np.ndarray) -> None:
    """Replace the upper triangle of K⁻¹ by the whole of (weights · weightsᵀ − K⁻¹) / 2."""
    size = len(weights)
    # A few rows at a time, so that each cache line of the lower triangle is fetched only once.
    for start in range(0, size, _TILE):
        for column in range(start, size):
            for row in range(start, min(start + _TILE, column + 1)):
                value = (weights[row] * weights[column] - matrix[row, column]) / 2
                matrix[row, column] = value
                matrix[column, row] = value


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


def anova(
    a: np.ndarray, b: np.ndarray, shares: np.ndarray, inverse_length_scale: np.ndarray
) -> np.ndarray:
    """Return the product over the inputs of 1 − share + share · exp(−|a − b| / length scale)."""
    # exp(−|a − b|) is the lesser of exp(a) / exp(b) and its reciprocal, so a pair needs no `exp`.
    centre = (b.min(axis=0) + b.max(axis=0)) / 2
    of_a = _exponentials((a - centre) * inverse_length_scale)
    of_b = _exponentials((b - centre) * inverse_length_scale)
    values = np.ones((len(a), len(b)))
    _multiply_by_anova(values, of_a, of_b, 1 / of_b, shares)
    return values


def log_anova_gradient(
    x: np.ndarray, shares: np.ndarray, inverse_length_scale: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Differentiate the sum of `weights * log(anova(x, x, ...))`. `weights` must be symmetric.

    The result is the gradient by the logits of the shares, followed by the gradient by the
    logarithms of the inverse length scales.
    """
    centre = (x.min(axis=0) + x.max(axis=0)) / 2
    points = (x - centre) * inverse_length_scale
    growth = _exponentials(points)
    sums = np.empty((2, len(shares)))
    _fill_anova_sums(points.T.copy(), growth, 1 / growth, shares, weights, sums)
    by_share, by_scale = 2 * sums  # each pair counts twice, and the diagonal adds nothing
    return np.append(by_share * shares * (1 - shares), by_scale * shares)


def _exponentials(points: np.ndarray) -> np.ndarray:
    """Return the exponentials of the coordinates, shape (inputs, points)."""
    return np.exp(points.T.copy().clip(-_MAX_EXPONENT, _MAX_EXPONENT))


@compiled(allocates=False, fuses=True)
def _multiply_by_anova(
    values: np.ndarray, of_a: np.ndarray, of_b: np.ndarray, by_b: np.ndarray, shares: np.ndarray
) -> None:
    """Multiply by each input's factor, given the `_exponentials` and the reciprocals of b's."""
    for row in range(len(values)):
        for axis in range(len(shares)):
            share = shares[axis]
            own = of_a[axis, row]
            by_own = 1 / own
            for k in range(values.shape[1]):
                decay = min(own * by_b[axis, k], by_own * of_b[axis, k])
                values[row, k] *= 1 - share + share * decay


@compiled(allocates=False, fuses=True)
def _fill_anova_sums(
    points: np.ndarray,
    growth: np.ndarray,
    reciprocals: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Write each input's two sums over the pairs below the diagonal into a column of `sums`.

    `points`, their exponentials `growth` and the `reciprocals` of those have a row for each input.
    """
    for axis in range(len(shares)):
        share = shares[axis]
        by_share = 0.0
        by_scale = 0.0
        for row in range(len(weights)):
            point = points[axis, row]
            own = growth[axis, row]
            by_own = reciprocals[axis, row]
            for k in range(row):
                decay = min(own * reciprocals[axis, k], by_own * growth[axis, k])
                weight = weights[row, k] / (1 - share + share * decay)
                by_share += weight * (decay - 1)
                by_scale -= weight * abs(point - points[axis, k]) * decay
        sums[0, axis] = by_share
        sums[1, axis] = by_scale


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
