"""The search of `optimize`, as a sampler for Optuna."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from somebus_sim.experiments.search.acquisition.bayesian import (
    MAX_COLUMNS,
    MAX_INPUTS,
    Runs,
    next_design,
)
from somebus_sim.experiments.search.problem import MAXIMIZE, MINIMIZE, Objective, Problem
from somebus_sim.experiments.search.spaces.conditional import NO_CATEGORY, Conditional
from somebus_sim.experiments.search.spaces.dimensions import Dimension
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.models.hardware import one_thread
from somebus_sim.support.expressions import Expression, Vocabulary, read_expression

_MAX_STEPS = 10_000  # of a parameter that has a step; more are thinned out
_BRANCH_TURN = 3  # every so many trials, one goes to the least tried branch of the space


class SurrogateSampler(optuna.samplers.BaseSampler):
    """Chooses an Optuna study's trials as `optimize` chooses its runs.

    It searches all the parameters that complete trials have had, and learns to which trials each
    applies. It keeps the constraints of `trial.set_constraint`. A trial that failed or was pruned
    shows where not to go.

    Args:
        seed: The random seed.
        noisy: Whether the same parameters give different values, so that they may be tried again.
        constraints_func: Returns a complete trial's constraints, each of which holds at 0 or below.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        noisy: bool = False,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
    ) -> None:
        self._generator = np.random.default_rng(seed)
        self._is_noisy = noisy
        self._constraints_func = constraints_func
        self._independent = optuna.samplers.RandomSampler(seed)
        # Only Optuna's own samplers can store a `constraints_func`'s values in a trial, where
        # `best_trial` looks for them. This one does just that, and its warnings are not the user's.
        with warnings.catch_warnings(action="ignore"):
            self._recorder = optuna.samplers.TPESampler(constraints_func=constraints_func)

    def reseed_rng(self) -> None:
        """Draw a new seed, as Optuna asks when trials run in parallel."""
        self._generator = np.random.default_rng()
        self._independent.reseed_rng()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return the parameters that vary, each with all the values that it could take so far."""
        variants: dict[str, list[BaseDistribution]] = {}
        for complete in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,)):
            for name, distribution in complete.distributions.items():
                variants.setdefault(name, []).append(distribution)
        unions = {name: _union(distributions) for name, distributions in variants.items()}
        varying = [name for name, union in unions.items() if not union.single()]

        # Of too many parameters, the rarest are left to chance.
        counts = Counter({name: len(variants[name]) for name in varying})
        commonest = [name for name, _ in counts.most_common(MAX_INPUTS)]
        widths = [len(getattr(unions[name], "choices", ())) + 1 for name in commonest]
        kept = commonest[: np.count_nonzero(np.cumsum(widths) <= MAX_COLUMNS)]
        return {name: union for name, union in unions.items() if name in kept}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the most promising parameters, of those that are expected to apply."""
        if not search_space:
            return {}
        parameters = _Parameters(search_space)
        trials = [each for each in study.get_trials(deepcopy=False) if each.params]
        complete = [each for each in trials if each.state == TrialState.COMPLETE]
        space = parameters.space(complete)
        values = pd.DataFrame([each.values for each in complete]).add_prefix("value")
        bounds = self._constraint_values(complete)
        problem = Problem(space, _objectives(study, values), _constraints(bounds), self._is_noisy)
        runs = self._runs(parameters, space, trials, values.join(bounds))

        with one_thread():
            design = None
            if trial.number % _BRANCH_TURN == 0:
                design = self._design_in_neglected_branch(problem, space, runs)
            if design is None:
                design = next_design(problem, runs, self._generator)
        return parameters.of_design(design or {})

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return a random value for a parameter that the search did not foresee."""
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Store a trial's constraints as Optuna's own samplers do, for `best_trial`."""
        self._recorder.after_trial(study, trial, state, values)

    def _runs(
        self,
        parameters: "_Parameters",
        space: Conditional,
        trials: list[FrozenTrial],
        results: pd.DataFrame,
    ) -> Runs:
        """Sort the trials into runs. `results` has a row for each complete one."""
        designs = parameters.designs(trials)
        is_complete = np.array([each.state == TrialState.COMPLETE for each in trials])
        is_finished = np.array([each.state.is_finished() for each in trials])
        complete = designs[is_complete].reset_index(drop=True)
        is_finite = np.isfinite(results).all(axis=1)
        ended_early = space.completed(designs[is_finished & ~is_complete], self._generator)
        return Runs(
            succeeded=complete.join(results)[is_finite],
            failed=pd.concat([complete[~is_finite], ended_early]),
            pending=space.completed(designs[~is_finished], self._generator),
        )

    def _design_in_neglected_branch(
        self, problem: Problem, space: Conditional, runs: Runs
    ) -> Design | None:
        """Search the least tried branch alone, since a few poor trials can hide its best."""
        branch = space.neglected_branch(pd.concat(runs))
        if branch is None:
            return None
        runs_in_branch = Runs(*(designs[branch(designs) == 0] for designs in runs))
        narrowed = replace(problem, space=space.narrowed(branch))
        return next_design(narrowed, runs_in_branch, self._generator)

    def _constraint_values(self, trials: list[FrozenTrial]) -> pd.DataFrame:
        """Return a column for each constraint of some complete trials."""
        rows = []
        for trial in trials:
            row = dict(getattr(trial, "constraints", {}))  # older Optunas have none
            if self._constraints_func is not None:
                for position, value in enumerate(self._constraints_func(trial)):
                    row[str(position)] = value
            rows.append(row)
        bounds = pd.DataFrame(rows, dtype=float)
        # A trial meets a constraint that it does not set, here by a usual margin.
        bounds = bounds.fillna(-bounds.abs().median())
        names = [f"constraint{position}" for position in range(bounds.shape[1])]
        return bounds.set_axis(names, axis=1)


