"""The study's curves: error against iterations, and error against the amount of data.

What the cross-validation has not already shown comes from fitting the models again, with the
settings that each fold's search chose.
"""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from somebus_sim.experiments.evaluation.cross_validation import Comparison
from somebus_sim.experiments.evaluation.tasks import FoldTask, run_folds
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.spec import ModelSpec, short_name
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.models.tuning.search import rmse
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

_Curve = list[tuple[int, float]]  # iterations, each with the training RMSE after it

_MAX_SOLVER_POINTS = 12  # on an SVR's convergence curve, where every point costs a fit


class Refits:
    """The folds of a comparison, ready to be trained again without a search.

    Attributes:
        inputs: The inputs of all the rows.
        targets: Their targets.
        specs: The model for each label and target, except for those that failed.
        fold_of: The fold of each row.
    """

    def __init__(
        self,
        comparison: Comparison,
        inputs: pd.DataFrame,
        targets: pd.DataFrame,
        specs: Mapping[tuple[str, str], ModelSpec],
        seed: int,
    ) -> None:
        self.inputs = inputs
        self.targets = targets
        scored = zip(comparison.metrics["model"], comparison.metrics["target"], strict=True)
        self.specs = {(model, target): specs[model, target] for model, target in scored}
        self.fold_of = comparison.predictions.groupby("row")["fold"].first().to_numpy()
        self._fits = comparison.fits.set_index(["model", "target", "fold"])
        self._rmse = comparison.metrics.set_index(["model", "target"])["rmse"]
        self._seed = seed

    def task(self, model: str, target: str, fold: int) -> FoldTask:
        """Return the task that refits a model on one fold, with the settings chosen there."""
        seed = task_seed(self._seed, fold)
        settings = self._fits["settings"][model, target, fold]
        estimator = self.specs[model, target].build(settings, seed)
        is_training = self.fold_of != fold
        return FoldTask(
            spec=ModelSpec(estimator),
            train_inputs=self.inputs[is_training],
            train_target=self.targets[target].to_numpy()[is_training],
            test_inputs=self.inputs[~is_training],
            seed=seed,
        )

    def rmse(self, model: str, target: str) -> float:
        """Return the test error that the comparison itself found."""
        return self._rmse[model, target]

    def recorded_curve(self, model: str, target: str, fold: int) -> _Curve:
        """Return the convergence curve that a network recorded. For other models it is empty."""
        errors = self._fits.loc[model, target, fold].get("training_rmse")
        if not isinstance(errors, np.ndarray):
            return []
        return list(enumerate(errors, start=1))


def convergence_curves(refits: Refits, runner: Runner) -> pd.DataFrame:
    """Return the first fold's training `rmse` by `iteration`, for each `model` and `target`."""
    curves = {key: refits.recorded_curve(*key, fold=0) for key in refits.specs}
    unrecorded = [key for key, curve in curves.items() if not curve]
    tasks = [refits.task(model, target, fold=0) for model, target in unrecorded]
    curves.update(
        zip(unrecorded, runner.map(_convergence_curve, tasks, "Convergence"), strict=True)
    )
    rows = []
    for (model, target), curve in curves.items():
        for iteration, error in curve:
            rows.append({"model": model, "target": target, "iteration": iteration, "rmse": error})
    return pd.DataFrame(rows)


def _convergence_curve(task: FoldTask) -> _Curve:
    x = task.encode(task.train_inputs)
    y = task.train_target
    with one_thread():
        fitted = task.spec.build({}, task.seed).fit(x, y)
        limit_names = [name for name in fitted.get_params() if short_name(name) == "max_iter"]
        if not limit_names:  # linear regression is solved in one step
            return [(1, rmse(y, fitted.predict(x)))]
        return _solver_curve(task, fitted, limit_names[0], x)


def _solver_curve(task: FoldTask, converged: Any, limit_name: str, x: np.ndarray) -> _Curve:
    """Return an SVR's curve. Its solver keeps no history, so it is stopped at growing limits."""
    y = task.train_target
    pipeline = getattr(converged, "regressor_", converged)  # a scaler of the target may wrap it
    svr = pipeline[-1]
    iterations = max(int(svr.n_iter_), 1)
    limits = np.unique(np.geomspace(1, iterations, _MAX_SOLVER_POINTS).astype(int))

    curve = []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for limit in limits[:-1].tolist():
            stopped = task.spec.build({limit_name: limit}, task.seed).fit(x, y)
            curve.append((limit, rmse(y, stopped.predict(x))))
    curve.append((iterations, rmse(y, converged.predict(x))))
    return curve


def learning_curves(
    refits: Refits,
    models: list[str],
    target: str,
    sizes: list[int],
    more_rows: pd.DataFrame | None,
    runner: Runner,
) -> pd.DataFrame:
    """Return the test `rmse` of each `model` at each data `size`, in rows.

    Every size is tested on the same rows. A fold's training rows shrink at random in proportion
    to the size, or grow from `more_rows`, which are other designs.
    """
    models = [model for model in models if (model, target) in refits.specs]
    all_rows = len(refits.inputs)
    errors = {(model, all_rows): refits.rmse(model, target) for model in models}
    points = [point for point in itertools.product(models, sizes) if point not in errors]
    fold_count = refits.fold_of.max() + 1

    tasks = []
    for model, size in points:
        fraction = size / all_rows
        for fold in range(fold_count):
            task = refits.task(model, target, fold)
            tasks.append(_resized(task, fraction, more_rows, target))

    predicted: list[float] = []
    for task, outcome in zip(tasks, run_folds(tasks, runner, "Data sizes"), strict=True):
        if isinstance(outcome, Failure):
            predicted.extend(np.full(len(task.test_inputs), np.nan))
        else:
            predictions, _ = outcome
            predicted.extend(predictions["predicted"])

    # Each point's predictions come fold after fold, so the actual values are put in that order.
    rows_by_fold = np.argsort(refits.fold_of, kind="stable")
    actual = refits.targets[target].to_numpy()[rows_by_fold]
    predicted_by_point = np.reshape(predicted, (len(points), len(actual)))
    for point, values in zip(points, predicted_by_point, strict=True):
        errors[point] = rmse(actual, values)
    return pd.DataFrame(
        {"model": model, "size": size, "rmse": errors[model, size]}
        for model, size in itertools.product(models, sizes)
    )


def _resized(
    task: FoldTask, fraction: float, more_rows: pd.DataFrame | None, target: str
) -> FoldTask:
    """Return the task with a fraction of its training rows. Those above 1 come from `more_rows`."""
    rng = np.random.default_rng(task.seed)
    inputs = task.train_inputs
    values = task.train_target
    count = round(fraction * len(inputs))

    order = rng.permutation(len(inputs))
    if more_rows is not None:
        order_of_more = len(inputs) + rng.permutation(len(more_rows))
        order = np.concatenate([order, order_of_more])
        inputs = pd.concat([inputs, more_rows[inputs.columns]])
        values = np.concatenate([values, more_rows[target]])

    rows = np.sort(order[:count])
    return replace(task, train_inputs=inputs.iloc[rows], train_target=values[rows])
