"""Scaling laws, fitted to an application's median run time at each size (processor count).

The laws are Amdahl's (1967), the same with an overhead that grows with the size, and a power law.
Each is fitted to the logarithms of the medians by weighted least squares on a grid. A parametric
bootstrap of the medians gives the uncertainty.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.quantiles import HIGH, LOW

_RESAMPLES = 400
_MOST_RUNS_COUNTED = 200  # at one size; more runs are seldom independent
_LEAST_SCATTER = 0.01  # of log run times; identical runs must not get infinite weight
_SYSTEMATIC_ERROR = 0.02  # added to each median's error, so that a common size cannot dominate
_MEAN_TO_STANDARD_DEVIATION = np.sqrt(np.pi / 2)  # for normal errors

_FINE_GRID_MARGIN = 0.15  # the fine grid reaches this far beyond the fits on the coarse one
_FINE_GRID_POINTS = {1: 300, 2: 70}  # along each axis, by the number of parameters

# A law is trusted only within these bounds. Gains and residuals are differences of log run times.
_SLOPE_SIGNIFICANCE = 0.0025  # the largest share of resamples in which runs may fail to shorten
_LEAST_GAIN = 0.15
_STEEPEST_SLOPE = 1.3  # perfect scaling is 1
_LARGEST_RESIDUAL = 0.25  # as a standard deviation, and also relative to the gain
FEWEST_SIZES_TO_TEST = 4  # fewer can follow a law by accident


class _Form(NamedTuple):
    """The formula of a law, and how it is fitted.

    Attributes:
        time: The run time for a size and the parameters, both relative to the smallest size.
        grid: The coarse grid, with a row for each point and a column for each parameter.
        penalty: Is added to χ², so that a less usual law must fit clearly better.
    """

    parameters: tuple[str, ...]
    time: Callable[..., np.ndarray]
    grid: np.ndarray
    penalty: float


def _amdahl(size: np.ndarray, serial: np.ndarray) -> np.ndarray:
    return serial + (1 - serial) / size


def _amdahl_with_overhead(size: np.ndarray, serial: np.ndarray, overhead: np.ndarray) -> np.ndarray:
    return _amdahl(size, serial) + overhead * (size - 1)


def _power(size: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    return size**-exponent


# Small serial fractions matter most, so they are spaced geometrically.
_SERIAL = np.concatenate([[0], np.geomspace(1e-4, 0.02, 80)[:-1], np.linspace(0.02, 1, 197)])
_OVERHEAD = np.geomspace(1e-7, 0.3, 120)
_EXPONENT = np.linspace(0, 1.2, 241)
LAWS = {
    "Amdahl": _Form(("serial",), _amdahl, _SERIAL[:, None], penalty=0),
    "power": _Form(("exponent",), _power, _EXPONENT[:, None], penalty=2),
    "Amdahl with overhead": _Form(
        ("serial", "overhead"),
        _amdahl_with_overhead,
        np.array([(serial, overhead) for serial in _SERIAL[::3] for overhead in _OVERHEAD]),
        penalty=6,
    ),
}


@dataclass(frozen=True)
class _Medians:
    """The median log run time at each size.

    Attributes:
        sizes: The processor counts, ascending.
        counts: The number of runs at each.
        samples: The medians in the first row, and a resample of them in each further row.
        errors: The standard error of each median.
        scatter: The standard deviation of the log run times of one size.
    """

    sizes: np.ndarray
    counts: np.ndarray
    samples: np.ndarray
    errors: np.ndarray
    scatter: float

    @classmethod
    def of(cls, processors: np.ndarray, log_runs: np.ndarray, seed: int) -> Self:
        sizes, size_of, counts = np.unique(processors, return_inverse=True, return_counts=True)
        counts = counts.clip(max=_MOST_RUNS_COUNTED)
        medians = np.array([np.median(log_runs[processors == size]) for size in sizes])

        # Deviations from a small sample's own median understate the scatter, so scale them up.
        correction = np.sqrt(counts / (counts - 1.5))
        deviations = (log_runs - medians[size_of]) * correction[size_of]
        scatter = max(_MEAN_TO_STANDARD_DEVIATION * abs(deviations).mean(), _LEAST_SCATTER)
        errors = np.sqrt(np.pi / 2 / counts) * scatter  # a median's, for normal errors

        degrees_of_freedom = counts.sum() - len(sizes)
        noise = np.random.default_rng(seed).standard_t(degrees_of_freedom, (_RESAMPLES, len(sizes)))
        samples = np.vstack([medians, medians + noise * errors])
        return cls(sizes, counts, samples, errors, scatter)

    @property
    def relative_sizes(self) -> np.ndarray:
        return self.sizes / self.sizes[0]


class _Fit(NamedTuple):
    """A law's parameters and log base time for each row of `samples`, and the first row's χ²."""

    parameters: np.ndarray
    log_base_times: np.ndarray
    chi_square: float


@dataclass(frozen=True)
class Law:
    """A fitted scaling law, with bootstrap replicates that give its uncertainty.

    The first row of `parameters` and of `log_base_times` is the fit itself. The other rows are fits
    to resampled medians.

    Attributes:
        name: A key of `LAWS`.
        sizes: The processor counts that were seen, ascending.
        log_base_times: The logarithm of the run time in seconds at the smallest size.
        residuals: For each run, the logarithm of its time over the fitted time.
        doubt: Why the runs show no consistent scaling, or empty if they do.
    """

    name: str
    sizes: np.ndarray
    parameters: np.ndarray
    log_base_times: np.ndarray
    residuals: np.ndarray
    doubt: str

    @classmethod
    def fit(cls, processors: np.ndarray, runs: np.ndarray, seed: int) -> Self:
        """Fit the `LAWS` to `runs`, in seconds, and return the one of least penalized χ².

        `processors` holds the size of each run. A law other than Amdahl's is tried only if there
        are more sizes than it has unknowns, so that they can test it.
        """
        log_runs = np.log(runs)
        medians = _Medians.of(processors, log_runs, seed)
        fits = {}
        for name, form in LAWS.items():
            unknowns = len(form.parameters) + 1  # the base time is one too
            if name == "Amdahl" or unknowns < len(medians.sizes):
                fits[name] = _grid_search(form, medians)
        name = min(fits, key=lambda each: fits[each].chi_square + LAWS[each].penalty)

        best = fits[name]
        relative_times = LAWS[name].time(medians.relative_sizes, *best.parameters[0])
        fitted = best.log_base_times[0] + np.log(relative_times)
        residuals = log_runs - fitted[np.searchsorted(medians.sizes, processors)]
        doubt = _doubt(medians, fitted)
        return cls(name, medians.sizes, best.parameters, best.log_base_times, residuals, doubt)

    def usual_parameters(self) -> dict[str, float]:
        """Return the parameters relative to one processor, as they are conventionally given.

        The stored `parameters` are relative to the smallest size seen.
        """
        form = LAWS[self.name]
        smallest = float(self.sizes[0])
        time_on_one = float(form.time(1 / smallest, *self.parameters[0]))
        named = dict(zip(form.parameters, self.parameters[0].tolist(), strict=True))
        if "serial" in named:
            named["serial"] = 1 - (1 - named["serial"]) * smallest / time_on_one
        if "overhead" in named:
            named["overhead"] /= smallest * time_on_one
        return named

    def times(self, processors: np.ndarray) -> np.ndarray:
        """Return median run times in seconds: a row for each fit and a column for each size."""
        relative = _relative_times(LAWS[self.name], processors / self.sizes[0], self.parameters)
        return np.exp(self.log_base_times)[:, None] * relative

    def figures_at(self, sizes: np.ndarray) -> pd.DataFrame:
        """Return `run`, `speedup`, `efficiency` and `cost` at each size, with 90% intervals.

        `run` is in seconds and `cost` in processor-hours. Speedup and efficiency are relative to
        the smallest size seen.
        """
        times = self.times(sizes)
        speedup = self.times(self.sizes[:1]) / times
        figures = {
            "run": times,
            "speedup": speedup,
            "efficiency": speedup * self.sizes[0] / sizes,
            "cost": times * sizes / 3600,
        }
        columns: dict[str, np.ndarray] = {}
        for name, fits in figures.items():
            low, high = np.quantile(fits, [LOW, HIGH], axis=0)
            columns[name] = fits[0]
            columns[f"{name}_low"] = np.minimum(low, fits[0])
            columns[f"{name}_high"] = np.maximum(high, fits[0])
        return pd.DataFrame(columns)


def _relative_times(form: _Form, relative_sizes: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Evaluate a law for each row of `parameters`, with a column for each size."""
    columns = [values[:, None] for values in parameters.T]
    return form.time(relative_sizes, *columns)


