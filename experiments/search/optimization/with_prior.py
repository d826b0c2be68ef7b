"""Search with a prior: screen designs on it first, and then confirm the best on the simulator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.booksim.keys import KEYS, Configuration
from somebus_sim.experiments.priors.networks import FIELDS, Simulation, Theory
from somebus_sim.experiments.priors.sources import Source
from somebus_sim.experiments.search.acquisition.bayesian import Runs, next_design
from somebus_sim.experiments.search.acquisition.posteriors import MAX_MODELLED_RUNS
from somebus_sim.experiments.search.acquisition.screening import PRIOR_HOLDS, Screen
from somebus_sim.experiments.search.history.history import History
from somebus_sim.experiments.search.optimization.cheap_simulators import CheapSimulator
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.search.running.booksim_file import BookSimEstimate, BookSimTheory
from somebus_sim.experiments.search.running.commands import Command
from somebus_sim.experiments.search.spaces.listed import Listed
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    column_named,
    estimate_columns,
    pairs_of,
    read_mapping,
    read_source,
)
from somebus_sim.models.hardware import one_thread
from somebus_sim.support.errors import InputError
from somebus_sim.support.outputs import StrPath
from somebus_sim.support.running.runner import Runner

_STAGE = "Screening"
_RANDOM_SHARE = 0.4  # of the screened designs; a search on the prior chooses the others
_SCREENINGS = 3  # the most new designs that are screened to choose one run
_BOOKSIM_ESTIMATORS = {Theory.kind: BookSimTheory, Simulation.kind: BookSimEstimate}
_BOOKSIM_INPUTS = tuple(sorted({*KEYS, *FIELDS}))


def without_estimates(space: Space, prior: PriorSource) -> tuple[Space, dict[str, pd.Series]]:
    """Take the columns that are a prior's estimates out of a table of candidates.

    Returns:
        The space of the other columns, and each of those estimates by the designs' keys.
    """
    if not isinstance(space, Listed):
        return space, {}
    found = [column_named(text, space.names) for text in estimate_columns(prior)]
    names = [name for name in found if name is not None]
    if not names:
        return space, {}
    inputs = [name for name in space.names if name not in names]
    if not inputs:
        raise InputError("the table of `candidates=` has no columns besides those of `prior=`")
    rows = space.rows.drop_duplicates(inputs, ignore_index=True)
    narrower = replace(space, rows=rows[inputs])
    keys = narrower.embedding.keys(narrower.rows)
    return narrower, {name: pd.Series(rows[name].to_numpy(), keys) for name in names}


@dataclass(frozen=True)
class PriorArguments:
    """What a user says of a search's prior.

    Attributes:
        prior, mapping, booksim, encoding, seed: As for `optimize`.
        defaults: The values of the simulator's inputs that the space does not set.
        listed_columns: The estimates that `without_estimates` has taken out of the candidates.
    """

    prior: PriorSource | Command
    mapping: ColumnMapping
    booksim: StrPath | None
    encoding: str | None
    seed: int
    defaults: Mapping[str, Any]
    listed_columns: Mapping[str, pd.Series]

    def screen(self, problem: Problem, runner: Runner) -> Screen | None:
        """Return the prior, ready to screen the problem's designs, or `None` if there is none."""
        space = problem.space
        designs = space.examples.assign(**dict.fromkeys(self.listed_columns, np.nan))
        source = self._source(space, designs)
        if source is None:
            if self.mapping:
                raise InputError("`mapping=` describes the inputs to a prior, so it needs `prior=`")
            return None
        if not problem.objectives:
            raise InputError("`prior=` needs an objective, from `minimize=` or `maximize=`")
        if not problem.results:
            raise InputError("a prior needs an objective or a constraint that names a result")

        units = {name: unit.name for name, unit in space.notation.units.items()}
        prior = read_mapping(source, self._mapping_for(source), designs, problem.results, units)
        prior.warn_of_unseen_inputs(space.examples[space.names])
        result_units = source.units if isinstance(source, CheapSimulator) else {}
        quiet_runner = replace(runner, progress=None)
        return Screen(prior, problem, quiet_runner, self.listed_columns, result_units)

    def for_training(self, screen: Screen | None) -> dict[str, Any]:
        """Return the arguments with which `train` gives the search's model the same prior."""
        if screen is None:
            return {"prior": self.prior}
        source = screen.prior.source
        # A model file runs nothing of the user's, and a column has estimates only for candidates.
        if isinstance(source, CheapSimulator) or self.listed_columns:
            return {}
        return {"prior": self.prior, "mapping": self._mapping_for(source)}

    def _source(self, space: Space, designs: pd.DataFrame) -> Source | None:
        prior = self.prior
        if prior is None:
            return None
        if isinstance(prior, Command):
            prior.check([*space.names, *pairs_of(self.mapping)], is_local=True, needs_all=False)
            return CheapSimulator(prior, repr(prior.line), space.notation, self.seed)
        if self.booksim is not None and can_read_booksim(prior):
            word = str(prior).strip().lower()
            configuration = Configuration.read(Path(self.booksim), self.encoding)
            evaluator = _BOOKSIM_ESTIMATORS[word](configuration)
            description = f"the {word} for {self.booksim}"
            return CheapSimulator(
                evaluator, description, space.notation, self.seed, _BOOKSIM_INPUTS
            )
        return read_source(prior, designs, {}, self.seed)

    def _mapping_for(self, source: Source) -> ColumnMapping:
        """Add to the user's mapping those of the simulator's defaults that the source knows."""
        inputs = source.inputs or ()
        known = {name: value for name, value in self.defaults.items() if name in inputs}
        return known | pairs_of(self.mapping)


