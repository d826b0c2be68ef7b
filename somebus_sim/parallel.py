"""Independent tasks on local processes, with results in the order of the tasks."""

import signal
from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib

from somebus_sim.errors import check_integer

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the tasks done and the tasks in all."""

MAX_WORKERS = 1024


def worker_count(workers: int | None) -> int:
    """The number of processes to use; `None` means one a core."""
    if workers is None:
        return joblib.cpu_count()
    return check_integer("workers", workers, 1, MAX_WORKERS)


def run_tasks(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    *,
    stage: str,
    workers: int | None,
    progress: Progress | None,
) -> list[Outcome]:
    pool = joblib.Parallel(
        n_jobs=max(1, min(worker_count(workers), len(tasks))),
        return_as="generator",
        initializer=_leave_interrupts_to_parent,
    )
    report = progress or (lambda *_: None)
    report(stage, 0, len(tasks))
    outcomes: list[Outcome] = []
    for outcome in pool(joblib.delayed(work)(task) for task in tasks):
        outcomes.append(outcome)
        report(stage, len(outcomes), len(tasks))
    return outcomes


def _leave_interrupts_to_parent() -> None:
    # Ctrl-C reaches the whole process group, and each worker would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
