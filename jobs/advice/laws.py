"""Scaling laws, fitted to an application's median run time at each size (processor count)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_RESAMPLES, _MOST_RUNS_COUNTED = 400, 200
_SERIAL = np.concatenate([[0], np.geomspace(1e-4, 0.02, 80)[:-1], np.linspace(0.02, 1, 197)])
_OVERHEAD = np.geomspace(1e-7, 0.3, 120)
# For each law: its parameters' names, their grid, and the run time relative to the smallest size.
LAWS: dict[str, tuple[tuple[str, ...], np.ndarray, Callable[..., np.ndarray]]] = {
    "Amdahl": (("serial",), _SERIAL[:, None], lambda size, serial: serial + (1 - serial) / size),
    "power": (("exponent",), np.linspace(0, 1.2, 241)[:, None], lambda size, power: size**-power),
    "Amdahl with overhead": (
        ("serial", "overhead"),
        np.array([(serial, overhead) for serial in _SERIAL[::3] for overhead in _OVERHEAD]),
        lambda size, serial, overhead: serial + (1 - serial) / size + overhead * (size - 1),
    ),
}
_COMPLEXITY_PENALTY = {"Amdahl": 0, "power": 2, "Amdahl with overhead": 6}  # added to χ²
_LEAST_SCATTER, _MOST_MISFIT = 0.01, 0.25  # standard deviations of the log run time
_SUPERLINEAR = 1.3


@dataclass(frozen=True)
class Law:
    """A fitted scaling law, with bootstrap replicates that give its uncertainty.

    The first row of `parameters` and of `levels` is the fit itself. The other rows are fits to
    resampled medians.

    Attributes:
        name: A key of `LAWS`.
        sizes: The processor counts that were seen, ascending.
        levels: The logarithm of the run time in seconds at the smallest size.
        residuals: For each run, the logarithm of its time over the fitted time.
        doubt: Why the runs show no consistent scaling, or empty if they do.
    """

    name: str
    sizes: np.ndarray
    parameters: np.ndarray
    levels: np.ndarray
    residuals: np.ndarray
    doubt: str

    @classmethod
    def fit(cls, processors: np.ndarray, runs: np.ndarray, seed: int) -> Self:
        """Fit the `LAWS` to `runs`, in seconds, and return the one of least penalized χ².

        `processors` holds the size of each run. A law other than Amdahl's is tried only if there
        are enough sizes to test it.
        """
        sizes, size_of, counts = np.unique(processors, return_inverse=True, return_counts=True)
        logs, counts = np.log(runs), counts.clip(max=_MOST_RUNS_COUNTED)
        medians = np.array([np.median(logs[size_of == place]) for place in range(len(sizes))])
        # Deviations from a small sample's own median understate the scatter, so scale them up.
        within = (logs - medians[size_of]) * np.sqrt(counts / (counts - 1.5))[size_of]
        scatter = max(np.sqrt(np.pi / 2) * abs(within).mean(), _LEAST_SCATTER)
        errors = np.sqrt(np.pi / 2 / counts) * scatter  # the standard error of each median
        generator = np.random.default_rng(seed)
        draws = generator.standard_t(counts.sum() - len(sizes), (_RESAMPLES, len(sizes))) * errors
        observed, relative = np.vstack([medians, medians + draws]), sizes / sizes[0]
        weights = 1 / (errors**2 + 0.02**2)  # the added 2% keeps a common size from dominating
        fits = {
            name: _grid_search(name, relative, observed, weights)
            for name in LAWS
            if len(LAWS[name][0]) < len(sizes) - 1 or name == "Amdahl"
        }
        name = min(fits, key=lambda each: fits[each][2] + _COMPLEXITY_PENALTY[each])
        parameters, levels, _ = fits[name]
        fitted = levels[0] + np.log(LAWS[name][2](relative, *parameters[0]))
        doubt = _doubt(relative, observed, fitted, errors, scatter, counts)
        return cls(name, sizes, parameters, levels, logs - fitted[size_of], doubt)

    def usual_parameters(self) -> dict[str, float]:
        """Return the parameters relative to one processor, as they are conventionally given.

        The stored `parameters` are relative to the smallest size seen.
        """
        named = dict(zip(LAWS[self.name][0], self.parameters[0].tolist(), strict=True))
        alone = float(LAWS[self.name][2](1 / self.sizes[0], *self.parameters[0]))
        if "serial" in named:
            named["serial"] = 1 - (1 - named["serial"]) * float(self.sizes[0]) / alone
        if "overhead" in named:
            named["overhead"] /= float(self.sizes[0]) * alone
        return named

    def times(self, processors: np.ndarray) -> np.ndarray:
        """Return median run times in seconds: a row for each fit and a column for each size."""
        shape = LAWS[self.name][2](processors / self.sizes[0], *self.parameters.T[:, :, None])
        return np.exp(self.levels)[:, None] * shape

    def figures_at(self, sizes: np.ndarray) -> pd.DataFrame:
        """Return `run`, `speedup`, `efficiency` and `cost` at each size, with 90% intervals.

        `run` is in seconds and `cost` in processor-hours. Speedup and efficiency are relative to
        the smallest size seen.
        """
        times = self.times(sizes)
        speedup = self.times(self.sizes[:1]) / times
        values = {"run": times, "speedup": speedup, "efficiency": speedup * self.sizes[0] / sizes}
        columns: dict[str, np.ndarray] = {}
        for name, fits in (values | {"cost": times * sizes / 3600}).items():
            low, high = np.quantile(fits, [0.05, 0.95], axis=0)
            columns[name] = fits[0]
            columns[f"{name}_low"] = np.minimum(low, fits[0])
            columns[f"{name}_high"] = np.maximum(high, fits[0])
        return pd.DataFrame(columns)


def _grid_search(
    name: str, relative: np.ndarray, observed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit a law to each row of `observed` log run times, on a coarse grid and then a fine one.

    Return each row's parameters and level of least χ², and the first row's χ².
    """
    _, coarse_grid, time = LAWS[name]

    def best_on(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        shapes = np.log(time(relative, *grid.T[:, :, None]))
        seen, drawn = (each - np.average(each, 1, weights)[:, None] for each in (observed, shapes))
        misfits = (seen**2 @ weights)[:, None] - 2 * (seen * weights) @ drawn.T + drawn**2 @ weights
        best = misfits.argmin(axis=1)
        return grid[best], np.average(observed - shapes[best], 1, weights), misfits[0].min()

    coarse = best_on(coarse_grid)[0]
    low = 0.85 * coarse.min(axis=0)
    high = np.minimum(1.15 * coarse.max(axis=0), coarse_grid.max(axis=0))
    axes = np.meshgrid(*np.linspace(low, high, 300 if coarse.shape[1] == 1 else 70).T)
    return best_on(np.column_stack([each.ravel() for each in axes]))


def _doubt(
    relative: np.ndarray,
    observed: np.ndarray,
    fitted: np.ndarray,
    errors: np.ndarray,
    scatter: float,
    counts: np.ndarray,
) -> str:
    """Return why the runs show no consistent scaling, or an empty text if they do.

    A log does not record the size of the problem, so each test looks for a sign that it varied.
    """
    fastest, medians = int(fitted.argmin()), observed[0]
    gain = fitted[0] - fitted[fastest]
    falling = slice(0, max(fastest, 1) + 1)
    lines = np.polyfit(np.log(relative[falling]), observed.T[falling], 1, w=1 / errors[falling])
    slopes = -lines[0]
    if np.quantile(slopes[1:], 0.0025) <= 0 or gain < 0.15:
        return "more processors do not clearly shorten the runs"
    if slopes[0] > _SUPERLINEAR:
        return "the runs shorten far faster than processors are added"
    if scatter > gain:
        return "runs of one size differ more than the sizes do"
    unexplained = np.average((medians - fitted) ** 2 - errors**2, weights=np.sqrt(counts))
    if unexplained > min(_MOST_MISFIT, gain / 4) ** 2:
        return "the run times follow no law" + " that so few sizes can show" * (len(errors) < 4)
    return ""
