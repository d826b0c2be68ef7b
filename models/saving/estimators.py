"""Turn scikit-learn's common regressors into frozen models, which a model file can hold."""

from dataclasses import replace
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
_GENERALIZED_LINEAR = (
    linear_model.PoissonRegressor,
    linear_model.GammaRegressor,
    linear_model.TweedieRegressor,
)
_ADVICE = "give it a ModelSpec with a `freeze` function"
_MAX_LOG = 700.0  # the exponential of more would overflow
_RELATIVE_TOLERANCE = 1e-6
_TOLERANCE = 1e-3  # of the predictions' deviation; a network may have used single precision
_CHECKED_ROWS = 100
_CHECKED_FRACTION = 0.37  # of the way between two rows; not 0.5, where a tree's threshold lies


def freeze_estimator(fitted: Any) -> Frozen:
    """Return the frozen form of a linear model, trees or an SVR, which may follow scalers."""
    coefficient_count = np.size(getattr(fitted, "coef_", ()))
    inputs = getattr(fitted, "n_features_in_", coefficient_count)
    if isinstance(fitted, Pipeline) and all(isinstance(step, _SCALERS) for step in fitted[:-1]):
        return _freeze_pipeline(fitted, inputs)
    if isinstance(fitted, tree.BaseDecisionTree):
        return Trees.summing([fitted], 1.0)
    if isinstance(fitted, ensemble.RandomForestRegressor | ensemble.ExtraTreesRegressor):
        return Trees.summing(fitted.estimators_, 1 / len(fitted.estimators_))
    if isinstance(fitted, ensemble.GradientBoostingRegressor):
        return _freeze_boosting(fitted, inputs)
    if isinstance(fitted, ensemble.HistGradientBoostingRegressor):
        return Trees.of_histogram_boosting(fitted)
    if isinstance(fitted, svm.SVR | svm.NuSVR) and fitted.kernel == "rbf":
        return _freeze_svr(fitted, inputs)
    if 0 < coefficient_count == inputs:
        return _freeze_linear(fitted, inputs)
    raise InputError(f"{type(fitted).__name__} cannot be saved; {_ADVICE}")


def check_agreement(form: Frozen, fitted: Any, x: np.ndarray) -> None:
    """Raise `InputError` unless the two agree on some training rows, and on points between them."""
    generator = np.random.default_rng(0)
    rows = generator.permutation(x)[:_CHECKED_ROWS]
    others = generator.permutation(x)[:_CHECKED_ROWS]
    between = rows + _CHECKED_FRACTION * (others - rows)
    if _agrees(form, fitted, np.vstack([rows, between])):
        return
    estimator = fitted[-1] if isinstance(fitted, Pipeline) else fitted
    raise InputError(
        f"{type(estimator).__name__} cannot be saved, since its saved form would predict "
        f"otherwise; {_ADVICE} that is true to it"
    )


def _agrees(form: Frozen, fitted: Any, x: np.ndarray) -> bool:
    """Say whether a frozen model predicts as its estimator does for these rows."""
    ours = np.ravel(form.predict(x))
    theirs = np.ravel(fitted.predict(x))
    if ours.shape != theirs.shape:
        return False
    return np.allclose(ours, theirs, rtol=_RELATIVE_TOLERANCE, atol=_TOLERANCE * theirs.std())


def _freeze_pipeline(pipeline: Pipeline, inputs: int) -> Frozen:
    inner = freeze_estimator(pipeline[-1])
    if len(pipeline) == 1:
        return inner
    scalers = pipeline[:-1]
    offsets = scalers.transform(np.zeros((1, inputs)))[0]
    # The offsets may dwarf the factors, so those are measured over a step of the scaled values.
    low, high = scalers.inverse_transform(np.array([np.zeros(inputs), np.ones(inputs)]))
    return Rescaled(1 / (high - low), offsets, inner)


def _freeze_boosting(fitted: ensemble.GradientBoostingRegressor, inputs: int) -> Trees:
    trees = Trees.summing(fitted.estimators_.ravel(), fitted.learning_rate)
    # Boosting starts from a constant, which is what the trees leave of any prediction.
    origin = np.zeros((1, inputs))
    start = fitted.predict(origin) - trees.predict(origin)
    return replace(trees, intercept=start.item())


def _freeze_svr(fitted: svm.SVR | svm.NuSVR, inputs: int) -> KernelSum:
    gamma = fitted._gamma  # noqa: SLF001 (only this has the number that `gamma="scale"` stands for)
    return KernelSum(
        kernel="gaussian",
        centres=fitted.support_vectors_,
        inverse_length_scales=np.full((1, inputs), np.sqrt(gamma)),
        weights=fitted.dual_coef_,
        intercept=fitted.intercept_.item(),
    )


def _freeze_linear(fitted: Any, inputs: int) -> Frozen:
    slopes = np.ravel(fitted.coef_).astype(float)
    intercept = np.asarray(getattr(fitted, "intercept_", 0.0)).item()
    line = Linear(slopes, intercept)
    # A generalized linear model's link is the identity or the logarithm.
    if isinstance(fitted, _GENERALIZED_LINEAR) and not _agrees(line, fitted, np.eye(inputs)):
        return Logarithmic(line, shift=0.0, ceiling=_MAX_LOG)
    return line
