"""A stored Optuna study that hands out trials to workers and records their results."""

import datetime
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from somebus_sim.models.hardware import one_thread
from somebus_sim.models.spec import ModelSpec, short_names
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.models.tuning.search import FoldErrors, cross_validate, grid_points, starting_point
from somebus_sim.support.running.pools import Failure

# The columns that the tables of trials have anyway. A setting must not take one of these names.
_TRIAL_COLUMNS = ("target", "trial", "state", "error", "seconds", "failure", "trials")
# The first trials of TPE are random. Optuna's default of 10 would be much of a usual search.
_RANDOM_TRIALS = 5
# A trial that has had no owner for this long was abandoned. Claiming one takes far less.
_TIME_TO_CLAIM = datetime.timedelta(seconds=30)
_STARTED = tuple(state for state in TrialState if state != TrialState.WAITING)


class TrialResult(NamedTuple):
    """The result of a trial. `mean_errors` holds the mean error so far after each fold."""

    mean_errors: list[float]
    is_pruned: bool
    seconds: float


def evaluate_trial(
    objective: FoldErrors, settings: dict[str, Any], to_beat: dict[int, float]
) -> TrialResult:
    """Run `cross_validate` on one thread, and time it. This is the task that a worker gets."""
    started = time.perf_counter()
    with one_thread():
        mean_errors, is_pruned = cross_validate(objective, settings, to_beat)
    if not math.isfinite(mean_errors[-1]):
        raise ValueError("the predictions are not finite")
    return TrialResult(mean_errors, is_pruned, time.perf_counter() - started)


def best_trial(complete: Sequence[FrozenTrial]) -> FrozenTrial:
    """Return the one of these complete trials with the lowest error."""
    return min(complete, key=lambda trial: trial.values[0])