def _grid_search(form: _Form, medians: _Medians) -> _Fit:
    """Fit a law to each sample of the medians, on a coarse grid and then on a fine one."""
    coarse = _best_on_grid(form, medians, form.grid).parameters
    low = (1 - _FINE_GRID_MARGIN) * coarse.min(axis=0)
    high = np.minimum((1 + _FINE_GRID_MARGIN) * coarse.max(axis=0), form.grid.max(axis=0))
    axes = np.linspace(low, high, _FINE_GRID_POINTS[len(form.parameters)]).T
    fine_grid = np.column_stack([values.ravel() for values in np.meshgrid(*axes)])
    return _best_on_grid(form, medians, fine_grid)


def _best_on_grid(form: _Form, medians: _Medians, grid: np.ndarray) -> _Fit:
    weights = 1 / (medians.errors**2 + _SYSTEMATIC_ERROR**2)
    curves = np.log(_relative_times(form, medians.relative_sizes, grid))
    # The best base time makes the weighted means equal, so compare both sides without them.
    seen = medians.samples - np.average(medians.samples, axis=1, weights=weights)[:, None]
    modelled = curves - np.average(curves, axis=1, weights=weights)[:, None]
    # The square is multiplied out, which gives all pairs of sample and curve in one product.
    cross_terms = (seen * weights) @ modelled.T
    chi_square = (seen**2 @ weights)[:, None] - 2 * cross_terms + modelled**2 @ weights
    best = chi_square.argmin(axis=1)
    log_base_times = np.average(medians.samples - curves[best], axis=1, weights=weights)
    return _Fit(grid[best], log_base_times, chi_square[0].min())


