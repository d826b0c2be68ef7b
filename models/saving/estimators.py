"""Turn scikit-learn's common regressors into forms that a model file can hold."""

from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.pipeline import Pipeline

from somebus_sim.models.saving.frozen import Frozen, KernelSum, Linear
from somebus_sim.models.saving.transforms import Logarithmic, Rescaled
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_WITH_A_LINK = (
    linear_model.PoissonRegressor,
    linear_model.GammaRegressor,
    linear_model.TweedieRegressor,
)
_ADVICE = "give it a ModelSpec with a `freeze` function"
_TOLERANCE = 1e-3  # of the predictions' spread; a network may have been trained in single precision


def freeze_estimator(fitted: Any) -> Frozen:
    """Return the form of a linear model, trees or an SVR, which may follow scalers."""
    width = getattr(fitted, "n_features_in_", np.size(getattr(fitted, "coef_", 0)))
    if isinstance(fitted, Pipeline) and all(isinstance(step, _SCALERS) for step in fitted[:-1]):
        if len(fitted) == 1:
            return freeze_estimator(fitted[0])
        # A scaler's offsets may dwarf its slopes, so those are measured over a larger step.
        offsets = fitted[:-1].transform(np.zeros((1, width)))[0]
        low, high = fitted[:-1].inverse_transform(np.array([np.zeros(width), np.ones(width)]))
        return Rescaled(1 / (high - low), offsets, freeze_estimator(fitted[-1]))
    if isinstance(fitted, tree.BaseDecisionTree):
        return Trees.summing([fitted], 1.0)
    if isinstance(fitted, ensemble.RandomForestRegressor | ensemble.ExtraTreesRegressor):
        return Trees.summing(fitted.estimators_, 1 / len(fitted.estimators_))
    if isinstance(fitted, ensemble.GradientBoostingRegressor):
        trees = fitted.estimators_.ravel()
        start = fitted.predict(origin := np.zeros((1, width))) - Trees.summing(
            trees, fitted.learning_rate
        ).predict(origin)
        return Trees.summing(trees, fitted.learning_rate, start.item())
    if isinstance(fitted, ensemble.HistGradientBoostingRegressor):
        return Trees.of(fitted)
    if isinstance(fitted, svm.SVR | svm.NuSVR) and fitted.kernel == "rbf":
        stretches = np.full((1, width), np.sqrt(fitted._gamma))  # noqa: SLF001 (no public way)
        return KernelSum(
            "gaussian",
            fitted.support_vectors_,
            stretches,
            fitted.dual_coef_,
            fitted.intercept_.item(),
        )
    if np.size(getattr(fitted, "coef_", ())) == width:
        line = Linear(
            np.ravel(fitted.coef_).astype(float),
            np.asarray(getattr(fitted, "intercept_", 0.0)).item(),
        )
        is_exponential = isinstance(fitted, _WITH_A_LINK) and not agrees(
            line, fitted, np.eye(width)
        )
        return Logarithmic(line, 0.0, 700.0) if is_exponential else line
    raise InputError(f"{type(fitted).__name__} cannot be saved; {_ADVICE}")


def agrees(form: Frozen, fitted: Any, x: np.ndarray) -> bool:
    """Say whether a form predicts as its estimator does for these rows."""
    ours, theirs = np.ravel(form.predict(x)), np.ravel(fitted.predict(x))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-6, _TOLERANCE * theirs.std())


def check_agreement(form: Frozen, fitted: Any, x: np.ndarray) -> None:
    """Raise `InputError` unless the two agree on some training rows, and on points between them."""
    generator = np.random.default_rng(0)
    first, second = (x[generator.permutation(len(x))[:100]] for _ in range(2))
    if not agrees(form, fitted, np.vstack([first, first + 0.37 * (second - first)])):
        name = type(fitted[-1] if isinstance(fitted, Pipeline) else fitted).__name__
        raise InputError(
            f"{name} cannot be saved, since its saved form would predict otherwise; "
            f"{_ADVICE} that is true to it"
        )
