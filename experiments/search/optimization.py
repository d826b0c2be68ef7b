"""Propose a design, run it, learn from it, and repeat."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.experiments.decisions.aims import misread_percentage
from somebus_sim.experiments.search import questions
from somebus_sim.experiments.search.commands import Command
from somebus_sim.experiments.search.history import OWN_COLUMNS, History
from somebus_sim.experiments.search.loop import Function, search
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.surrogates.dataset import MIN_DESIGNS
from somebus_sim.experiments.surrogates.model import Surrogate, surrogate_bytes
from somebus_sim.experiments.surrogates.training import train
from somebus_sim.support.errors import InputError, SomebusWarning, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, csv_text, provenance, write_files
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.support.tables.table import TableSource, open_table

FILES = ("runs.csv", "best.csv", "surrogate.model", "report.html", "run.json")
MAX_BUDGET = 5000
_BEST, _MOST_TARGETS = 10, 10


@dataclass(frozen=True)
class Optimization:
    """The result of `optimize`.

    Attributes:
        runs: A row for each run: its number `run`, its design and results, its `status` (`ok` or
            `failed`), the `failure` and its `run_seconds`.
        best: The ten best designs that meet the constraints, or several aims' Pareto front.
    """

    runs: pd.DataFrame
    best: pd.DataFrame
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
    if isinstance(simulator, Command):
        simulator.check(space.names, is_local=scheduler is None)
    identity = {"simulator": _described(simulator), "set of inputs": sorted(space.names)}
    with claim(out, FILES, [candidates, start]):
        history = History(strategy, None if out is None else Path(out), identity)
        if start is not None:
            history.start_from(open_table(start, encoding))
        search(simulator, strategy, history, budget, seed, runner)
        runs = history.table()
        found = Optimization(
            runs, _best(strategy, runs), lambda: _surrogate(strategy, runs, seed, workers)
        )
        if out is not None:
            settings: dict[str, Any] = {
                "simulator": identity["simulator"],
                "ranges": ranges,
                "budget": budget,
            }
            settings |= {
                "minimize": minimize,
                "maximize": maximize,
                "where": where,
                "noisy": noisy,
                "seed": seed,
            }
            _write(found, strategy, settings, Path(out))
    return found


def _described(simulator: Function | Command | None) -> str:
    if isinstance(simulator, Command):
        stated = (
            f"{f.name} {value}"
            for f in fields(simulator)[1:-1]
            if (value := getattr(simulator, f.name))
        )
        return ", ".join([simulator.line, *stated])
    return (
        "somebus" if simulator is None else getattr(simulator, "__name__", type(simulator).__name__)
    )


def _best(strategy: Strategy, runs: pd.DataFrame) -> pd.DataFrame:
    good = runs[runs["status"] == "ok"].drop(columns=list(OWN_COLUMNS[1:]))
    if not strategy.aims or good.empty:
        return good[:0]
    good = strategy.judged(good)
    for each in strategy.constraints:
        if name := misread_percentage(each, good):
            warn(f"{name} is not a fraction, so write its bound without %")
    labels = {aim.quantity.label: aim.quantity.values(good.__getitem__) for aim in strategy.aims}
    is_kept = strategy.is_on_the_front(good) if len(labels) > 1 else strategy.excess(good) == 0
    if not is_kept.any():
        warn("no run has met the constraints")
    best = good.assign(**{name: values for name, values in labels.items() if name not in good})[
        is_kept
    ]
    return best.reset_index(drop=True)[: None if len(labels) > 1 else _BEST]


def _surrogate(
    strategy: Strategy, runs: pd.DataFrame, seed: int, workers: int | None
) -> Surrogate | None:
    good, names = runs[runs["status"] == "ok"], strategy.space.names
    results = good.drop(columns=[*names, *OWN_COLUMNS]).infer_objects().select_dtypes("number")
    varied = results.loc[:, (results.abs() < 1e100).all() & (results.nunique() > 1)]
    targets = [*dict.fromkeys([*strategy.results, *varied])][:_MOST_TARGETS]
    if len(good.drop_duplicates(names)) < MIN_DESIGNS or not targets:
        return None
    labels = {
        n: runs[n].map(str).replace("", "none").astype("category")
        for n in strategy.space.categories
    }
    table = runs[[*names, *targets, "status"]].assign(**labels)
    failed = "status!=ok" if len(good) < len(runs) else None
    with warnings.catch_warnings(action="ignore", category=SomebusWarning):
        return train(
            table, inputs=names, targets=targets, failed=failed, seed=seed, workers=workers
        )


def _write(found: Optimization, strategy: Strategy, settings: dict[str, Any], out: Path) -> None:
    from somebus_sim.experiments.search.report import search_page

    try:
        if (model := found.model) is None:
            warn(f"a model needs {MIN_DESIGNS} designs that succeeded, so none is written")
    except InputError as error:
        model = None
        warn(f"no model is written: {error}")
    page = search_page(found.runs, found.best, model, strategy, settings)
    contents = csv_text(found.runs), csv_text(found.best), model and surrogate_bytes(model), page
    files = zip(FILES, (*contents, provenance("optimize", settings)), strict=True)
    write_files({out / name: content for name, content in files if content})  # type: ignore[misc]
