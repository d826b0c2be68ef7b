"""Keep the workers running the designs that the strategy proposes."""

import functools
import os
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from somebus_sim.experiments.search import questions
from somebus_sim.experiments.search.commands import Command, Outcome
from somebus_sim.experiments.search.history import FIRST_FAILURES, History
from somebus_sim.experiments.search.spaces import Design, Space
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.running.pools import Failure, Pool
from somebus_sim.support.running.runner import Runner

Function = Callable[[Design], Mapping[str, Any]]
Simulator = Function | Command | None
"""What makes a run. `None` stands for our own simulator."""


def search(
    simulator: Simulator, space: Space, history: History, budget: int, seed: int, runner: Runner
) -> None:
    """Add runs to the history until it has `budget` of them, or no design is left."""
    unused = sorted({*range(1, budget + 1)} - {each["run"] for each in history.made})
    numbers = unused[: max(budget - len(history.made), 0)]
    pending: dict[int, Design] = {}
    # A command gets every value as it was typed, and a function those that have units.
    typed = space.names if isinstance(simulator, Command) else space.units
    folder = Path.cwd() if runner.scheduler is None else None
    for done in dict.fromkeys([0, min(len(history.made), budget)]):
        runner.report("Running", done, budget)
    with runner.pool(len(numbers)) as pool:
        if isinstance(simulator, Command) and history.input_files:
            history.check_files(_digests(simulator, history, None if folder else pool))
        while True:
            while numbers and len(pool) < pool.size:
                design = _proposal(history, pending, [seed, numbers[0]])
                if design is None:
                    break
                number = numbers.pop(0)
                pending[number] = design
                run = space.spelled(design, typed), number, task_seed(seed, number) >> 1
                pool.submit(number, functools.partial(_run, simulator, *run, folder))
            if not pending:
                break
            number, answer = pool.take()
            if isinstance(answer, Failure):
                answer = Outcome({}, str(answer)), 0.0
            history.add(number, space.spelled(pending.pop(number), typed), *answer)
            runner.report("Running", min(len(history.made), budget), budget)
            if len(history.made) >= FIRST_FAILURES:
                _stop_if_all_failed(history)
    _stop_if_all_failed(history)
    if numbers and history.table().empty:
        raise InputError(
            "found no design that can be built and meets the constraints on the inputs; "
            "a range has about 1,000 steps, so narrow one that needs finer ones"
        )
    if numbers:
        warn(f"no design is left to run, so the search ends after {len(history.made):,} runs")
    _warn_of_status_255(history)


def _digests(command: Command, history: History, cluster: Pool | None) -> dict[str, str | None]:
    """Return the present digests of the input files, as seen from where the runs are made."""
    work = functools.partial(command.digests, list(history.input_files))
    if cluster is None:
        return work()
    cluster.submit("digests", work)
    _, answer = cluster.take()
    if isinstance(answer, Failure):
        raise answer.error
    return answer


def _proposal(history: History, pending: dict[int, Design], seeds: list[int]) -> Design | None:
    strategy = history.strategy()
    table = history.table()
    is_ok = table["status"] == "ok"
    runs = table.drop(columns=list(questions.OWN_COLUMNS))
    busy = strategy.space.frame([*pending.values()])
    with one_thread():
        return strategy.next_design(runs[is_ok], runs[~is_ok], busy, np.random.default_rng(seeds))


def _run(
    simulator: Simulator, design: Design, number: int, seed: int, folder: Path | None
) -> tuple[Outcome, float]:
    began = time.monotonic()
    try:
        if folder is not None:
            os.chdir(folder)  # a worker may be left from a search in another folder
        outcome = _outcome(simulator, design, number, seed)
    except Exception as error:
        outcome = Outcome({}, str(Failure(error))[:300], traceback.format_exc())
    return outcome, time.monotonic() - began


def _outcome(simulator: Simulator, design: Design, number: int, seed: int) -> Outcome:
    if isinstance(simulator, Command):
        return simulator.execute(design, number, seed)
    results = questions.run_ours(design, seed) if simulator is None else simulator(dict(design))
    if not hasattr(results, "items"):
        return Outcome({}, f"it returned {str(results)[:40]}, not a dict of results")
    return Outcome(dict(results.items()))


def _warn_of_status_255(history: History) -> None:
    if count := history.failures_with_status(255):
        warn(
            f"the exit status was 255 in {counted(count, 'run')}, and counts as failure; if it "
            f"means success, as for BookSim2, run this again with --success-status 0,255"
        )


def _stop_if_all_failed(history: History) -> None:
    if not history.all_failed:
        return
    if history.made[0].get("status") != 255:
        _warn_of_status_255(history)
    design = ", ".join(f"{name} {value}" for name, value in history.made[0]["design"].items())
    message = f"the first {len(history.made)} runs all failed. With {design}, "
    message += history.first_failure
    if last_lines := history.first_output.splitlines()[-12:]:
        message += ". Its output ends:" + "".join(f"\n  {line[:200]}" for line in last_lines)
    history.give_up()
    raise InputError(message)
