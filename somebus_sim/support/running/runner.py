"""Run many tasks, and give their outcomes in the order of the tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

from somebus_sim.support.errors import check_integer, warn
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.journal import Journal, fingerprint
from somebus_sim.support.running.pools import DaskPool, Failure, LocalPool, Pool

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the tasks done and the tasks in all."""

MAX_WORKERS = 1024
_MIN_ROWS_FOR_THREADS = 2000  # for fewer, starting threads takes longer than the work
_CORE_LIMIT: ContextVar[int | None] = ContextVar("core_limit", default=None)


@dataclass(frozen=True)
class Runner:
    """Runs independent tasks in parallel, and reports their progress.

    Attributes:
        workers: The number of local processes; `None` means one for each core.
        progress: A callback that is told of each finished task.
        scheduler: The address of a Dask scheduler, whose workers then replace the local processes.
        journal: Where finished tasks are recorded, so that the run can resume. Outcomes must then
            consist of JSON values and arrays.
    """

    workers: int | None = None
    progress: Progress | None = None
    scheduler: str | None = None
    journal: Journal | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            check_integer("workers", self.workers, 1, MAX_WORKERS)

    @property
    def cores(self) -> int:
        """The number of local cores to use: `workers`, else the `core_limit`, else all."""
        return int(self.workers or _CORE_LIMIT.get() or joblib.cpu_count())

    def pool(self, tasks: int) -> "closing[Pool]":
        """Return a context manager for a pool that suits this many tasks."""
        if self.scheduler is not None:
            return closing(DaskPool(self.scheduler))
        if self.cores > 1 and tasks > 1:
            return closing(LocalPool(self.cores))
        return closing(Pool())

    def report(self, stage: str, done: int, total: int) -> None:
        """Tell the progress callback, if there is one, how many tasks of a stage are done."""
        if self.progress is not None:
            self.progress(stage, done, total)

    def map(
        self, work: Callable[[Task], Outcome], tasks: Sequence[Task], stage: str
    ) -> list[Outcome]:
        """Return `work(task)` for each task, in order. The first task to fail raises its error."""
        return self._run(work, tasks, stage, stops_on_failure=True)

    def try_map(
        self, work: Callable[[Task], Outcome], tasks: Sequence[Task], stage: str
    ) -> list[Outcome | Failure]:
        """Return `work(task)` for each task, in order, with a `Failure` for any that raises."""
        return self._run(work, tasks, stage, stops_on_failure=False)

    def _run(
        self, work: Callable[[Task], Any], tasks: Sequence[Task], stage: str, stops_on_failure: bool
    ) -> list[Any]:
        keys, outcomes = self._recall(work, tasks, stage)
        waiting = deque(position for position in range(len(tasks)) if position not in outcomes)
        self.report(stage, 0, len(tasks))
        if outcomes:
            self.report(stage, len(outcomes), len(tasks))
        with self.pool(len(waiting)) as pool:
            while waiting or len(pool):
                # Queue tasks ahead so that no worker idles. A pool of one takes one at a time.
                while waiting and len(pool) < 2 * pool.size - 1:
                    position = waiting.popleft()
                    pool.submit(position, partial(work, tasks[position]))
                position, outcome = pool.take()
                if isinstance(outcome, Failure) and stops_on_failure:
                    raise outcome.error
                if self.journal is not None:
                    outcome = _record(self.journal, keys[position], outcome)
                outcomes[position] = outcome
                self.report(stage, len(outcomes), len(tasks))
        return [outcomes[position] for position in range(len(tasks))]

    def _recall(
        self, work: Callable[[Task], Any], tasks: Sequence[Task], stage: str
    ) -> tuple[list[str], dict[int, Any]]:
        """Return each task's key in the journal, and by position the outcomes that it has."""
        if self.journal is None:
            return [], {}
        work_key = fingerprint(work)
        keys = [fingerprint(work_key, task) for task in tasks]
        known = self.journal.outcomes
        outcomes = {position: known[key] for position, key in enumerate(keys) if key in known}
        if outcomes:
            warn(f"{stage}: resuming with {len(outcomes):,} of {len(tasks):,} already done")
        return keys, outcomes

    @contextmanager
    def resumable(
        self, out: StrPath | None, files: Sequence[str] = (), inputs: Iterable[object] = ()
    ) -> Iterator["Runner"]:
        """Lock an output as `claim` does, and yield a runner that keeps a journal beside it.

        The journal is deleted once every task has succeeded.
        """
        with claim(out, files, inputs):
            if out is None:
                yield self
                return
            first_file = Path(out, files[0]) if files else Path(out)
            target = first_file.resolve()
            journal = Journal(target.with_name(f".{target.name}.resume"))
            yield replace(self, journal=journal)
            if not journal.has_gaps:
                journal.path.unlink(missing_ok=True)


def _record(journal: Journal, key: str, outcome: Any) -> Any:
    """Record an outcome. A failure is left out, so that the next start tries that task again."""
    if isinstance(outcome, Failure):
        journal.has_gaps = True
        return outcome
    return journal.add(key, outcome)


@contextmanager
def core_limit(workers: int | None) -> Iterator[None]:
    """Keep the work inside the block to this many cores, whether threads or processes share it."""
    cores = Runner(workers).cores
    threads = None if workers is None else min(cores, joblib.cpu_count())
    token = _CORE_LIMIT.set(cores)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        _CORE_LIMIT.reset(token)


def threads_for(rows: int) -> joblib.Parallel:
    """Return threads to share the work on this many rows. For a few rows, one is quicker."""
    threads = Runner().cores if rows > _MIN_ROWS_FOR_THREADS else 1
    return joblib.Parallel(threads, require="sharedmem")
