"""One stored Optuna study, whose trials are evaluated elsewhere."""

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

from somebus_sim.models.spec import ModelSpec, short_names
from somebus_sim.models.threads import one_thread
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.models.tuning.search import grid_points, is_behind, starting_point
from somebus_sim.support.running.pools import Failure

TRIAL_COLUMNS = ("target", "trial", "state", "error", "seconds", "failure", "trials")
_RANDOM_TRIALS = 5
_UNCLAIMED = datetime.timedelta(seconds=30)  # far longer than claiming a new trial takes


class Objective(Protocol):
    def errors(self, settings: dict[str, Any]) -> Iterator[float]:
        """One for each fold."""


class Study:
    """`owner` has the marks of the output that this run holds, which no other live process has."""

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
        started = [state for state in TrialState if state != TrialState.WAITING]
        found = self.stored.get_trials(deepcopy=False, states=states or started)
        return [each for each in found if self._points is None or each.number < len(self._points)]

    def labels(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        return trial.params if self._points is None else self._points[trial.number]

    def settings(self, trial: FrozenTrial | optuna.Trial) -> dict[str, Any]:
        labels = self.labels(trial)
        return {n: self._values[n][label] if self._values else label for n, label in labels.items()}

    def ask(self, objective: Objective, budget: float) -> tuple[int, Callable[[], Any]] | None:
        """The next trial's number and its work, or `None` once the budget is spent."""
        trial = self._adopt() if self._orphans else self._begin(budget)
        if trial is None:
            return None
        complete = self.trials(TrialState.COMPLETE) if self._points is None else []
        best = (
            min(complete, key=lambda each: each.values[0]).intermediate_values if complete else {}
        )
        return trial.number, partial(evaluate_trial, objective, self.settings(trial), best)

    def tell(self, number: int, outcome: tuple[list[float], bool, float] | Failure) -> None:
        trial = self._resumed(number)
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

    def _adopt(self) -> optuna.Trial:
        return self._claim(self._orphans.pop(0).number)

    def _claim(self, number: int) -> optuna.Trial:
        # A trial's number picks its point or its seed, so that a resumed study repeats neither.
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
        trial = self._resumed(number)
        trial.set_user_attr("owner", self._owner)
        for name, distribution in self.space.items():
            _suggest(trial, name, distribution)
        return trial

    def _is_orphan(self, trial: FrozenTrial) -> bool:
        if "owner" in trial.user_attrs or trial.datetime_start is None:
            return not self._owner or bool({*trial.user_attrs.get("owner", ())} & {*self._owner})
        return not self._owner or datetime.datetime.now() - trial.datetime_start > _UNCLAIMED

    def _id(self, number: int) -> int:
        study = self._storage.get_study_id_from_name(self.stored.study_name)
        return self._storage.get_trial_id_from_study_id_trial_number(study, number)

    def _resumed(self, number: int) -> optuna.Trial:
        return optuna.Trial(self.stored, self._id(number))


def _by_label(values: Sequence[Any]) -> dict[Any, Any]:
    """Optuna stores only numbers and text, so other values go by their place and name."""
    plain = [each.item() if isinstance(each, np.generic) else each for each in values]
    return {
        each
        if isinstance(each, float | int | str | None)
        else f"{place}: {getattr(each, '__name__', each)}": each
        for place, each in enumerate(plain)
    }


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
    """The mean error after each fold, whether the trial was cut short, and its seconds."""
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
