"""`optimize`: choose a design, run it, learn from it, and repeat."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.experiments.search.acquisition.bayesian import check_searchable, judged
from somebus_sim.experiments.search.history.folder import FILES, Folder
from somebus_sim.experiments.search.history.history import History
from somebus_sim.experiments.search.history.results import LARGEST, OWN_COLUMNS
from somebus_sim.experiments.search.history.starts import read_start
from somebus_sim.experiments.search.optimization.loop import run_search
from somebus_sim.experiments.search.optimization.with_prior import (
    PriorArguments,
    can_read_booksim,
    screen_first,
    without_estimates,
)
from somebus_sim.experiments.search.problem import Problem, Texts, open_vocabulary
from somebus_sim.experiments.search.running.booksim_file import (
    BookSimFile,
    input_dimensions,
    input_named,
)
from somebus_sim.experiments.search.running.commands import Command
from somebus_sim.experiments.search.running.evaluators import Evaluator, Function, PythonFunction
from somebus_sim.experiments.search.running.machines import MachineRuns
from somebus_sim.experiments.search.running.own_simulator import (
    OwnSimulator,
    field_dimensions,
    field_named,
)
from somebus_sim.experiments.search.spaces.dimensions import Choices, Dimension, read_dimension
from somebus_sim.experiments.search.spaces.listed import Listed
from somebus_sim.experiments.search.spaces.ranges import Ranges
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Spelling
from somebus_sim.experiments.surrogates.data.dataset import MIN_DESIGNS
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.prior_arguments import (
    ColumnMapping,
    PriorSource,
    column_named,
    estimate_columns,
    prior_files,
)
from somebus_sim.experiments.surrogates.training import train
from somebus_sim.machines.files import read_machine
from somebus_sim.machines.machine import Machine
from somebus_sim.support.errors import (
    InputError,
    check_integer,
    check_seed,
    held_warnings,
    name_list,
    recording_warnings,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim, csv_text, provenance, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import Table, TableSource, open_table, source_name

MAX_BUDGET = 5000
MAX_OBJECTIVES = 3  # with more, nearly every design lies on the Pareto front
_BEST_LISTED = 10
_MAX_TARGETS = 10  # of the surrogate, since a simulator may print hundreds of results


@dataclass(frozen=True)
class Optimization:
    """The result of `optimize`.

    Attributes:
        runs: A row for each run: its number `run`, its design and results, its `status` (`ok` or
            `failed`), the `failure` and its `run_seconds`. A result's unit is in `<name>_unit`.
        best: The ten best designs that meet the constraints, or the Pareto front of several
            objectives.
        best_as_typed: The same, with each input as the text that was given for it.
    """

    runs: pd.DataFrame
    best: pd.DataFrame
    best_as_typed: pd.DataFrame = field(repr=False)
    _train: Callable[[], Surrogate | None] = field(repr=False)
    _show: Callable[[], str] = field(repr=False)

    def _repr_html_(self) -> str:
        return self._show()

    @functools.cached_property
    def model(self) -> Surrogate | None:
        """A surrogate of the runs, trained on first use, if ten designs have succeeded."""
        return self._train()


@recording_warnings()
def optimize(
    function: Function | Command | str | None = None,
    *,
    booksim: StrPath | None = None,
    ranges: Choices | None = None,
    candidates: TableSource | None = None,
    minimize: Texts = (),
    maximize: Texts = (),
    where: Texts = (),
    budget: int = 40,
    machine: Machine | StrPath | None = None,
    trace: StrPath | None = None,
    start: TableSource | None = None,
    noisy: bool = False,
    prior: PriorSource | Command = None,
    mapping: ColumnMapping = None,
    screen: int = 60,
    out: StrPath | None = None,
    encoding: str | None = None,
    seed: int = 0,
    workers: int | None = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Optimization:
    """Search for the best designs by running a simulator, each time where it should help most.

    With no objective, the runs go to making the surrogate accurate everywhere.

    Args:
        function: It takes a design as a dict, and returns a dict of results. An exception, or a
            missing or NaN result, is a failed run. It may also be a `Command` or its line. By
            default it is the SOME-Bus simulator.
        booksim: In place of `function`, a configuration file of BookSim2, which our simulator runs.
            The inputs are then its keys, or fields of `Design`. With or without a `function`, the
            priors `"theory"` and `"simulator"` take their network from this file.
        ranges: For each input a value, a list, or a range such as `(0.1, 2.0)`, `"1:64"` or
            `"1e-4:0.1:log"`. A range between two integers has only whole numbers.
        candidates: In place of `ranges`, a table of the designs that may be run.
        minimize: The results or expressions to make small, as for `suggest`.
        maximize: Those to make large. There may be three objectives in all.
        where: The constraints.
        budget: How many runs to make, including those of an interrupted search in `out`.
        machine: In place of `function`, a machine or its file. The inputs are then its keys, and
            the `operation`, `message_size` and `algorithm` of the collective that is timed; by
            default an all-reduce of 1 MiB with its best algorithm.
        trace: With a machine, the file of a trace to time in place of a collective.
        start: A table of earlier runs, which are learned from and not made again.
        noisy: Whether one design gives different results from run to run. Designs may then be
            repeated, and the best are chosen and reported by the model's means.
        prior: A cheap estimate of the results, as for `compare`, or the `Command` of a cheap
            simulator. The search starts from its best designs, and learns how far to trust it.
        mapping: How the inputs and results correspond to the prior's, as for `compare`.
        screen: How many designs a slow prior is asked about before the first run.
        out: A folder for the runs, their outputs, the model and a report. The same call resumes.
        workers: How many runs go at once; `None` is one for each core. With more than one, the
            course of the search depends on which runs finish first.
        scheduler: The address of a Dask scheduler, whose workers then make the runs.
    """
    budget = check_integer("budget", budget, 1, MAX_BUDGET)
    screen_count = check_integer("screen", screen, 1, MAX_BUDGET)
    seed = check_seed(seed)
    runner = Runner(workers, progress, scheduler)
    table_prior = None if isinstance(prior, Command) else prior
    read_space = functools.partial(_read_space, ranges, candidates, encoding, table_prior)
    evaluator: Evaluator
    defaults = {}
    if machine is not None or trace is not None:
        space, listed_estimates = read_space(str, _users_dimensions)
        evaluator = _machine_evaluator(function or booksim, machine, trace, encoding)
        evaluator.check(space)
        words = evaluator.vocabulary(space)
    elif booksim is not None and function is None:
        space, listed_estimates = read_space(input_named, input_dimensions)
        evaluator = BookSimFile.for_space(Path(booksim), encoding, space)
        words = evaluator.vocabulary(space)
    elif function is None:
        space, listed_estimates = read_space(field_named, field_dimensions)
        evaluator = OwnSimulator.for_space(space)
        space = evaluator.restricted(space)
        words = evaluator.vocabulary(space)
        defaults = evaluator.defaults(space)
    else:
        if booksim is not None and not can_read_booksim(prior):
            raise InputError(
                "`booksim=` is for our own simulator, so it takes no other to run, unless ours is "
                'that one\'s prior, with `prior="simulator"`'
            )
        space, listed_estimates = read_space(str, _users_dimensions)
        evaluator = _users_evaluator(function, space, is_local=scheduler is None)
        words = open_vocabulary(space)
    problem = replace(Problem.read(space, words, maximize, minimize, where), is_noisy=noisy)
    if len(problem.objectives) > MAX_OBJECTIVES:
        raise InputError(
            f"a search takes at most {MAX_OBJECTIVES} objectives; make the others constraints"
        )

    given = PriorArguments(prior, mapping, booksim, encoding, seed, defaults, listed_estimates)
    estimates = given.screen(problem, runner)
    for_training = given.for_training(estimates)

    files_read = [candidates, start, booksim, machine, trace, *prior_files(table_prior)]
    with claim(out, FILES, files_read):
        folder = None if out is None else Folder(Path(out), evaluator)
        if folder is not None and isinstance(evaluator, OwnSimulator):
            evaluator = evaluator.continuing(folder.identity, problem.space, out)
        history = History(problem, evaluator, folder)
        if start is not None:
            table = open_table(start, encoding)
            history.start_from(read_start(table, problem), table.source)
        if estimates is not None and len(history.made) < budget:
            screen_first(estimates, history, screen_count, seed, runner)
        run_search(evaluator, problem.space, history, budget, seed, runner, estimates)

        _check_no_stray_units(history)
        best = _best(history)
        found = Optimization(
            runs=history.with_units(history.table()),
            best=history.with_units(best),
            best_as_typed=history.as_written(best),
            _train=functools.partial(_surrogate, history, seed, workers, for_training),
            _show=functools.partial(_notebook_view, history, best),
        )
        if out is not None:
            settings: dict[str, Any] = {
                "simulator": history.identity["simulator"],
                "ranges": ranges,
                "budget": budget,
                "minimize": minimize,
                "maximize": maximize,
                "where": where,
                "noisy": noisy,
                "seed": seed,
            }
            for name, file in {"candidates": candidates, "start": start}.items():
                if file is not None:
                    settings[name] = source_name(file)
            if estimates is not None:
                settings["prior"] = estimates.prior.source.description
            if isinstance(evaluator, Command) and evaluator.success_status:
                settings["success_status"] = list(evaluator.success_status)
            _write(found, history, best, settings, Path(out))
    return found


def _read_space(
    ranges: Choices | None,
    candidates: TableSource | None,
    encoding: str | None,
    prior: PriorSource,
    rename: Callable[[str], str],
    dimensions_of: Callable[[Choices], dict[str, Dimension]],
) -> tuple[Space, dict[str, pd.Series]]:
    """Return the designs that may be run, and any of the prior's estimates that their table lists.

    The two functions read the inputs' names and values.
    """

    def holds_estimates(heading: str) -> bool:
        return any(column_named(text, [heading]) for text in estimate_columns(prior))

    space: Space
    if candidates is not None and not ranges:
        space = Listed.read(candidates, encoding, rename, holds_estimates)
    elif candidates is not None or not ranges:
        raise InputError("give the inputs' values with `ranges=`, or else a table of `candidates=`")
    else:
        space = Ranges(dimensions_of(ranges))
    space, listed_estimates = without_estimates(space, prior)
    check_searchable(space)
    for name in space.names:
        if name in OWN_COLUMNS:
            raise InputError(f"{name!r} names a column of the table of runs; rename that input")
    return space, listed_estimates


def _users_dimensions(choices: Choices) -> dict[str, Dimension]:
    return {str(name): read_dimension(name, given) for name, given in choices.items()}


def _machine_evaluator(
    other_simulator: object,
    machine: Machine | StrPath | None,
    trace: StrPath | None,
    encoding: str | None,
) -> MachineRuns:
    if machine is None:
        raise InputError("`trace=` needs `machine=`")
    if other_simulator is not None:
        raise InputError("give `machine=` or another simulator, not both")
    trace_file = None if trace is None else Path(trace)
    return MachineRuns(read_machine(machine, encoding), trace_file, encoding)


def _users_evaluator(function: Function | Command | str, space: Space, is_local: bool) -> Evaluator:
    if isinstance(function, str):
        function = Command(function)
    if isinstance(function, Command):
        function.check(space.names, is_local)
        return function
    if not callable(function):
        raise InputError("give a function of one design, or a command")
    return PythonFunction(function)


def _check_no_stray_units(history: History) -> None:
    """Refuse to rank numbers whose units differ. The runs stay in the search's folder."""
    problem = history.problem()
    runs = Table(history.with_units(history.table()), "the runs", "run")
    runs.check_no_stray_units(problem.results, problem.space.names)