class Study:
    """An Optuna study that can be resumed, and shared between processes.

    A trial's grid point or random seed follows from its number, so resuming repeats no trial.

    Args:
        stored: The underlying Optuna study.
        storage: Where that is stored.
        spec: The model, with its search space and its grid.
        is_grid: Whether to try each point of the grid, and not to search by TPE.
        seed: The seed of the search.
        owner: Tokens that no other live process has, with which each trial is tagged. A trial that
            is still marked as running under one of them was interrupted, and is run again. Without
            tokens, this process is the storage's only user.

    Attributes:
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
        self.stored = stored
        self._storage = storage
        self._seed = seed
        self._owner = owner

        # A model without a search space has TPE choose among the values of its grid.
        grid = spec.grid if is_grid or not spec.space else {}
        self._grid_values = {name: _by_label(values) for name, values in grid.items()}
        labels = {name: tuple(values) for name, values in self._grid_values.items()}
        self.space: dict[str, Any] = dict(spec.space)
        if labels:
            self.space = {name: CategoricalDistribution(each) for name, each in labels.items()}
        self.headings = short_names(self.space, taken=_TRIAL_COLUMNS)
        self._grid_points = grid_points(replace(spec, grid=labels)) if is_grid else None
        self._max_trials = math.inf if self._grid_points is None else len(self._grid_points)

        if not is_grid and not self.trials():
            stored.enqueue_trial(starting_point(spec), skip_if_exists=True)
        running = self.trials(TrialState.RUNNING)
        self._interrupted = [trial.number for trial in running if self._was_interrupted(trial)]

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """Return the trials in any of `states`, or by default all that have started."""
        found = self.stored.get_trials(deepcopy=False, states=states or _STARTED)
        return [trial for trial in found if trial.number < self._max_trials]

    def labels(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        """Return a trial's settings as Optuna stores them, with text in place of objects."""
        return trial.params if self._grid_points is None else self._grid_points[trial.number]

    def settings(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        """Return a trial's settings as the estimator takes them."""
        labels = self.labels(trial)
        if not self._grid_values:
            return dict(labels)
        return {name: self._grid_values[name][label] for name, label in labels.items()}

    def ask(
        self, objective: FoldErrors, budget: float
    ) -> tuple[int, Callable[[], TrialResult]] | None:
        """Start a trial, and return its number and a function that evaluates it.

        Returns `None` once the study has `budget` trials, or no grid point is left.
        """
        number = self._interrupted.pop(0) if self._interrupted else self._new_trial(budget)
        if number is None:
            return None
        trial = self._claim(number)
        return number, partial(evaluate_trial, objective, self.settings(trial), self._to_beat())

    def tell(self, number: int, outcome: TrialResult | Failure) -> None:
        """Record the outcome of a trial."""
        trial = self._trial(number)
        if isinstance(outcome, Failure):
            trial.set_user_attr("failure", str(outcome))
            self.stored.tell(number, state=TrialState.FAIL, skip_if_finished=True)
            return
        # `Trial.report` would not replace the values that an interrupted run has left.
        for folds, mean_error in enumerate(outcome.mean_errors, 1):
            self._storage.set_trial_intermediate_value(self._trial_id(number), folds, mean_error)
        trial.set_user_attr("seconds", outcome.seconds)
        if outcome.is_pruned:
            self.stored.tell(number, state=TrialState.PRUNED, skip_if_finished=True)
        else:
            self.stored.tell(number, outcome.mean_errors[-1], skip_if_finished=True)

    def _to_beat(self) -> dict[int, float]:
        """Return the errors against which a trial is pruned. A grid tries every point in full."""
        if self._grid_points is not None:
            return {}
        complete = self.trials(TrialState.COMPLETE)
        return best_trial(complete).intermediate_values if complete else {}

    def _new_trial(self, budget: float) -> int | None:
        """Add a trial to the study and return its number, or `None` if it needs no more."""
        if len(self.trials()) >= min(budget, self._max_trials):
            return None
        trial = self.stored.ask()
        if trial.number >= self._max_trials:  # another process took the grid's last point
            self.stored.tell(trial, state=TrialState.FAIL)
            return None
        return trial.number

    def _claim(self, number: int) -> optuna.Trial:
        """Mark a trial as belonging to this run, and choose its settings."""
        self.stored.sampler = self._sampler(number)
        trial = self._trial(number)
        trial.set_user_attr("owner", self._owner)
        for name, distribution in self.space.items():
            _suggest(trial, name, distribution)
        return trial

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        if self._grid_points is not None:
            point = self._grid_points[number]
            return optuna.samplers.PartialFixedSampler(point, optuna.samplers.RandomSampler())
        # The constant liar keeps a trial away from those that are still running.
        return optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=task_seed(self._seed, number), constant_liar=True
        )

    def _was_interrupted(self, trial: FrozenTrial) -> bool:
        """Return whether a trial that is marked as running is this run's to finish."""
        if not self._owner:
            return True
        if "owner" in trial.user_attrs:
            return not set(self._owner).isdisjoint(trial.user_attrs["owner"])
        if trial.datetime_start is None:
            return False
        return datetime.datetime.now() - trial.datetime_start > _TIME_TO_CLAIM

    def _trial_id(self, number: int) -> int:
        study_id = self._storage.get_study_id_from_name(self.stored.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.stored, self._trial_id(number))


def _by_label(values: Sequence[Any]) -> dict[Any, Any]:
    """Return the values under labels that Optuna can store.

    A number, text or `None` is its own label. Any other value is labelled by its position and name.
    """
    labelled = {}
    for position, given in enumerate(values):
        value = given.item() if isinstance(given, np.generic) else given
        if isinstance(value, float | int | str | None):
            labelled[value] = value
        else:
            name = getattr(value, "__name__", value)
            labelled[f"{position}: {name}"] = value
    return labelled


def _suggest(trial: optuna.Trial, name: str, space: Any) -> None:
    """Have the trial draw one setting from its distribution, unless it already has a value."""
    if isinstance(space, CategoricalDistribution):
        trial.suggest_categorical(name, space.choices)
    elif isinstance(space, IntDistribution):
        trial.suggest_int(name, space.low, space.high, step=space.step, log=space.log)
    else:
        trial.suggest_float(name, space.low, space.high, step=space.step, log=space.log)