def can_read_booksim(prior: PriorSource | Command) -> bool:
    """Say whether a prior is our theory or our simulator, which can read a file of BookSim2."""
    return isinstance(prior, str) and prior.strip().lower() in _BOOKSIM_ESTIMATORS


def screen_first(screen: Screen, history: History, count: int, seed: int, runner: Runner) -> None:
    """Ask a slow prior about `count` designs: random ones, and then those of a search on it.

    A quick prior needs no search, since it will be asked about every candidate anyway.
    """
    space = history.problem().space
    generator = np.random.default_rng(seed)
    designs = space.sample(count + 1 if screen.is_slow else MAX_MODELLED_RUNS, generator)
    if designs.empty:  # the search itself explains why
        return
    if not screen.is_slow:
        screen.start(designs)
        return

    runner.report(_STAGE, 0, count)
    random_count = count if len(designs) <= count else math.ceil(_RANDOM_SHARE * count)
    screen.start(designs.head(random_count))
    problem = replace(screen.problem_in_own_units(history.units), is_noisy=False)
    if screen.results != problem.results:  # its own optimum is then unknown
        screen.add(designs.head(count))
    while len(screen.screened) < min(count, len(designs)):
        runner.report(_STAGE, len(screen.screened), count)
        holds = screen.screened[PRIOR_HOLDS] == 1
        failed = screen.screened.loc[~holds, space.names]
        runs = Runs(screen.as_runs(screen.screened[holds]), failed, pending=failed.head(0))
        with one_thread():
            design = next_design(problem, runs, generator)
        if design is None:
            break
        screen.add(space.notation.frame([design]))
    runner.report(_STAGE, count, count)


def next_screened_design(
    problem: Problem, runs: Runs, generator: np.random.Generator, screen: Screen
) -> Design | None:
    """Return the design to run next. A slow prior has first been asked about it."""
    runs = Runs(*(designs[problem.space.embedding.covers(designs)] for designs in runs))
    if screen.is_slow:
        for designs in runs:
            screen.add(designs.tail(MAX_MODELLED_RUNS))
    screen.check_signs(runs.succeeded, runs.failed)
    if not screen.is_slow:
        return next_design(problem, runs, generator, screen)

    design = None
    for _ in range(_SCREENINGS):
        design = next_design(problem, runs, generator, screen)
        if design is None:
            return None
        proposed = problem.space.notation.frame([design])
        if screen.has(proposed).all():
            return design
        screen.add(proposed)
    return next_design(problem, runs, generator, screen, only_screened=True) or design
