"""Choose the designs whose runs would lower a model's error most."""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.spatial import KDTree

from somebus_sim.experiments.surrogates.model import Surrogate
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.kernels import matern
from somebus_sim.models.saving.frozen import UnitCube
from somebus_sim.models.spread import Spread

_NOISE = 1e-3
_MOST_TARGETS = 10


def most_informative(model: Surrogate, candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """Greedily, by the fall in a Gaussian process's variance over all candidates (Cohn, 1996).

    The process measures distance by each input's relevance, and is scaled by the model's intervals.
    """
    learned = model.predictor
    assert isinstance(learned, Learned)
    x, answers = learned.encoding.encode(candidates), learned.predict(candidates)
    first = learned.spreads[0]
    is_new = KDTree(first.points).query(first.cube.apply(x))[0] > 1e-9
    # Targets count by how poorly they are known.
    doubts = (answers[:, 2] - answers[:, 1]) / answers[:, 0].std(axis=1, keepdims=True).clip(1e-300)
    worst = np.argsort(-doubts.mean(axis=1))[:_MOST_TARGETS]
    covariances = [_posterior(learned.spreads[each], x) for each in worst]
    weights = [
        doubts[each] ** 2 / c.diagonal().clip(_NOISE)
        for each, c in zip(worst, covariances, strict=True)
    ]
    chosen = []
    for _ in range(min(count, is_new.sum())):
        gains = sum(
            w @ c**2 / (c.diagonal() + _NOISE) for w, c in zip(weights, covariances, strict=True)
        )
        chosen.append(best := int(np.where(is_new, gains, -1).argmax()))
        is_new[best] = False
        for covariance in covariances:
            covariance -= np.outer(
                covariance[best], covariance[best] / (covariance[best, best] + _NOISE)
            )
    return candidates.iloc[chosen]


def _posterior(spread: Spread, x: np.ndarray) -> np.ndarray:
    known, new = (each * spread.stretch for each in (spread.points, spread.cube.apply(x)))
    factor = np.linalg.cholesky(matern(known, known) + _NOISE * np.eye(len(known)))
    explained = solve_triangular(factor, matern(known, new), lower=True)
    return (matern(new, new) - explained.T @ explained).astype(np.float32)


def most_distant(candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """For a start without a model: each design is the farthest from those before it."""
    x = Encoding.learn(candidates).encode(candidates)
    unit, nearest, chosen = UnitCube.learn(x).apply(x), np.full(len(x), np.inf), []
    for _ in range(count):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(unit - unit[chosen[-1]], axis=1))
    return candidates.iloc[chosen]