def _doubt(medians: _Medians, fitted: np.ndarray) -> str:
    """Return why the runs show no consistent scaling, or an empty text if they do.

    A log does not record the size of the problem, so each test looks for a sign that it varied.
    `fitted` holds the law's log run time at each size.
    """
    fastest = int(fitted.argmin())
    gain = fitted[0] - fitted[fastest]
    # The slope of each sample on log-log axes, up to the fastest size.
    falling = slice(0, max(fastest, 1) + 1)
    log_sizes = np.log(medians.relative_sizes[falling])
    lines = np.polyfit(log_sizes, medians.samples.T[falling], 1, w=1 / medians.errors[falling])
    slopes = -lines[0]

    if np.quantile(slopes[1:], _SLOPE_SIGNIFICANCE) <= 0 or gain < _LEAST_GAIN:
        return "more processors do not clearly shorten the runs"
    if slopes[0] > _STEEPEST_SLOPE:
        return "the runs shorten far faster than processors are added"
    if medians.scatter > gain:
        return "runs of one size differ more than the sizes do"

    excess_squares = (medians.samples[0] - fitted) ** 2 - medians.errors**2
    unexplained_variance = np.average(excess_squares, weights=np.sqrt(medians.counts))
    if unexplained_variance <= (_LARGEST_RESIDUAL * min(1, gain)) ** 2:
        return ""
    if len(medians.sizes) < FEWEST_SIZES_TO_TEST:
        return "the run times follow no law that so few sizes can show"
    return "the run times follow no law"
