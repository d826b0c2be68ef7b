"""Choose a model's settings by cross-validation on the rows given, and on no others."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from sklearn.model_selection import ParameterGrid

from somebus_sim.experiments.evaluation.folds import assign_folds
from somebus_sim.experiments.evaluation.metrics import rmse
from somebus_sim.models.spec import ModelSpec

INNER_FOLDS = 5
_RANDOM_TRIALS = 4


class Objective:
    """The RMSE of a model's settings on each of five folds."""

    def __init__(self, spec: ModelSpec, x: np.ndarray, y: np.ndarray, seed: int) -> None:
        self.spec, self.x, self.y, self.seed = spec, x, y, seed
        self.folds = assign_folds(x, INNER_FOLDS, seed)

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        for fold in range(INNER_FOLDS):
            test = self.folds == fold
            estimator = self.spec.build(settings, self.seed).fit(self.x[~test], self.y[~test])
            yield rmse(self.y[test], estimator.predict(self.x[test]))


def grid_search(objective: Objective) -> dict[str, Any]:
    """The point of the model's grid with the lowest mean RMSE; on a tie, the first."""
    points = ParameterGrid({name: list(values) for name, values in objective.spec.grid.items()})
    return min(points, key=lambda settings: fmean(objective.errors(settings)))


def optuna_search(objective: Objective, trials: int | None) -> dict[str, Any]:
    """TPE, starting from the model's own settings. Trials that fall behind are cut short."""
    spec = objective.spec
    with _quiet_optuna():
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=objective.seed
            ),
        )
        defaults = spec.estimator.get_params()
        study.enqueue_trial({name: defaults[name] for name in spec.space})
        for _ in range(trials or spec.trials):
            _run_trial(study, study.ask(dict(spec.space)), objective)
    return study.best_params


def _run_trial(study: optuna.Study, trial: optuna.Trial, objective: Objective) -> None:
    errors = []
    for error in objective.errors(trial.params):
        errors.append(error)
        trial.report(fmean(errors), len(errors))
        if len(errors) < INNER_FOLDS and _is_behind(study, fmean(errors), len(errors)):
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return
    study.tell(trial, fmean(errors))


def _is_behind(study: optuna.Study, error: float, folds: int) -> bool:
    """Whether a trial trails the best one, on the same folds, by more than it is likely to gain.

    Optuna's pruners compare a trial's best step so far, which suits epochs but not folds.
    """
    if not study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE]):
        return False
    return error > study.best_trial.intermediate_values[folds] * (1 + 0.1 / folds)


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
