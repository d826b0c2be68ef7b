"""Choose the designs whose runs would lower a model's error most."""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.gp.covariances import matern
from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.saving.cube import UnitCube

_NOISE = 1e-3
_MOST_TARGETS = 10
_SPACING = 0.05  # of the inputs' ranges


def most_informative(model: Surrogate, candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """Choose up to `count` new candidates whose runs would reduce the model's uncertainty most.

    Each pick is the one that most lowers a Gaussian process's variance, summed over all the
    candidates (Cohn, 1996). The kernel weights each input by its relevance. The variance is scaled
    to the model's prediction intervals, so the least certain targets count most.
    """
    learned = model.predictor
    assert isinstance(learned, Learned)
    x, answers = learned.encoding.encode(candidates), learned.predict(candidates)
    first = learned.intervals[0]
    unit, is_apart = first.cube.apply(x), np.ones(len(x), bool)
    is_new = KDTree(first.points).query(unit)[0] > 1e-9
    widths = (answers[:, 2] - answers[:, 1]) / answers[:, 0].std(axis=1, keepdims=True).clip(1e-300)
    least_certain = np.argsort(-widths.mean(axis=1))[:_MOST_TARGETS]
    covariances = [_posterior(learned.intervals[each], x) for each in least_certain]
    weights = [
        widths[each] ** 2 / c.diagonal().clip(_NOISE)
        for each, c in zip(least_certain, covariances, strict=True)
    ]
    chosen = []
    for _ in range(min(count, is_new.sum())):
        gains = sum(
            w @ c**2 / (c.diagonal() + _NOISE) for w, c in zip(weights, covariances, strict=True)
        )
        # One very uncertain corner must not draw nearly the same run again and again.
        is_open = is_new & is_apart if (is_new & is_apart).any() else is_new
        chosen.append(best := int(np.where(is_open, gains, -1).argmax()))
        is_apart &= np.linalg.norm(unit - unit[best], axis=1) > _SPACING
        is_new[best] = False
        for covariance in covariances:
            row = covariance[best]
            covariance -= np.outer(row, row / (row[best] + _NOISE))
    return candidates.iloc[chosen]


def _posterior(spread: ConformalInterval, x: np.ndarray) -> np.ndarray:
    """Return the Gaussian process's covariance between the rows of `x`, given the training runs."""
    known, new = (each * spread.relevance for each in (spread.points, spread.cube.apply(x)))
    factor = np.linalg.cholesky(matern(known, known) + _NOISE * np.eye(len(known)))
    explained = solve_triangular(factor, matern(known, new), lower=True)
    return (matern(new, new) - explained.T @ explained).astype(np.float32)


def most_distant(candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """Choose `count` candidates by farthest-point sampling, which needs no model."""
    x = Encoding.learn(candidates).encode(candidates)
    unit, nearest, chosen = UnitCube.learn(x).apply(x), np.full(len(x), np.inf), []
    for _ in range(count):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(unit - unit[chosen[-1]], axis=1))
    return candidates.iloc[chosen]
