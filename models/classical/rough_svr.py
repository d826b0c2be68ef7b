"""Solve a support vector regression roughly, which is enough to rank its settings in a search.

The method is sequential minimal optimization with the second-order choice of Fan, Chen and Lin
(2005), as in scikit-learn's `SVR`. That one is built for tables whose kernel matrix does not fit in
memory. With the whole matrix at hand, and one coefficient for each row, a step is much cheaper.

The coefficients β minimize βᵀKβ / 2 − yᵀβ + ε Σ|β|. They sum to 0, and lie within ±C.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from somebus_sim.models.gp.covariances import squared_distances
from somebus_sim.support.compilation import compiled, inlined

# That of `SVR` is ten times stricter. It takes three times the steps, and moves a test error by
# about 1% at most, which is far less than that error's uncertainty.
_TOLERANCE = 0.01
_MAX_ROWS = 2000  # the kernel matrix then takes 32 MB
_MAX_STEPS = 10_000_000  # only a guard against rounding that never lets the solver end
_LEAST_CURVATURE = 1e-12  # two equal rows have none


def can_solve(settings: Mapping[str, Any], rows: int) -> bool:
    """Say whether `rough_predictions` can stand in for an `SVR` with these settings."""
    is_gaussian = settings["kernel"] == "rbf" and isinstance(settings["gamma"], Real)
    has_usual_kernel = is_gaussian or settings["kernel"] == "linear"
    stops_as_usual = settings["max_iter"] == -1 and settings["tol"] <= _TOLERANCE
    return has_usual_kernel and stops_as_usual and rows <= _MAX_ROWS


def rough_predictions(
    settings: Mapping[str, Any], x: np.ndarray, y: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Return about what `SVR(**settings).fit(x, y).predict(test)` does, for a standardized `y`."""
    kernel = _kernel(settings, x, x)
    coefficients = np.zeros(len(y))
    cost = float(settings["C"])
    epsilon = float(settings["epsilon"])
    rising = np.full(len(y), -epsilon)
    falling = np.full(len(y), epsilon)
    diagonal = kernel.diagonal().copy()
    intercept = _solve(kernel, diagonal, cost, epsilon, coefficients, y.copy(), rising, falling)
    return _kernel(settings, test, x) @ coefficients + intercept


def _kernel(settings: Mapping[str, Any], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if settings["kernel"] == "linear":
        return a @ b.T
    exponents = squared_distances(a, b)
    exponents *= -settings["gamma"]
    return np.exp(exponents, out=exponents)


@compiled(allocates=False, fuses=True)
def _solve(
    kernel: np.ndarray,
    diagonal: np.ndarray,
    cost: float,
    epsilon: float,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
) -> float:
    """Optimize the coefficients in place, and return the intercept.

    `residuals` is y − Kβ. The objective falls at the rate residual + `rising` as a coefficient
    rises, and grows at the rate residual + `falling` as one falls. Each step raises one coefficient
    and lowers another by as much.
    """
    highest = 0.0
    for _ in range(_MAX_STEPS):
        up = 0
        highest = -np.inf
        for row in range(len(residuals)):
            if residuals[row] + rising[row] > highest:
                highest = residuals[row] + rising[row]
                up = row

        # The best partner is the one with which a Newton step gains most.
        down = 0
        best_gain = 0.0
        step = 0.0
        gap = 0.0
        for row in range(len(residuals)):
            slope = max(highest - residuals[row] - falling[row], 0.0)
            curvature = max(diagonal[up] + diagonal[row] - 2 * kernel[up, row], _LEAST_CURVATURE)
            gap = max(gap, slope)
            if slope * slope > best_gain * curvature:
                step = slope / curvature
                best_gain = slope * step
                down = row
        if gap < _TOLERANCE:
            break

        step = min(step, _room(coefficients[up], cost), _room(-coefficients[down], cost))
        coefficients[up] += step
        coefficients[down] -= step
        for row in range(len(residuals)):
            residuals[row] -= step * (kernel[up, row] - kernel[down, row])
        for row in (up, down):
            rising[row] = _penalty(coefficients[row], cost, epsilon)
            falling[row] = -_penalty(-coefficients[row], cost, epsilon)

    # The intercept lies between the best rates of the two directions.
    lowest = np.inf
    for row in range(len(residuals)):
        lowest = min(lowest, residuals[row] + falling[row])
    return (highest + lowest) / 2


@inlined
def _room(coefficient: float, cost: float) -> float:
    """Return how far a coefficient can rise before it meets 0 or its bound."""
    return -coefficient if coefficient < 0 else cost - coefficient


@inlined
def _penalty(coefficient: float, cost: float, epsilon: float) -> float:
    """Return the rate at which ε|β| falls as a coefficient rises, or −∞ if it cannot rise."""
    if coefficient >= cost:
        return -np.inf
    return epsilon if coefficient < 0 else -epsilon
