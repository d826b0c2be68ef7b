"""Keep the workers running the designs that Bayesian optimization chooses."""

import functools
from pathlib import Path

import numpy as np

from somebus_sim.experiments.search.acquisition.bayesian import Runs, next_design
from somebus_sim.experiments.search.acquisition.screening import Screen
from somebus_sim.experiments.search.history.history import FIRST_FAILURES, History
from somebus_sim.experiments.search.history.results import OWN_COLUMNS
from somebus_sim.experiments.search.optimization.with_prior import next_screened_design
from somebus_sim.experiments.search.running.evaluators import Evaluator, Outcome, timed_run
from somebus_sim.experiments.search.spaces.space import Space
from somebus_sim.experiments.search.spaces.spellings import Design
from somebus_sim.models.hardware import one_thread
from somebus_sim.models.tuning.folds import task_seed
from somebus_sim.support.errors import InputError, counted, warn
from somebus_sim.support.running.pools import Failure, Pool
from somebus_sim.support.running.runner import Runner

_STAGE = "Running"
_BOOKSIM_STATUS = 255  # BookSim2 ends a good run with it, and many other programs an aborted one
# How much of a failure a message shows.
_OUTPUT_LINES = 12
_LINE_LENGTH = 200


def run_search(
    evaluator: Evaluator,
    space: Space,
    history: History,
    budget: int,
    seed: int,
    runner: Runner,
    screen: Screen | None = None,
) -> None:
    """Add runs to the history until it has `budget` of them, or no design is left."""
    numbers = _numbers_to_run(history, budget)
    typed_inputs = space.names if evaluator.takes_text else list(space.notation.units)
    folder = Path.cwd() if runner.scheduler is None else None  # Dask's workers keep their own
    pending: dict[int, Design] = {}
    runner.report(_STAGE, 0, budget)
    if history.made:
        runner.report(_STAGE, min(len(history.made), budget), budget)

    with runner.pool(len(numbers)) as pool:
        if history.input_files:
            cluster = None if runner.scheduler is None else pool
            history.check_files(_present_digests(evaluator, history, cluster))
        while True:
            while numbers and len(pool) < pool.size:
                # A generator for each run makes a resumed search go the same way.
                generator = np.random.default_rng([seed, numbers[0]])
                design = _choose(history, pending, generator, screen)
                if design is None:
                    break
                number = numbers.pop(0)
                pending[number] = design
                typed = space.notation.spelled(design, typed_inputs)
                run_seed = task_seed(seed, number) // 2  # so that it fits a signed 32-bit integer
                work = functools.partial(timed_run, evaluator, typed, number, run_seed, folder)
                pool.submit(number, work)
            if not pending:
                break

            number, answer = pool.take()
            if isinstance(answer, Failure):  # its worker died
                answer = (Outcome({}, str(answer)), 0.0)
            outcome, seconds = answer
            typed = space.notation.spelled(pending.pop(number), typed_inputs)
            history.add(number, typed, outcome, seconds)
            runner.report(_STAGE, len(history.made), budget)
            if len(history.made) >= FIRST_FAILURES:
                _stop_if_all_failed(history)

    _stop_if_all_failed(history)
    if numbers:
        _explain_early_end(space, history)
    _warn_of_booksim_status(history)


def _numbers_to_run(history: History, budget: int) -> list[int]:
    """Return the numbers of the runs still to make. An interrupted search may have left gaps."""
    taken = {record["run"] for record in history.made}
    unused = [number for number in range(1, budget + 1) if number not in taken]
    return unused[: max(budget - len(taken), 0)]


def _present_digests(
    evaluator: Evaluator, history: History, cluster: Pool | None
) -> dict[str, str | None]:
    """Return the digests of the runs' input files, as seen from where the runs are made."""
    work = functools.partial(evaluator.digests, list(history.input_files))
    if cluster is None:
        return work()
    cluster.submit("digests", work)
    _, answer = cluster.take()
    if isinstance(answer, Failure):
        raise answer.error
    return answer


def _choose(
    history: History,
    pending: dict[int, Design],
    generator: np.random.Generator,
    screen: Screen | None,
) -> Design | None:
    problem = history.problem()
    table = history.table()
    is_ok = table["status"] == "ok"
    table = table.drop(columns=list(OWN_COLUMNS))
    runs = Runs(
        succeeded=table[is_ok],
        failed=table[~is_ok],
        pending=problem.space.notation.frame(list(pending.values())),
    )
    with one_thread():
        if screen is None:
            return next_design(problem, runs, generator)
        if runs.succeeded.empty:  # so only the prior has shown the results' units
            problem = screen.problem_in_own_units(history.units)
        return next_screened_design(problem, runs, generator, screen)


def _stop_if_all_failed(history: History) -> None:
    """If all runs have failed, raise `InputError` with the first one's cause and last lines."""
    if not history.all_failed:
        return
    first = history.made[0]
    if first.get("status") != _BOOKSIM_STATUS:  # otherwise the error itself gives the advice
        _warn_of_booksim_status(history)
    design = ", ".join(f"{name} {value}" for name, value in first["design"].items())
    message = f"the first {len(history.made)} runs all failed. With {design}, "
    message += history.first_failure
    last_lines = history.first_output.splitlines()[-_OUTPUT_LINES:]
    if last_lines:
        message += ". Its output ends:"
        message += "".join(f"\n  {line[:_LINE_LENGTH]}" for line in last_lines)
    history.give_up()
    raise InputError(message)


def _explain_early_end(space: Space, history: History) -> None:
    if history.table().empty:
        space.check_buildable()
        raise InputError(
            "found no design that can be built and meets the constraints on the inputs; "
            "a range has about 1,000 steps, so narrow one that needs finer ones"
        )
    warn(f"no design is left to run, so the search ends after {counted(len(history.made), 'run')}")


def _warn_of_booksim_status(history: History) -> None:
    count = history.failures_with_status(_BOOKSIM_STATUS)
    if count:
        warn(
            f"the exit status was 255 in {counted(count, 'run')}, and counts as failure; if it "
            f"means success, as for BookSim2, run this again with `success_status=[0, 255]`"
        )
