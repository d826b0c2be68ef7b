"""A stored Optuna study that hands out trials to workers and records their results."""

import datetime
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from somebus_sim.models.hardware import one_thread
from somebus_sim.models.spec import ModelSpec, short_names
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.models.tuning.search import grid_points, is_behind, starting_point
from somebus_sim.support.running.pools import Failure

TRIAL_COLUMNS = ("target", "trial", "state", "error", "seconds", "failure", "trials")
_RANDOM_TRIALS = 5
_UNCLAIMED = datetime.timedelta(seconds=30)  # far longer than claiming a new trial takes


class Objective(Protocol):
    """The interface of anything that scores a model's settings by cross-validation."""

    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """Yield the error of these settings on each fold in turn."""


class Study:
    """An Optuna study that can be resumed, and shared between processes.

    Each trial is tagged with `owner`, a list of tokens that no other live process has. A trial that
    is still marked as running under one of these tokens was interrupted, so it is run again.

    Attributes:
        stored: The underlying Optuna study.
        space: The Optuna distribution of each setting.
        headings: The name of each setting's column in the table of trials.
    """

    def __init__(
        self,
        stored: optuna.Study,
        storage: optuna.storages.BaseStorage,
        spec: ModelSpec,
        is_grid: bool,
        seed: int,
        owner: list[str],
    ) -> None:
        self.stored, self._storage, self._seed, self._owner = stored, storage, seed, owner
        grid = spec.grid if is_grid or not spec.space else {}
        self._values = {name: _by_label(values) for name, values in grid.items()}
        self.space: dict[str, Any] = {
            name: CategoricalDistribution(tuple(labels)) for name, labels in self._values.items()
        } or dict(spec.space)
        self.headings = short_names(self.space, taken=TRIAL_COLUMNS)
        labels = {name: list(each) for name, each in self._values.items()}
        self._points = grid_points(replace(spec, grid=labels)) if is_grid else None
        if not self.trials() and not is_grid:
            stored.enqueue_trial(starting_point(spec), skip_if_exists=True)
        self._orphans = [each for each in self.trials(TrialState.RUNNING) if self._is_orphan(each)]

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """Return the trials in any of `states`, or by default all that have started."""
        started = [state for state in TrialState if state != TrialState.WAITING]
        found = self.stored.get_trials(deepcopy=False, states=states or started)
        return [each for each in found if self._points is None or each.number < len(self._points)]

    def labels(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        """Return a trial's settings as Optuna stores them, with text in place of objects."""
        return trial.params if self._points is None else self._points[trial.number]

    def settings(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        """Return a trial's settings as the estimator takes them."""
        labels = self.labels(trial)
        return {n: self._values[n][label] if self._values else label for n, label in labels.items()}

    def ask(self, objective: Objective, budget: float) -> tuple[int, Callable[[], Any]] | None:
        """Start a trial, and return its number and a function that evaluates it.

        Returns `None` once the study has `budget` trials, or no grid point is left.
        """
        trial = self._claim(self._orphans.pop(0).number) if self._orphans else self._begin(budget)
        if trial is None:
            return None
        complete = self.trials(TrialState.COMPLETE) if self._points is None else []
        best = min(complete, key=lambda each: each.values[0], default=None)
        to_beat = {} if best is None else best.intermediate_values
        return trial.number, partial(evaluate_trial, objective, self.settings(trial), to_beat)

    def tell(self, number: int, outcome: tuple[list[float], bool, float] | Failure) -> None:
        """Record the outcome of a trial: the result of `evaluate_trial`, or a `Failure`."""
        trial = self._trial(number)
        if isinstance(outcome, Failure):
            trial.set_user_attr("failure", str(outcome))
            self.stored.tell(number, state=TrialState.FAIL, skip_if_finished=True)
            return
        means, is_pruned, seconds = outcome
        for folds, mean in enumerate(means, 1):
            self._storage.set_trial_intermediate_value(self._id(number), folds, mean)
        trial.set_user_attr("seconds", seconds)
        state = TrialState.PRUNED if is_pruned else TrialState.COMPLETE
        self.stored.tell(number, None if is_pruned else means[-1], state, skip_if_finished=True)

    def _begin(self, budget: float) -> optuna.Trial | None:
        started = len(self.trials())
        if started >= min(budget, np.inf if self._points is None else len(self._points)):
            return None
        trial = self.stored.ask()
        if self._points is not None and trial.number >= len(self._points):
            self.stored.tell(trial, state=TrialState.FAIL)  # another process took the last point
            return None
        return self._claim(trial.number)

    def _claim(self, number: int) -> optuna.Trial:
        """Mark a trial as belonging to this run, and choose its settings."""
        # The seed or grid point follows from the trial's number, so resuming repeats no trial.
        seed = task_seed(self._seed, number)
        self.stored.sampler = (
            optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=seed, constant_liar=True
            )
            if self._points is None
            else optuna.samplers.PartialFixedSampler(
                self._points[number], optuna.samplers.RandomSampler()
            )
        )
        trial = self._trial(number)
        trial.set_user_attr("owner", self._owner)
        for name, distribution in self.space.items():
            _suggest(trial, name, distribution)
        return trial

    def _is_orphan(self, trial: FrozenTrial) -> bool:
        """Return whether a running trial was left behind by an interrupted run."""
        if "owner" in trial.user_attrs or trial.datetime_start is None:
            return not self._owner or bool({*trial.user_attrs.get("owner", ())} & {*self._owner})
        return not self._owner or datetime.datetime.now() - trial.datetime_start > _UNCLAIMED

    def _id(self, number: int) -> int:
        study = self._storage.get_study_id_from_name(self.stored.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study, number)

    def _trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.stored, self._id(number))


def _by_label(values: Sequence[Any]) -> dict[Any, Any]:
    """Return the values under labels that Optuna can store.

    A number, text or `None` is its own label. Any other value is labelled by its position and name.
    """
    labelled = {}
    for place, each in enumerate(values):
        value = each.item() if isinstance(each, np.generic) else each
        is_storable = isinstance(value, float | int | str | None)
        labelled[value if is_storable else f"{place}: {getattr(value, '__name__', value)}"] = value
    return labelled


def _suggest(trial: optuna.Trial, name: str, space: Any) -> None:
    if isinstance(space, CategoricalDistribution):
        trial.suggest_categorical(name, space.choices)
    else:
        is_whole = isinstance(space, optuna.distributions.IntDistribution)
        suggest = trial.suggest_int if is_whole else trial.suggest_float
        suggest(name, space.low, space.high, step=space.step, log=space.log)


def evaluate_trial(
    objective: Objective, settings: dict[str, Any], best: dict[int, float]
) -> tuple[list[float], bool, float]:
    """Cross-validate `settings`, stopping early if they fall behind `best`; see `is_behind`.

    Returns the running mean error after each fold, whether the trial was pruned, and its duration
    in seconds.
    """
    started, errors, means, is_pruned = time.perf_counter(), [], [], False
    with one_thread():
        for error in objective.errors(settings):
            if not np.isfinite(error):
                raise ValueError("the predictions are not finite")
            errors.append(error)
            means.append(fmean(errors))
            if is_pruned := is_behind(means[-1], len(means), best):
                break
    return means, is_pruned, time.perf_counter() - started
