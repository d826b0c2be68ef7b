"""Choose a model's hyperparameters by cross-validation within its training rows."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from sklearn.model_selection import ParameterGrid

from somebus_sim.models.classical import ScaledFold
from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.support.errors import check_choice, simplified

INNER_FOLDS = 5
_RANDOM_TRIALS = 4


def check_search(search: object, *more: str) -> str:
    """Return `optuna` (also spelled `tpe`), `grid`, `none` or one of `more`, or raise an error."""
    named = "optuna" if simplified(search) == "tpe" else search
    return check_choice("search", named, ("optuna", "grid", *more, "none"))


def rmse(actual: np.ndarray, predicted: np.ndarray) -> float:
    """Return the root mean squared error (RMSE), in the units of `actual`."""
    return math.sqrt(np.mean((actual - predicted) ** 2))


class Objective:
    """The cross-validation that scores a model's settings.

    `x` has shape (rows, inputs) and `y` has shape (rows,).
    """

    def __init__(
        self, spec: ModelSpec, x: np.ndarray, y: np.ndarray, seed: int, folds: int = INNER_FOLDS
    ) -> None:
        self.spec, self.x, self.y, self.seed = spec, x, y, seed
        self.folds = assign_folds(x, folds, seed)
        self._scaled: dict[int, ScaledFold] = {}

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """Yield the RMSE on each fold in turn, so that the caller can stop early."""
        is_svr = ScaledFold.suits(self.spec.estimator, settings)
        for fold in range(self.folds.max() + 1):
            test = self.folds == fold
            if is_svr:
                if fold not in self._scaled:
                    rows = self.x[~test], self.y[~test], self.x[test]
                    self._scaled[fold] = ScaledFold(self.spec.estimator, *rows)
                yield rmse(self.y[test], self._scaled[fold].predict(settings))
                continue
            estimator = self.spec.build(settings, self.seed).fit(self.x[~test], self.y[~test])
            yield rmse(self.y[test], np.ravel(estimator.predict(self.x[test])))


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
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    errors, best = [], study.best_trial.intermediate_values if complete else {}
    for error in objective.errors(trial.params):
        errors.append(error)
        trial.report(fmean(errors), len(errors))
        if is_behind(fmean(errors), len(errors), best):
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return
    study.tell(trial, fmean(errors))


def is_behind(error: float, folds: int, best: dict[int, float]) -> bool:
    """Return whether to prune a trial whose mean error over its first `folds` folds is `error`.

    `best` maps a number of folds to the best trial's mean error over them. A trial is pruned if it
    is worse by a margin of 10% / `folds`. Optuna's own pruners judge a trial by its best step so
    far, which suits epochs but not folds.
    """
    return folds < len(best) and error > best[folds] * (1 + 0.1 / folds)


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