def _best(history: History) -> pd.DataFrame:
    """Return the best feasible runs, with a column for each objective that is arithmetic."""
    problem = history.problem()
    runs = history.table()
    runs = runs[runs["status"] == "ok"].drop(columns=["status", "failure", "run_seconds"])
    if not problem.objectives or runs.empty:
        return runs.head(0)
    problem.check_percentages(runs)
    runs = judged(problem, runs)
    runs = runs[problem.are_feasible(runs) & problem.have_objectives(runs)]
    if runs.empty:
        warn("no run has met the constraints")
    best = runs.head(_BEST_LISTED) if len(problem.objectives) == 1 else problem.front(runs)
    values = problem.objective_values(best)
    added = {label: values[label] for label in problem.labels if label not in best}
    return best.assign(**added).reset_index(drop=True)


def _surrogate(
    history: History, seed: int, workers: int | None, prior_arguments: dict[str, Any]
) -> Surrogate | None:
    """Train a surrogate on the runs, if enough designs have succeeded."""
    problem = history.problem()
    inputs = problem.space.names
    notation = problem.space.notation
    runs = history.table()
    succeeded = runs[runs["status"] == "ok"]
    results = succeeded.drop(columns=[*inputs, *OWN_COLUMNS]).infer_objects()
    results = results.select_dtypes("number")
    is_learnable = (results.abs() < LARGEST).all() & (results.nunique() > 1)
    targets = name_list([*problem.results, *results.columns[is_learnable]])[:_MAX_TARGETS]
    if len(succeeded.drop_duplicates(inputs)) < MIN_DESIGNS or not targets:
        return None

    table = notation.spelled_table(runs[[*inputs, *targets, "status"]], notation.units)
    for name in notation.categories:
        table[name] = runs[name].map(str).replace("", "none").astype("category")
    for name in targets:
        if name in history.units:
            table[name] = runs[name].map(Spelling(unit=history.units[name]).text)
    failed = "status!=ok" if len(succeeded) < len(runs) else None
    # The warnings of `train` are about a user's own tables, such as that an input is constant.
    with held_warnings():
        return train(
            table,
            inputs=inputs,
            targets=targets,
            failed=failed,
            seed=seed,
            workers=workers,
            **prior_arguments,
        )


def _notebook_view(history: History, best: pd.DataFrame) -> str:
    from somebus_sim.experiments.search.optimization.report import search_page

    return search_page(history, best, None, {}).render_for_notebook()


def _write(
    found: Optimization, history: History, best: pd.DataFrame, settings: dict[str, Any], out: Path
) -> None:
    # Matplotlib is slow to import, and only a report needs it.
    from somebus_sim.experiments.search.optimization.report import search_page

    try:
        model = found.model
        if model is None and not history.problem().objectives:  # else it is only a by-product
            warn(f"no model is written, since fewer than {MIN_DESIGNS} designs succeeded")
    except InputError as error:
        model = None
        warn(f"no model is written: {error}")
    contents: dict[str, str | bytes] = {
        "runs.csv": csv_text(history.as_written(history.table())),
        "best.csv": csv_text(found.best_as_typed),
        "report.html": search_page(history, best, model, settings).render(),
        "run.json": provenance("optimize", settings),
    }
    if model is not None:
        contents["surrogate.model"] = surrogate_bytes(model)
    write_files({out / name: content for name, content in contents.items()})
