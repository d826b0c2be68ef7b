"""Propose a design, run it, learn from it, and repeat."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.experiments.decisions.aims import misread_percentage
from somebus_sim.experiments.search import questions
from somebus_sim.experiments.search.commands import Command
from somebus_sim.experiments.search.folder import FILES, Folder
from somebus_sim.experiments.search.history import History
from somebus_sim.experiments.search.loop import Function, Simulator, search
from somebus_sim.experiments.search.questions import OWN_COLUMNS
from somebus_sim.experiments.search.results import LARGEST
from somebus_sim.experiments.search.spellings import Spelling
from somebus_sim.experiments.search.starts import read_start
from somebus_sim.experiments.surrogates.data.dataset import MIN_DESIGNS
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.training import train
from somebus_sim.support.errors import InputError, SomebusWarning, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, csv_text, provenance, write_files
from somebus_sim.support.running.code import code_digest
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, open_table

MAX_BUDGET = 5000
_BEST = 10
_MOST_TARGETS = 10


@dataclass(frozen=True)
class Optimization:
    """The result of `optimize`.

    Attributes:
        runs: A row for each run: its number `run`, its design and results, its `status` (`ok` or
            `failed`), the `failure` and its `run_seconds`. A result's unit is in `<name>_unit`.
        best: The ten best designs that meet the constraints, or several aims' Pareto front.
        best_as_typed: The same, with each input as the text that was given for it.
    """

    runs: pd.DataFrame
    best: pd.DataFrame
    best_as_typed: pd.DataFrame = field(repr=False)
    _train: Callable[[], Surrogate | None] = field(repr=False)

    @functools.cached_property
    def model(self) -> Surrogate | None:
        """A surrogate of the runs, trained on first use, if ten designs have succeeded."""
        return self._train()


def optimize(
    function: Function | Command | str | None = None,
    *,
    ranges: Mapping[str, Any] | None = None,
    candidates: TableSource | None = None,
    minimize: str | Iterable[str] = (),
    maximize: str | Iterable[str] = (),
    where: str | Iterable[str] = (),
    budget: int = 40,
    start: TableSource | None = None,
    noisy: bool = False,
    out: StrPath | None = None,
    encoding: str | None = None,
    seed: int = 0,
    workers: int | None = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Optimization:
    """Search for the best designs by running a simulator, each time where it should help most.

    With no aim, the runs go to making the surrogate accurate everywhere.

    Args:
        function: It takes a design as a dict, and returns a dict of results. An exception, or a
            missing or NaN result, is a failed run. It may also be a `Command` or its line. By
            default it is the SOME-Bus simulator.
        ranges: For each input a value, a list, or a range such as `(0.1, 2.0)`, `"1:64"` or
            `"1e-4:0.1:log"`. A range between two integers has only whole numbers.
        candidates: In place of `ranges`, a table of the designs that may be run.
        minimize: The results or expressions to make small, as for `suggest`.
        maximize: Those to make large. There may be three aims in all.
        where: The constraints.
        budget: How many runs to make, including those of an interrupted search in `out`.
        start: A table of earlier runs, which are learned from and not made again.
        noisy: Whether one design gives different results from run to run. Designs may then be
            repeated, and the best are chosen and reported by the model's means.
        out: A folder for the runs, their outputs, the model and a report. The same call resumes.
        workers: How many runs go at once; `None` is one for each core. With more than one, the
            course of the search depends on which runs finish first.
        scheduler: The address of a Dask scheduler, whose workers then make the runs.
    """
    budget, seed = check_integer("budget", budget, 1, MAX_BUDGET), check_seed(seed)
    runner = Runner(workers, progress, scheduler)
    simulator = Command(function) if isinstance(function, str) else function
    if not (simulator is None or isinstance(simulator, Command) or callable(simulator)):
        raise InputError("give a function of one design, or a command")
    space = questions.space_for(ranges, candidates, encoding, is_ours=simulator is None)
    strategy = questions.strategy_for(
        space, minimize, maximize, where, noisy, is_ours=simulator is None
    )
    command = simulator if isinstance(simulator, Command) else None
    if command is not None:
        command.check(space.names, is_local=scheduler is None)
    identity = _identity(simulator, space.names)
    with claim(out, FILES, [candidates, start]):
        history = History(strategy, command, None if out is None else Folder(Path(out), command))
        history.resume(identity)
        if start is not None:
            table = open_table(start, encoding)
            history.start_from(read_start(table, strategy), table.source)
        search(simulator, space, history, budget, seed, runner)
        best = _best(history)
        found = Optimization(
            runs=history.with_units(history.table()),
            best=history.with_units(best),
            best_as_typed=history.as_written(best),
            _train=functools.partial(_surrogate, history, seed, workers),
        )
        if out is not None:
            settings: dict[str, Any] = {
                "simulator": identity["simulator"],
                "ranges": ranges,
                "budget": budget,
                "minimize": minimize,
                "maximize": maximize,
                "where": where,
                "noisy": noisy,
                "seed": seed,
            }
            if command is not None and command.success_status:
                settings["success_status"] = list(command.success_status)
            _write(found, history, best, settings, Path(out))
    return found


def _identity(simulator: Simulator, inputs: list[str]) -> dict[str, Any]:
    """Return what must stay the same for a search to resume, by the name that a message uses."""
    identity: dict[str, Any] = {"simulator": "somebus", "set of inputs": sorted(inputs)}
    if isinstance(simulator, Command):
        identity["simulator"] = simulator.description
    elif simulator is not None:
        identity["simulator"] = getattr(simulator, "__name__", type(simulator).__name__)
        # Only the same version of Python compiles the same code alike.
        python = "{}.{}".format(*sys.version_info)
        identity[f"version of the function, in Python {python}"] = code_digest(simulator)
    return identity


def _best(history: History) -> pd.DataFrame:
    strategy = history.strategy()
    runs = history.table()
    good = runs[runs["status"] == "ok"].drop(columns=list(OWN_COLUMNS[1:]))
    if not strategy.aims or good.empty:
        return good[:0]
    for each in strategy.constraints:
        if name := misread_percentage(each, good):
            raise InputError(f"{name} is not a fraction, so write its bound without %")
    good = strategy.judged(good)
    aims = {aim.quantity.label: aim.quantity.values(good.__getitem__) for aim in strategy.aims}
    has_one_aim = len(aims) == 1
    is_kept = strategy.excess(good) == 0 if has_one_aim else strategy.is_on_the_front(good)
    is_kept &= pd.DataFrame(aims).notna().all(axis=1).to_numpy()  # a blank input gives no number
    if not is_kept.any():
        warn("no run has met the constraints")
    good = good.assign(**{name: values for name, values in aims.items() if name not in good})
    best = good[is_kept].reset_index(drop=True)
    return best.head(_BEST) if has_one_aim else best


def _surrogate(history: History, seed: int, workers: int | None) -> Surrogate | None:
    strategy = history.strategy()
    space = strategy.space
    runs = history.table()
    good = runs[runs["status"] == "ok"]
    results = good.drop(columns=[*space.names, *OWN_COLUMNS]).infer_objects()
    results = results.select_dtypes("number")
    varied = results.loc[:, (results.abs() < LARGEST).all() & (results.nunique() > 1)]
    targets = [*dict.fromkeys([*strategy.results, *varied])][:_MOST_TARGETS]
    if len(good.drop_duplicates(space.names)) < MIN_DESIGNS or not targets:
        return None
    table = space.spelled_table(runs[[*space.names, *targets, "status"]], space.units)
    for name in space.categories:
        table[name] = runs[name].map(str).replace("", "none").astype("category")
    for name in {*targets} & {*history.units}:
        table[name] = runs[name].map(Spelling(unit=history.units[name]).text)
    failed = "status!=ok" if len(good) < len(runs) else None
    with warnings.catch_warnings(action="ignore", category=SomebusWarning):
        return train(
            table, inputs=space.names, targets=targets, failed=failed, seed=seed, workers=workers
        )


def _write(
    found: Optimization, history: History, best: pd.DataFrame, settings: dict[str, Any], out: Path
) -> None:
    from somebus_sim.experiments.search.report import search_page

    try:
        if (model := found.model) is None:
            warn(f"a model needs {MIN_DESIGNS} designs that succeeded, so none is written")
    except InputError as error:
        model = None
        warn(f"no model is written: {error}")
    contents: dict[str, str | bytes] = {
        "runs.csv": csv_text(history.as_written(history.table())),
        "best.csv": csv_text(found.best_as_typed),
        "report.html": search_page(history, best, model, settings),
        "run.json": provenance("optimize", settings),
    }
    if model is not None:
        contents["surrogate.model"] = surrogate_bytes(model)
    write_files({out / name: content for name, content in contents.items()})
