"""Convergence curves and learning curves, at the settings that each fold chose."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from somebus_sim.experiments.evaluation.cross_validation import Comparison
from somebus_sim.experiments.evaluation.tasks import FoldTask, run_folds
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.spec import ModelSpec, short_name
from somebus_sim.models.threads import one_thread
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.models.tuning.search import rmse
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

_SOLVER_POINTS = 12


class Refits:
    """The folds of a comparison, ready to be trained again without a search."""

    def __init__(
        self,
        comparison: Comparison,
        inputs: pd.DataFrame,
        targets: pd.DataFrame,
        specs: Mapping[tuple[str, str], ModelSpec],
        seed: int,
    ) -> None:
        self.inputs, self.targets, self.seed = inputs, targets, seed
        tested = comparison.metrics[["model", "target"]].itertuples(index=False, name=None)
        self.specs: dict[tuple[str, str], ModelSpec] = {key: specs[key] for key in tested}
        self.fold_of = comparison.predictions.groupby("row")["fold"].first().to_numpy()
        self.settings = comparison.fits.set_index(["model", "target", "fold"])["settings"]

    def task(self, model: str, target: str, fold: int) -> FoldTask:
        """Return the task that refits a model on one fold, with the settings chosen there."""
        seed, train = task_seed(self.seed, fold), self.fold_of != fold
        estimator = self.specs[model, target].build(self.settings[model, target, fold], seed)
        known = self.targets[target].to_numpy()[train]
        return FoldTask(ModelSpec(estimator), self.inputs[train], known, self.inputs[~train], seed)


def convergence_curves(refits: Refits, runner: Runner) -> pd.DataFrame:
    """Return the first fold's training `rmse` by `iteration`, for each `model` and `target`."""
    tasks = {(model, target): refits.task(model, target, 0) for model, target in refits.specs}
    curves = runner.map(_convergence, [*tasks.values()], "Convergence")
    return pd.DataFrame(
        {"model": model, "target": target, "iteration": iteration, "rmse": error}
        for (model, target), curve in zip(tasks, curves, strict=True)
        for iteration, error in curve
    )


def _convergence(task: FoldTask) -> list[tuple[int, float]]:
    x, y = Encoding.learn(task.train_inputs).encode(task.train_inputs), task.train_target
    with one_thread():
        fitted = task.spec.build({}, task.seed).fit(x, y)
        if hasattr(fitted, "loss_curve_"):
            errors = np.sqrt(fitted.loss_curve_) * fitted.target_scaler_.scale_[0]
            return list(enumerate(errors, 1))
        caps = [name for name in fitted.get_params() if short_name(name) == "max_iter"]
        if not caps:
            return [(1, rmse(y, fitted.predict(x)))]
        # The solver keeps no history, so it is refitted with growing limits on its iterations.
        needed = max(int(getattr(fitted, "regressor_", fitted)[-1].n_iter_), 1)
        curve = []
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for cap in np.unique(np.geomspace(1, needed, _SOLVER_POINTS).astype(int))[:-1]:
                stopped = task.spec.build({caps[0]: int(cap)}, task.seed).fit(x, y)
                curve.append((int(cap), rmse(y, stopped.predict(x))))
        return [*curve, (needed, rmse(y, fitted.predict(x)))]


def size_curve(
    refits: Refits,
    models: list[str],
    target: str,
    sizes: list[int],
    more_rows: pd.DataFrame | None,
    runner: Runner,
) -> pd.DataFrame:
    """Return a learning curve: the test `rmse` of each `model` at each data `size`, in rows.

    Every size is tested on the same rows. A fold's training rows shrink at random in proportion
    to the size, or grow from `more_rows`, which are other designs.
    """
    points = [(name, size) for name in models if (name, target) in refits.specs for size in sizes]
    tasks = [
        _resized(refits.task(model, target, fold), size / len(refits.inputs), more_rows, target)
        for model, size in points
        for fold in range(refits.fold_of.max() + 1)
    ]
    predicted: list[float] = []
    for task, found in zip(tasks, run_folds(tasks, runner, "Data sizes"), strict=True):
        failed = [np.nan] * len(task.test_inputs)
        predicted.extend(failed if isinstance(found, Failure) else found[0]["predicted"])
    actual = refits.targets[target].to_numpy()[np.argsort(refits.fold_of, kind="stable")]
    by_point = np.reshape(predicted, (len(points), len(actual)))
    return pd.DataFrame(
        {"model": model, "size": size, "rmse": rmse(actual, values)}
        for (model, size), values in zip(points, by_point, strict=True)
    )


def _resized(task: FoldTask, share: float, more: pd.DataFrame | None, target: str) -> FoldTask:
    generator = np.random.default_rng(task.seed)
    inputs, values = task.train_inputs, task.train_target
    count = round(share * len(inputs))
    order = generator.permutation(len(inputs))
    if more is not None:
        order = np.concatenate([order, len(inputs) + generator.permutation(len(more))])
        inputs = pd.concat([inputs, more[inputs.columns]])
        values = np.concatenate([values, more[target]])
    rows = np.sort(order[:count])
    return replace(task, train_inputs=inputs.iloc[rows], train_target=values[rows])
