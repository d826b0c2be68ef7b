"""Keep the workers running the designs that the strategy proposes."""

import functools
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from somebus_sim.experiments.search import questions
from somebus_sim.experiments.search.commands import Command, Outcome
from somebus_sim.experiments.search.history import OWN_COLUMNS, History
from somebus_sim.experiments.search.spaces import Design
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.models.threads import one_thread
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Runner

_FIRST_FAILURES = 5
Function = Callable[[Design], Mapping[str, Any]]


def search(
    simulator: Function | Command | None,
    strategy: Strategy,
    history: History,
    budget: int,
    seed: int,
    runner: Runner,
) -> None:
    """Add runs to the history until it has `budget` of them, or no design is left."""
    pending: dict[int, Design] = {}
    numbers = sorted({*range(1, budget + 1)} - {each["run"] for each in history.made}, reverse=True)
    numbers = numbers[len(numbers) - max(budget - len(history.made), 0) :]
    doubts_255 = isinstance(simulator, Command) and not simulator.success_status
    for done in dict.fromkeys([0, min(len(history.made), budget)]):
        runner.report("Running", done, budget)
    with runner.pool(len(numbers)) as pool:
        while True:
            while numbers and len(pool) < pool.size:
                if (design := _proposal(strategy, history, pending, [seed, numbers[-1]])) is None:
                    break
                pending[number := numbers.pop()] = design
                pool.submit(
                    number,
                    functools.partial(
                        _run, simulator, design, number, task_seed(seed, number) >> 1
                    ),
                )
            if not pending:
                break
            number, answer = pool.take()
            outcome, seconds = (
                (Outcome({}, str(answer)), 0.0) if isinstance(answer, Failure) else answer
            )
            record = history.add(number, pending.pop(number), outcome, seconds)
            runner.report("Running", min(len(history.made), budget), budget)
            if doubts_255 and outcome.status == 255 and not record["failure"]:
                doubts_255 = False
                warn(
                    "a run gave its results and the exit status 255, which is taken for "
                    "success; --success-status says what is"
                )
            if len(history.made) >= _FIRST_FAILURES or not (numbers or pending):
                _stop_if_all_failed(history)
    if numbers and not history.table().size:
        raise InputError(
            "found no design that can be built and meets the constraints on the inputs; "
            "if few do, narrow the ranges"
        )
    if numbers:
        _stop_if_all_failed(history)
        warn(f"no design is left to run, so the search ends after {len(history.made):,} runs")


def _proposal(
    strategy: Strategy, history: History, pending: dict[int, Design], seeds: list[int]
) -> Design | None:
    table = history.table()
    is_ok, runs = table["status"] == "ok", table.drop(columns=list(OWN_COLUMNS))
    busy = strategy.space.frame([*pending.values()])
    with one_thread():
        return strategy.next_design(runs[is_ok], runs[~is_ok], busy, np.random.default_rng(seeds))


def _run(
    simulator: Function | Command | None, design: Design, number: int, seed: int
) -> tuple[Outcome, float]:
    began = time.monotonic()
    try:
        if isinstance(simulator, Command):
            outcome = simulator.run(design, number, seed)
        else:
            results = (
                questions.run_ours(design, seed) if simulator is None else simulator(dict(design))
            )
            is_dict = hasattr(results, "items")
            outcome = (
                Outcome(dict(results.items()))
                if is_dict
                else Outcome({}, f"it returned {str(results)[:40]}, not a dict of results")
            )
    except Exception as error:
        outcome = Outcome({}, str(Failure(error))[:300], traceback.format_exc())
    return outcome, time.monotonic() - began


def _stop_if_all_failed(history: History) -> None:
    if not history.all_failed:
        return
    first = history.made[0]
    design = ", ".join(f"{name} {value}" for name, value in first["design"].items())
    advice = "; if that means success, give --success-status" * ("exit status" in first["failure"])
    last_lines = "".join(f"\n  {line[:200]}" for line in history.first_output.splitlines()[-12:])
    history.give_up()
    raise InputError(
        f"the first {len(history.made)} runs all failed. With {design}, {first['failure']}{advice}"
        + (f". Its output ends:{last_lines}" if last_lines else "")
    )
