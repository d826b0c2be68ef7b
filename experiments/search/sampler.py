"""The search of `optimize`, as a sampler for Optuna."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers._base import _process_constraints_after_trial  # there is no public way
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from somebus_sim.experiments.decisions.aims import Aim
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.spaces import Ranges
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.models.threads import one_thread
from somebus_sim.support.expressions import Vocabulary, read_expression

_MOST_STEPS = 10_000


class SurrogateSampler(optuna.samplers.BaseSampler):
    """Chooses an Optuna study's trials as `optimize` chooses its runs.

    It samples the parameters that all complete trials share, and any others at random. A trial that
    failed or was pruned shows where not to go.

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
        self._generator, self._is_noisy, self._constraints = (
            np.random.default_rng(seed),
            noisy,
            constraints_func,
        )
        self._independent = optuna.samplers.RandomSampler(seed)

    def reseed_rng(self) -> None:
        """Draw a new seed, as Optuna asks when trials run in parallel."""
        self._generator = np.random.default_rng()
        self._independent.reseed_rng()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        """Return the parameters that vary, and that every complete trial has."""
        shared = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        return {name: each for name, each in shared.items() if not each.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the most promising parameters."""
        if not search_space:
            return {}
        # Names of our own keep the parameters apart from the values, whatever they are called.
        own = {f"x{place}": pair for place, pair in enumerate(search_space.items())}
        rows: dict[str, list[dict[str, Any]]] = {"good": [], "failed": [], "running": []}
        for each in study.get_trials(deepcopy=False):
            if all(each.distributions.get(name) == kind for name, kind in own.values()):
                row = {key: _inside(kind, each.params[name]) for key, (name, kind) in own.items()}
                results = self._results(each) if each.state == TrialState.COMPLETE else {}
                is_good = results and np.isfinite([*results.values()]).all()
                state = "good" if is_good else "failed" if each.state.is_finished() else "running"
                rows[state].append(row | results)
        names = [*dict.fromkeys([*own, *(name for row in rows["good"] for name in row)])]
        words = Vocabulary(names)
        aims = [
            Aim(
                read_expression(f"v{n}", words, is_condition=False),
                -1 if way == StudyDirection.MAXIMIZE else 1,
            )
            for n, way in enumerate(study.directions)
            if rows["good"]
        ]
        bounds = [
            read_expression(f"{n}<=0", words, is_condition=True) for n in names if n[0] == "c"
        ]
        space = Ranges({key: _dimension(kind) for key, (_, kind) in own.items()})
        good, failed, running = (pd.DataFrame(each, columns=names) for each in rows.values())
        with one_thread():
            design = Strategy(space, aims, bounds, self._is_noisy).next_design(
                good, failed, running, self._generator
            )
        return (
            {name: kind.to_external_repr(float(design[key])) for key, (name, kind) in own.items()}
            if design
            else {}
        )

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Return a random value for a parameter that not every trial has."""
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Store a trial's constraints as Optuna's own samplers do, for `best_trial`."""
        if self._constraints is not None:
            _process_constraints_after_trial(self._constraints, study, trial, state)

    def _results(self, trial: FrozenTrial) -> dict[str, float]:
        bounds = self._constraints(trial) if self._constraints else ()
        return {f"v{n}": v for n, v in enumerate(trial.values)} | {
            f"c{n}": c for n, c in enumerate(bounds)
        }


def _inside(kind: BaseDistribution, value: Any) -> Any:
    """Return a category as the text of its place, and a number as it is."""
    place = kind.to_internal_repr(value)
    return str(int(place)) if isinstance(kind, CategoricalDistribution) else place


def _dimension(kind: Any) -> Dimension:
    if isinstance(kind, CategoricalDistribution):
        return Dimension(tuple(map(str, range(len(kind.choices)))))
    is_whole = isinstance(kind, IntDistribution)
    if kind.step is None or (is_whole and kind.step == 1):
        return Dimension((), kind.low, kind.high, is_whole, kind.log)
    steps = round((kind.high - kind.low) / kind.step)
    places = np.unique(np.linspace(0, steps, min(steps + 1, _MOST_STEPS)).round())
    return Dimension(tuple(np.minimum(kind.low + places * kind.step, kind.high).tolist()))
