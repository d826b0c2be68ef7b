"""Search with a prior: screen designs on it first, and then confirm the best on the simulator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.priors.sources import Function, Row, Source
from somebus_sim.experiments.search.acquisition.bayesian import Runs, next_design
from somebus_sim.experiments.search.acquisition.screening import PRIOR_HOLDS, Screen
from somebus_sim.experiments.search.problem import Problem
from somebus_sim.experiments.search.running.commands import Command
from somebus_sim.experiments.search.spaces.listed import Listed
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.experiments.surrogates.priors import (
    ColumnMapping,
    PriorSource,
    column_named,
    estimate_columns,
    read_mapping,
    read_source,
)
from somebus_sim.models.hardware import one_thread
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner

_STAGE = "Screening"
_RANDOM_SHARE = 0.4  # of the screened designs; a search on the prior chooses the others
_SCREENINGS = 3  # the most new designs that are screened to choose one run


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
    estimates = {}
    for name in names:
        values = pd.to_numeric(rows[name], errors="coerce")  # a word says that the prior failed
        estimates[name] = pd.Series(values.to_numpy(float), keys)
    return narrower, estimates


def read_screen(
    prior: PriorSource | Command,
    mapping: ColumnMapping,
    problem: Problem,
    listed_columns: Mapping[str, pd.Series],
    seed: int,
    runner: Runner,
    defaults: Mapping[str, Any],
) -> Screen | None:
    """Return what `prior=` stands for in a search, or `None` if that is no prior.

    `defaults` are the values of the simulator's inputs that the space does not set.
    """
    if prior is None:
        if mapping:
            raise InputError("`mapping=` describes the inputs to a prior, so it needs `prior=`")
        return None
    if not problem.objectives:
        raise InputError("`prior=` needs an objective, from `minimize=` or `maximize=`")
    space = problem.space
    designs = space.examples.assign(**dict.fromkeys(listed_columns, np.nan))
    source: Source | None
    if isinstance(prior, Command):
        source = _command_source(prior, space, seed)
    else:
        source = read_source(prior, designs, {}, seed)
    if source is None:
        return None
    mapping = with_defaults(source, mapping, defaults)
    units = {name: unit.name for name, unit in space.notation.units.items()}
    found = read_mapping(source, mapping, designs, problem.results, units)
    return Screen(found, problem, replace(runner, progress=None), listed_columns)


def with_defaults(
    source: Source, mapping: ColumnMapping, defaults: Mapping[str, Any]
) -> ColumnMapping:
    """Add to a user's mapping those of the simulator's `defaults` that the source knows."""
    known = {name: value for name, value in defaults.items() if name in (source.inputs or ())}
    return known | dict(mapping or {})


def _command_source(command: Command, space: Space, seed: int) -> Function:
    command.check(space.names, is_local=True, needs_all=False)

    def run(design: Row) -> Mapping[str, Any]:
        outcome = command.run(space.notation.spelled(design, space.names), 0, seed)
        if outcome.failure:
            raise InputError(outcome.failure)
        return outcome.results

    return Function(repr(command.line), run)


def screen_first(screen: Screen, problem: Problem, count: int, seed: int, runner: Runner) -> None:
    """Ask the prior about `count` designs: random ones, and then those that a search of it finds.

    A quick prior needs no search, since it will be asked about every candidate anyway.
    """
    generator = np.random.default_rng(seed)
    designs = problem.space.sample(count + 1, generator)
    if designs.empty:  # the search itself explains why
        return
    is_searched = screen.is_slow and len(designs) > count
    runner.report(_STAGE, 0, count)
    screen.start(designs.head(max(round(_RANDOM_SHARE * count), 1) if is_searched else count + 1))

    # The prior's own optimum is known only if it estimates all that the problem names.
    is_searched = is_searched and screen.results == problem.results
    exact_problem = replace(problem, is_noisy=False)
    while is_searched and len(screen.screened) < count:
        runner.report(_STAGE, len(screen.screened), count)
        holds = screen.screened[PRIOR_HOLDS] == 1
        failed = screen.screened.loc[~holds, problem.space.names]
        runs = Runs(screen.as_runs(screen.screened[holds]), failed, pending=failed.head(0))
        with one_thread():
            design = next_design(exact_problem, runs, generator)
        if design is None:
            break
        screen.add(problem.space.notation.frame([design]))
    runner.report(_STAGE, count, count)


def next_screened_design(
    problem: Problem, runs: Runs, generator: np.random.Generator, screen: Screen
) -> Design | None:
    """Return the design to run next. A slow prior has first been asked about it."""
    if not screen.is_slow:
        return next_design(problem, runs, generator, screen)
    for designs in runs:
        screen.add(designs[problem.space.embedding.covers(designs)])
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
