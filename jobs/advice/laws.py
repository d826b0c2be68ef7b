"""Scaling laws, fitted to the median run time at each size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_RESAMPLES, _RUNS_A_SIZE = 400, 200
_SERIAL = np.concatenate([[0], np.geomspace(1e-4, 0.02, 80)[:-1], np.linspace(0.02, 1, 197)])
_OVERHEAD = np.geomspace(1e-7, 0.3, 120)
# Each law is its parameters' names, the values tried, and its time at a relative size.
LAWS: dict[str, tuple[tuple[str, ...], np.ndarray, Callable[..., np.ndarray]]] = {
    "Amdahl": (("serial",), _SERIAL[:, None], lambda size, serial: serial + (1 - serial) / size),
    "power": (("exponent",), np.linspace(0, 1.2, 241)[:, None], lambda size, power: size**-power),
    "Amdahl with overhead": (
        ("serial", "overhead"),
        np.array([(serial, overhead) for serial in _SERIAL[::3] for overhead in _OVERHEAD]),
        lambda size, serial, overhead: serial + (1 - serial) / size + overhead * (size - 1),
    ),
}
_PREFERENCE = {"Amdahl": 0, "power": 2, "Amdahl with overhead": 6}  # in χ²; the simplest wins a tie
_LEAST_SCATTER, _MOST_MISFIT = 0.01, 0.25  # of the logarithms
_SUPERLINEAR = 1.3


@dataclass(frozen=True)
class Law:
    """The first row of `parameters` and `levels` is the fit, and the rest are for resampled runs.

    Attributes:
        levels: The logarithm of the run time at the smallest size.
        residuals: Of each run's logarithm.
        doubt: Why the runs show no consistent scaling, or empty.
    """

    name: str
    sizes: np.ndarray
    parameters: np.ndarray
    levels: np.ndarray
    residuals: np.ndarray
    doubt: str

    @classmethod
    def fit(cls, processors: np.ndarray, runs: np.ndarray, seed: int) -> Self:
        sizes, size_of, counts = np.unique(processors, return_inverse=True, return_counts=True)
        logs, counts = np.log(runs), counts.clip(max=_RUNS_A_SIZE)
        medians = np.array([np.median(logs[size_of == place]) for place in range(len(sizes))])
        # Around their own medians, few runs lie too close together.
        within = (logs - medians[size_of]) * np.sqrt(counts / (counts - 1.5))[size_of]
        scatter = max(np.sqrt(np.pi / 2) * abs(within).mean(), _LEAST_SCATTER)
        errors = np.sqrt(np.pi / 2 / counts) * scatter  # of a median
        generator = np.random.default_rng(seed)
        draws = generator.standard_t(counts.sum() - len(sizes), (_RESAMPLES, len(sizes))) * errors
        observed, relative = np.vstack([medians, medians + draws]), sizes / sizes[0]
        weights = 1 / (errors**2 + 0.02**2)  # however often it ran, no size is exact
        fits = {
            name: _best(name, relative, observed, weights)
            for name in LAWS
            if len(LAWS[name][0]) < len(sizes) - 1 or name == "Amdahl"
        }
        name = min(fits, key=lambda each: fits[each][2] + _PREFERENCE[each])
        parameters, levels, _ = fits[name]
        fitted = levels[0] + np.log(LAWS[name][2](relative, *parameters[0]))
        doubt = _doubt(relative, observed, fitted, errors, scatter, counts)
        return cls(name, sizes, parameters, levels, logs - fitted[size_of], doubt)

    def usual_parameters(self) -> dict[str, float]:
        """As they are usually given: against one processor, and not the smallest size."""
        named = dict(zip(LAWS[self.name][0], self.parameters[0].tolist(), strict=True))
        alone = float(LAWS[self.name][2](1 / self.sizes[0], *self.parameters[0]))
        if "serial" in named:
            named["serial"] = 1 - (1 - named["serial"]) * float(self.sizes[0]) / alone
        if "overhead" in named:
            named["overhead"] /= float(self.sizes[0]) * alone
        return named

    def times(self, processors: np.ndarray) -> np.ndarray:
        """The median run time, by fit and size."""
        shape = LAWS[self.name][2](processors / self.sizes[0], *self.parameters.T[:, :, None])
        return np.exp(self.levels)[:, None] * shape

    def figures_at(self, sizes: np.ndarray) -> pd.DataFrame:
        """Return `run`, `speedup`, `efficiency` and `cost` at each size, with 90% intervals."""
        times = self.times(sizes)
        speedup = self.times(self.sizes[:1]) / times
        values = {"run": times, "speedup": speedup, "efficiency": speedup * self.sizes[0] / sizes}
        columns: dict[str, np.ndarray] = {}
        for name, fits in (values | {"cost": times * sizes / 3600}).items():
            low, high = np.quantile(fits, [0.05, 0.95], axis=0)
            columns |= {
                name: fits[0],
                f"{name}_low": np.minimum(low, fits[0]),
                f"{name}_high": np.maximum(high, fits[0]),
            }
        return pd.DataFrame(columns)


def _best(
    name: str, relative: np.ndarray, observed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """For each row of `observed` the parameters and level of least χ², and the first row's χ²."""
    coarse = _best_of(name, LAWS[name][1], relative, observed, weights)[0]
    ends = (
        0.85 * coarse.min(axis=0),
        np.minimum(1.15 * coarse.max(axis=0), LAWS[name][1].max(axis=0)),
    )
    axes = np.meshgrid(*np.linspace(*ends, 300 if coarse.shape[1] == 1 else 70).T)
    return _best_of(
        name, np.column_stack([each.ravel() for each in axes]), relative, observed, weights
    )


def _best_of(
    name: str, tried: np.ndarray, relative: np.ndarray, observed: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    time = LAWS[name][2]
    shapes = np.log(time(relative, *tried.T[:, :, None]))
    seen, drawn = (each - np.average(each, 1, weights)[:, None] for each in (observed, shapes))
    misfits = (seen**2 @ weights)[:, None] - 2 * (seen * weights) @ drawn.T + drawn**2 @ weights
    best = misfits.argmin(axis=1)
    return tried[best], np.average(observed - shapes[best], 1, weights), misfits[0].min()


def _doubt(
    relative: np.ndarray,
    observed: np.ndarray,
    fitted: np.ndarray,
    errors: np.ndarray,
    scatter: float,
    counts: np.ndarray,
) -> str:
    """A log does not record the problem's size, and each of these shows that it may have varied."""
    fastest, medians = int(fitted.argmin()), observed[0]
    gain = fitted[0] - fitted[fastest]
    falling = slice(0, max(fastest, 1) + 1)
    slopes = -np.polyfit(np.log(relative[falling]), observed.T[falling], 1, w=1 / errors[falling])[
        0
    ]
    if np.quantile(slopes[1:], 0.0025) <= 0 or gain < 0.15:
        return "more processors do not clearly shorten the runs"
    if slopes[0] > _SUPERLINEAR:
        return "the runs shorten far faster than processors are added"
    if scatter > gain:
        return "runs of one size differ more than the sizes do"
    if (
        np.average((medians - fitted) ** 2 - errors**2, weights=np.sqrt(counts))
        > min(_MOST_MISFIT, gain / 4) ** 2
    ):
        return "the run times follow no law" + " that so few sizes can show" * (len(errors) < 4)
    return ""
