"""The members of `auto` that are not Gaussian processes: a line, trees and a network.

Each function fits the inputs `x`, which lie in the unit cube, to the targets `y`. The rows
may have `weights`.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.tree import ExtraTreeRegressor

from somebus_sim.models.hardware import one_thread
from somebus_sim.models.saving.frozen import Linear
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees

_RIDGE_PENALTIES = np.geomspace(1e-8, 100, 11)
_FEWEST_FOR_RIDGE = 3  # its own leave-one-out test must leave two rows for a slope

_FOREST_FOLDS = 10
_FOREST_ROUNDS = 10  # each grows a tree for each fold
_FOREST_LEAVES = 600  # about the most in a tree; this bounds the size of the model file

_BOOSTING_LEAVES = 80  # a leaf of a boosted tree has at least the rows divided by this
_BOOSTING_LEAF_ROWS = (4, 20)  # but within these limits

# The cost of a Levenberg-Marquardt step is the rows times the square of the weights.
_NETWORK_ROWS = 100_000
_NETWORK_WEIGHTS = 450
_NETWORK_WORK = 6e11  # the cost of all the steps together
_FEWEST_UNITS = 4
_MAX_UNITS = 40
_MAX_EPOCHS = 200


def fit_ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Linear:
    """Fit a ridge regression, whose penalty is chosen by leave-one-out errors."""
    if len(y) < _FEWEST_FOR_RIDGE:
        return Linear(np.zeros(x.shape[1]), y.mean())
    ridge = RidgeCV(_RIDGE_PENALTIES).fit(x, y, weights)
    return Linear(ridge.coef_, ridge.intercept_)


def fit_extra_trees(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int
) -> tuple[Trees, np.ndarray]:
    """Grow extremely randomized trees (Geurts, Ernst and Wehenkel, 2006).

    Each tree leaves out one fold. Return the forest, and each row's prediction by the trees that
    left it out.
    """
    generator = np.random.default_rng(seed)
    tree_seeds = np.random.RandomState(seed)
    x = x.astype(np.float32)  # what the trees need if they are not to check their input
    standardized, mean, scale = _standardized(y)
    leaf_rows = 1 + len(x) // _FOREST_LEAVES

    trees = []
    left_out_sums = np.zeros(len(x))
    for _ in range(_FOREST_ROUNDS):
        for fold in np.array_split(generator.permutation(len(x)), _FOREST_FOLDS):
            tree = ExtraTreeRegressor(
                max_features=None, min_samples_leaf=leaf_rows, random_state=tree_seeds
            )
            rows = np.delete(np.arange(len(x)), fold)
            row_weights = None if weights is None else weights[rows]
            tree.fit(x[rows], standardized[rows], row_weights, check_input=False)
            left_out_sums[fold] += tree.predict(x[fold], check_input=False)
            trees.append(tree)
    forest = Trees.summing(trees, scale / len(trees), mean)
    return forest, mean + scale * left_out_sums / _FOREST_ROUNDS


def fit_boosting(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int, is_large: bool
) -> Trees:
    """Fit gradient-boosted trees. A large table gets more and larger ones, and stops early."""
    boosting = HistGradientBoostingRegressor(
        max_iter=600 if is_large else 50,
        learning_rate=0.1 if is_large else 0.2,
        max_leaf_nodes=31 if is_large else 12,
        min_samples_leaf=int(np.clip(len(y) // _BOOSTING_LEAVES, *_BOOSTING_LEAF_ROWS)),
        early_stopping=is_large,
        n_iter_no_change=20,
        random_state=seed,
    )
    standardized, mean, scale = _standardized(y)
    trees = Trees.of_histogram_boosting(boosting.fit(x, standardized, weights))
    is_leaf = trees.feature < 0
    values = np.where(is_leaf, scale * trees.value, trees.value)
    return replace(trees, value=values, intercept=mean + scale * trees.intercept)


def network_suits(inputs: int) -> bool:
    """Say whether an affordable network for so many inputs has enough hidden units."""
    return inputs * _FEWEST_UNITS <= _NETWORK_WEIGHTS


def fit_network(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int, hardware: dict[str, Any]
) -> FrozenNetwork:
    """Train a network with one hidden layer by Levenberg-Marquardt."""
    from somebus_sim.models import MFANNRegressor  # it imports torch, which small tables do without

    x = x[:_NETWORK_ROWS]
    y = y[:_NETWORK_ROWS]
    row_weights = None if weights is None else weights[:_NETWORK_ROWS]
    weights_per_unit = x.shape[1] + 2  # its inputs, its bias and its output
    affordable_epochs = int(_NETWORK_WORK / (len(x) * _NETWORK_WEIGHTS**2))
    network = MFANNRegressor(
        min(_NETWORK_WEIGHTS // weights_per_unit, _MAX_UNITS),
        max_epochs=min(affordable_epochs, _MAX_EPOCHS),
        validation_fraction=0.1,
        random_state=seed,
        **hardware,
    )
    with one_thread():
        return network.fit(x, y, sample_weight=row_weights).freeze()


def _standardized(y: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Return the standardized target, its mean and its scale.

    scikit-learn's trees need this, because their tolerances are absolute.
    """
    mean = y.mean()
    scale = y.std() or 1.0
    return (y - mean) / scale, mean, scale
