"""The search of `optimize`, as a sampler for Optuna."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers._base import _process_constraints_after_trial  # there is no public way
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from somebus_sim.experiments.decisions.aims import Aim
from somebus_sim.experiments.search.conditional import NO_CATEGORY, Conditional
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.spaces import MAX_COLUMNS, MAX_INPUTS
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.models.hardware import one_thread
from somebus_sim.support.expressions import Expression, Vocabulary, read_expression

_MOST_STEPS = 10_000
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
        self._constraints = constraints_func
        self._independent = optuna.samplers.RandomSampler(seed)

    def reseed_rng(self) -> None:
        """Draw a new seed, as Optuna asks when trials run in parallel."""
        self._generator = np.random.default_rng()
        self._independent.reseed_rng()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return the parameters that vary, each with all the values that it could take so far."""
        variants: dict[str, list[BaseDistribution]] = {}
        for each in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,)):
            for name, distribution in each.distributions.items():
                variants.setdefault(name, []).append(distribution)
        unions = {name: _union(own) for name, own in variants.items()}
        counts = Counter(
            {name: len(variants[name]) for name in unions if not unions[name].single()}
        )
        # Of too many parameters, the rarest are left to chance.
        commonest = [name for name, _ in counts.most_common(MAX_INPUTS)]
        columns = np.cumsum([len(getattr(unions[name], "choices", ())) + 1 for name in commonest])
        kept = commonest[: np.count_nonzero(columns <= MAX_COLUMNS)]
        return {name: each for name, each in unions.items() if name in kept}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the most promising parameters, of those that are expected to apply."""
        if not search_space:
            return {}
        # Names of our own keep the parameters apart from the values, whatever they are called.
        inputs = {f"x{place}": name for place, name in enumerate(search_space)}
        trials = [each for each in study.get_trials(deepcopy=False) if each.params]
        designs = pd.DataFrame([_design(each, inputs, search_space) for each in trials])
        is_complete = np.array([each.state == TrialState.COMPLETE for each in trials])
        is_finished = np.array([each.state.is_finished() for each in trials])
        complete = [*itertools.compress(trials, is_complete)]
        dimensions = {key: _dimension(search_space[name]) for key, name in inputs.items()}
        offered = [_offered(each, inputs) for each in complete]
        new_space = functools.partial(Conditional, dimensions, designs[is_complete], offered)
        space = new_space()

        values = pd.DataFrame([each.values for each in complete]).add_prefix("v")
        bounds = self._bounds(complete)
        runs = designs[is_complete].reset_index(drop=True).join([values, bounds])
        is_good = np.isfinite(values.join(bounds)).all(axis=1)
        ended_early = space.completed(designs[is_finished & ~is_complete], self._generator)
        failed = pd.concat([runs.loc[~is_good, space.names], ended_early])
        running = space.completed(designs[~is_finished], self._generator)
        tried = runs[is_good], failed, running
        strategy = Strategy(space, _aims(study, values), _constraints(bounds), self._is_noisy)

        design = None
        with one_thread():
            # A few poor trials can hide a branch's good designs, so it gets a search of its own.
            is_branchs_turn = trial.number % _BRANCH_TURN == 0
            if is_branchs_turn and (branch := space.neglected_branch(pd.concat(tried))):
                narrowed = replace(strategy, space=new_space())
                narrowed.space.constraints.append(branch)
                own = [each[branch(each) == 0] for each in tried]
                design = narrowed.next_design(own[0], own[1], own[2], self._generator)
            design = design or strategy.next_design(*tried, self._generator) or {}
        return {
            inputs[key]: search_space[inputs[key]].to_external_repr(float(value))
            for key, value in design.items()
            if not (pd.isna(value) or value == NO_CATEGORY)
        }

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
        if self._constraints is not None:
            _process_constraints_after_trial(self._constraints, study, trial, state)

    def _bounds(self, trials: list[FrozenTrial]) -> pd.DataFrame:
        """Return a column for each constraint of some complete trials."""
        rows = []
        for trial in trials:
            listed = self._constraints(trial) if self._constraints else ()
            row = {str(place): value for place, value in enumerate(listed)}
            rows.append(getattr(trial, "constraints", {}) | row)  # older Optunas have none
        bounds = pd.DataFrame(rows, dtype=float)
        # A trial meets a constraint that it does not set, here by a usual margin.
        bounds = bounds.fillna(-bounds.abs().median())
        return bounds.set_axis([f"c{place}" for place in range(bounds.shape[1])], axis=1)


def _aims(study: Study, values: pd.DataFrame) -> list[Aim]:
    words = Vocabulary(list(values))
    quantities = [read_expression(name, words, is_condition=False) for name in values]
    signs = [-1 if each == StudyDirection.MAXIMIZE else 1 for each in study.directions]
    return [*map(Aim, quantities, signs)]


def _constraints(bounds: pd.DataFrame) -> list[Expression]:
    words = Vocabulary(list(bounds))
    return [read_expression(f"{name}<=0", words, is_condition=True) for name in bounds]


def _design(
    trial: FrozenTrial, inputs: dict[str, str], search_space: dict[str, BaseDistribution]
) -> dict[str, Any]:
    """Return a trial's parameters: a category as the text of its place, and a number as it is."""
    design: dict[str, Any] = {}
    for key, name in inputs.items():
        is_category = isinstance(search_space[name], CategoricalDistribution)
        if name in trial.params:
            value = trial.distributions[name].to_internal_repr(trial.params[name])
            design[key] = str(int(value)) if is_category else value
        else:
            design[key] = NO_CATEGORY if is_category else np.nan
    return design


def _offered(trial: FrozenTrial, inputs: dict[str, str]) -> dict[str, Dimension]:
    own = trial.distributions
    return {key: _dimension(own[name]) for key, name in inputs.items() if name in own}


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
        return Dimension(tuple(map(str, range(len(distribution.choices)))))
    low, high, step = distribution.low, distribution.high, distribution.step
    is_whole = isinstance(distribution, IntDistribution)
    if step is None or (is_whole and step == 1):
        return Dimension((), low, high, is_whole, distribution.log)
    steps = round((high - low) / step)
    places = np.unique(np.linspace(0, steps, min(steps + 1, _MOST_STEPS)).round())
    return Dimension(tuple(np.minimum(low + places * step, high).tolist()))
