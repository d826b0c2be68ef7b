"""Choose a model's hyperparameters by cross-validation within its training rows."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import optuna
from optuna.trial import TrialState
from sklearn.model_selection import ParameterGrid

from somebus_sim.models.classical.regressions import ScaledFold
from somebus_sim.models.correction import Estimate, fold_baselines
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.support.errors import check_choice, simplified

# The folds of the cross-validation that scores a model's settings.
INNER_FOLDS = 5
# The first trials of TPE are random. Optuna's default of 10 would be half of a usual search.
_RANDOM_TRIALS = 4
# After one fold, a trial is pruned if its error is this share above the best trial's. After more
# folds the mean is surer, and the margin shrinks in proportion.
_PRUNING_MARGIN = 0.1


def check_search(search: object, *more: str) -> str:
    """Return `optuna` (also spelled `tpe`), `grid`, `none` or one of `more`, or raise an error."""
    named = "optuna" if simplified(search) == "tpe" else search
    return check_choice("search", named, ("optuna", "grid", *more, "none"))


def rmse(actual: np.ndarray, predicted: np.ndarray) -> float:
    """Return the root mean squared error (RMSE), in the units of `actual`."""
    return math.sqrt(np.mean((actual - predicted) ** 2))


class FoldErrors(Protocol):
    """Anything that scores a model's settings by cross-validation."""

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """Yield the error of these settings on each fold in turn."""


class Objective:
    """The cross-validation that scores a model's settings on a table.

    `x` has shape (rows, inputs) and `y` has shape (rows,). If `is_rough`, the scores serve only to
    choose settings, so an SVR need not be solved to the last digit.
    """

    def __init__(
        self,
        spec: ModelSpec,
        x: np.ndarray,
        y: np.ndarray,
        seed: int,
        folds: int = INNER_FOLDS,
        is_rough: bool = False,
    ) -> None:
        self.spec = spec
        self.x = x
        self.y = y
        self.seed = seed
        self.folds = assign_folds(x, folds, seed)
        self._is_rough = is_rough
        self._scaled_folds: dict[int, ScaledFold] = {}

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """Yield the RMSE on each fold in turn, so that the caller can stop early."""
        for fold in range(self.folds.max() + 1):
            yield rmse(self.y[self.folds == fold], self._predict(settings, fold))

    def _predict(self, settings: dict[str, Any], fold: int) -> np.ndarray:
        """Fit the model to all other folds, and return its predictions for this one."""
        is_test = self.folds == fold
        if not ScaledFold.suits(self.spec.estimator, settings):
            estimator = self.spec.build(settings, self.seed)
            estimator.fit(self.x[~is_test], self.y[~is_test])
            return np.ravel(estimator.predict(self.x[is_test]))

        # An SVR's scaling does not depend on its settings, so each fold is scaled only once.
        if fold not in self._scaled_folds:
            self._scaled_folds[fold] = ScaledFold(
                self.spec.estimator, self.x[~is_test], self.y[~is_test], self.x[is_test]
            )
        return self._scaled_folds[fold].predict(settings, self._is_rough)


class CorrectedObjective(Objective):
    """The same for a model that corrects a prior. Its errors are still those of the target.

    Args:
        plain: The objective without the prior, for the folds that do not trust it.
        residual_spec: The model, as it learns the residuals.
        estimate: The prior's estimate for each row.
        is_relative: Whether the relative error is the one that matters.

    Attributes:
        identity: What tells this objective from others. The corrections are no part of it, since
            machines that share a study may round them differently.
    """

    def __init__(
        self, plain: Objective, residual_spec: ModelSpec, estimate: Estimate, is_relative: bool
    ) -> None:
        folds = plain.folds.max() + 1
        super().__init__(plain.spec, plain.x, plain.y, plain.seed, folds)
        self.identity = (plain, estimate.values.astype(np.float32))
        self._residual_spec = residual_spec
        self._baselines = [
            fold_baselines(self.x, self.y, estimate, self.folds == fold, is_relative, self.seed)
            for fold in range(folds)
        ]

    def _predict(self, settings: dict[str, Any], fold: int) -> np.ndarray:
        baselines = self._baselines[fold]
        if baselines is None:
            return super()._predict(settings, fold)
        training, test = baselines
        is_test = self.folds == fold
        train_x = np.hstack([self.x[~is_test], training.features])
        test_x = np.hstack([self.x[is_test], test.features])
        estimator = self._residual_spec.build(settings, self.seed)
        estimator.fit(train_x, training.residuals(self.y[~is_test]))
        return test.targets(np.ravel(estimator.predict(test_x)))


def grid_points(spec: ModelSpec) -> list[dict[str, Any]]:
    """Return every combination of the settings in the model's grid."""
    return list(ParameterGrid({name: list(values) for name, values in spec.grid.items()}))


def starting_point(spec: ModelSpec) -> dict[str, Any]:
    """Return those of the estimator's own settings that lie within its search space."""

    def lies_in(value: Any, space: Any) -> bool:
        if hasattr(space, "choices"):
            return value in space.choices
        return isinstance(value, int | float) and space.low <= value <= space.high

    own = spec.estimator.get_params()
    return {name: own[name] for name, space in spec.space.items() if lies_in(own[name], space)}


def grid_search(objective: Objective) -> dict[str, Any]:
    """Return the point of the model's grid with the lowest mean RMSE; on a tie, the first."""

    def mean_error(settings: dict[str, Any]) -> float:
        error = fmean(objective.errors(settings))
        return math.inf if math.isnan(error) else error  # no number compares as less than NaN

    return min(grid_points(objective.spec), key=mean_error)


def optuna_search(objective: Objective, trials: int | None) -> dict[str, Any]:
    """Return the best settings found by Optuna's tree-structured Parzen estimator (TPE).

    The first trial uses the model's own settings, and trials that fall behind are pruned.
    """
    spec = objective.spec
    with quiet_optuna():
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=objective.seed)
        study = optuna.create_study(sampler=sampler)
        study.enqueue_trial(starting_point(spec))
        for _ in range(trials or spec.trials):
            _run_trial(study, study.ask(dict(spec.space)), objective)
    return study.best_params


def _run_trial(study: optuna.Study, trial: optuna.Trial, objective: Objective) -> None:
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    to_beat = study.best_trial.intermediate_values if complete else {}
    mean_errors, is_pruned = cross_validate(objective, trial.params, to_beat)
    for folds, mean_error in enumerate(mean_errors, 1):
        trial.report(mean_error, folds)
    if is_pruned:
        study.tell(trial, state=TrialState.PRUNED)
    else:
        study.tell(trial, mean_errors[-1])


def cross_validate(
    objective: FoldErrors, settings: dict[str, Any], to_beat: dict[int, float]
) -> tuple[list[float], bool]:
    """Score settings fold by fold, and stop early if they fall behind the best trial.

    Optuna's own pruners judge a trial by its best step so far, which suits epochs but not folds.

    Args:
        objective: The cross-validation.
        settings: The settings to score.
        to_beat: For each number of folds, the best trial's mean error over that many. It is empty
            if there is no such trial yet.

    Returns:
        The mean error so far after each fold, and whether the trial was pruned.
    """
    errors = []
    mean_errors = []
    for folds, error in enumerate(objective.errors(settings), 1):
        errors.append(error)
        mean_errors.append(fmean(errors))
        has_folds_left = folds < len(to_beat)
        if has_folds_left and mean_errors[-1] > to_beat[folds] * (1 + _PRUNING_MARGIN / folds):
            return mean_errors, True
    return mean_errors, False


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Hide Optuna's progress messages and experimental-feature warnings inside the block."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(level)