class _Parameters:
    """Translates between Optuna's parameters and the inputs of a design space.

    The inputs are called `x0`, `x1` and so on, so that none has the name of a result. A category
    is held as the text of its position, and a number as it is.
    """

    def __init__(self, search_space: dict[str, BaseDistribution]) -> None:
        self._distributions = search_space
        self._names = {f"x{position}": name for position, name in enumerate(search_space)}

    def space(self, trials: list[FrozenTrial]) -> Conditional:
        """Return the space that some complete trials have shown."""
        offered = [self._dimensions(trial.distributions) for trial in trials]
        dimensions = self._dimensions(self._distributions)
        return Conditional.learn(dimensions, self.designs(trials), offered)

    def designs(self, trials: list[FrozenTrial]) -> pd.DataFrame:
        """Return the trials' designs, with blanks for the parameters that they lack."""
        columns = {}
        for key, name in self._names.items():
            columns[key] = [self._value(trial, name) for trial in trials]
        return pd.DataFrame(columns)

    def of_design(self, design: Design) -> dict[str, Any]:
        """Return the parameters for a design's inputs that are not blank."""
        parameters = {}
        for key, value in design.items():
            if not (pd.isna(value) or value == NO_CATEGORY):
                name = self._names[key]
                parameters[name] = self._distributions[name].to_external_repr(float(value))
        return parameters

    def _dimensions(self, distributions: dict[str, BaseDistribution]) -> dict[str, Dimension]:
        present = {key: name for key, name in self._names.items() if name in distributions}
        return {key: _dimension(distributions[name]) for key, name in present.items()}

    def _value(self, trial: FrozenTrial, name: str) -> float | str:
        is_category = isinstance(self._distributions[name], CategoricalDistribution)
        if name not in trial.params:
            return NO_CATEGORY if is_category else np.nan
        value = trial.distributions[name].to_internal_repr(trial.params[name])
        return str(int(value)) if is_category else value


def _objectives(study: Study, values: pd.DataFrame) -> list[Objective]:
    words = Vocabulary(list(values.columns))
    objectives = []
    for name, direction in zip(values.columns, study.directions, strict=True):
        sign = MAXIMIZE if direction == StudyDirection.MAXIMIZE else MINIMIZE
        objectives.append(Objective(read_expression(name, words, is_condition=False), sign))
    return objectives


def _constraints(bounds: pd.DataFrame) -> list[Expression]:
    words = Vocabulary(list(bounds.columns))
    return [read_expression(f"{name}<=0", words, is_condition=True) for name in bounds.columns]


def _union(distributions: list[Any]) -> Any:
    """Return a distribution that covers those which one parameter has had."""
    last = distributions[-1]
    if isinstance(last, CategoricalDistribution) or all(each == last for each in distributions):
        return last
    low = min(each.low for each in distributions)
    high = max(each.high for each in distributions)
    return type(last)(low, high, log=last.log)


def _dimension(distribution: Any) -> Dimension:
    if isinstance(distribution, CategoricalDistribution):
        return Dimension(tuple(str(position) for position in range(len(distribution.choices))))
    low = distribution.low
    high = distribution.high
    step = distribution.step
    is_whole = isinstance(distribution, IntDistribution)
    if step is None or (is_whole and step == 1):
        return Dimension(
            low=low, high=high, is_whole=is_whole, is_logarithmic=distribution.log, is_rounded=False
        )
    steps = round((high - low) / step)
    positions = np.unique(np.linspace(0, steps, min(steps + 1, _MAX_STEPS)).round())
    return Dimension(tuple(np.minimum(low + positions * step, high).tolist()))
