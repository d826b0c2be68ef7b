"""Where tasks run: in this process, in local ones, or on a Dask cluster."""

import atexit
import gc
import math
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from somebus_sim.support.errors import InputError, held_warnings, missing_extra, warn

_ATTEMPTS = 3  # at a task whose worker dies
_WAIT_SECONDS = 1  # for a task to end, before looking at the workers again
_IDLE_SECONDS = 300  # after which an unused local worker exits
# New objects between two garbage collections. Python's 700 slow large imports by a sixth.
_COLLECTION_THRESHOLD = 10_000
_CONNECT_SECONDS = 5
_POLL_SECONDS = 2  # at least, between two questions to a Dask scheduler


@dataclass(frozen=True)
class Failure:
    """The outcome of a task that raised `error`."""

    error: Exception

    def __str__(self) -> str:
        if isinstance(self.error, InputError):  # its message is written for the user
            return str(self.error)
        return f"{type(self.error).__name__}: {self.error}"


class _Entry(NamedTuple):
    label: Any
    work: Callable[[], Any]
    attempt: int


class Pool:
    """The base of the pools, which itself runs each task in this process as it is submitted.

    Attributes:
        size: How many tasks can run at once.
    """

    size = 1

    def __init__(self) -> None:
        self._running: dict[futures.Future[Any], _Entry] = {}
        self._waiting: deque[_Entry] = deque()

    def __len__(self) -> int:
        return len(self._running) + len(self._waiting)

    def submit(self, label: Any, work: Callable[[], Any]) -> None:
        """Queue a task. `take` returns its outcome together with `label`."""
        self._waiting.append(_Entry(label, work, attempt=1))
        self._start_waiting()

    def _start_waiting(self) -> None:
        """Start the queued tasks, but run a retry alone.

        When one worker dies, the other running tasks are lost too. Running alone shows which task
        is to blame.
        """
        while self._waiting:
            # A running retry is alone, so it is enough to look at any one running task.
            running = next(iter(self._running.values()), None)
            if running is not None and (running.attempt > 1 or self._waiting[0].attempt > 1):
                return
            entry = self._waiting.popleft()
            future = self._start(partial(_attempt, entry.work))
            self._running[future] = entry

    def take(self) -> tuple[Any, Any]:
        """Wait for any task, and return its label and its outcome or `Failure`."""
        while True:
            self._start_waiting()
            done = futures.wait(self._running, _WAIT_SECONDS, futures.FIRST_COMPLETED).done
            if not done:
                self._poll_workers()
                continue
            future = done.pop()
            label, work, attempt = self._running.pop(future)
            try:
                outcome, messages = future.result()
            except (Exception, futures.CancelledError) as error:  # the worker failed, not the task
                self._poll_workers()
                if attempt == _ATTEMPTS:
                    cause = f"its worker died or could not load it ({type(error).__name__})"
                    return label, Failure(InputError(f"{cause}; is memory short?"))
                self._waiting.appendleft(_Entry(label, work, attempt + 1))
                continue
            for message in messages:
                warn(message)
            return label, outcome

    def close(self) -> None:
        """Abandon what is still running."""

    def _start(self, work: Callable[[], Any]) -> "futures.Future[Any]":
        future: futures.Future[Any] = futures.Future()
        future.set_result(work())
        return future

    def _poll_workers(self) -> None:
        """Update `size`, in a pool whose workers can come and go."""


class LocalPool(Pool):
    """A pool of local processes. Later pools reuse them, because importing torch takes seconds."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def _executor(self) -> Any:
        import loky

        env = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
        env["LOKY_MAX_MEMORY_LEAK_SIZE"] = "4e9"  # by default, importing torch counts as a leak
        return loky.get_reusable_executor(
            self.size,
            timeout=_IDLE_SECONDS,
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=env,
        )

    def _start(self, work: Callable[[], Any]) -> "futures.Future[Any]":
        return self._executor().submit(work)

    def close(self) -> None:
        """Kill the workers if any task is still running, and otherwise keep them for reuse."""
        if self._running:
            self._executor().shutdown(kill_workers=True)


class DaskPool(Pool):
    """A pool that runs tasks on the workers of the Dask scheduler at an address."""

    def __init__(self, address: str) -> None:
        super().__init__()
        try:
            import distributed
        except ImportError:
            raise missing_extra("`scheduler=`", "dask") from None
        self._address = address
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError):
            raise InputError(
                f"cannot reach a Dask scheduler at {address}; start one with `dask scheduler` and "
                "give its tcp:// address, or leave out `scheduler=` to run here"
            ) from None
        self._executor = self._client.get_executor(pure=False)
        self._polled_at = -math.inf
        self._has_workers = True
        self._poll_workers()

    def _start(self, work: Callable[[], Any]) -> "futures.Future[Any]":
        self._poll_workers()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # workers share no disk
            return self._executor.submit(_unless_repeated, work)

    def _poll_workers(self) -> None:
        """Update `size` now and then, since workers may come and go during a run."""
        is_recent = time.monotonic() < self._polled_at + _POLL_SECONDS
        if is_recent and self._client.status == "running":
            return
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, AttributeError, RuntimeError):
            raise InputError(
                f"lost the Dask scheduler at {self._address}; finished work is kept, so restart "
                "it and run the same command again"
            ) from None
        if self._has_workers and not threads:
            warn(f"waiting for workers; start some with `dask worker {self._address}`")
        self.size = max(threads, 1)
        self._has_workers = threads > 0
        self._polled_at = time.monotonic()

    def close(self) -> None:
        """Disconnect from the scheduler, and abandon what is still running."""
        # With the scheduler gone, this races Dask's own close.
        with suppress(OSError, RuntimeError):
            self._client.close()


def is_abandoned() -> bool:
    """Say whether the calling task is one of Dask's that nobody waits for, as after Ctrl-C.

    Dask cannot interrupt a task that has begun, so a long one has to ask.
    """
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return False
    try:
        worker = distributed.get_worker()
    except ValueError:  # this thread is not one of Dask's
        return False
    task = worker.state.tasks.get(worker.get_current_task())
    is_closing = worker.status.name in ("closing", "closing_gracefully", "closed")
    return task is None or task.state == "cancelled" or is_closing


def _attempt(work: Callable[[], Any]) -> tuple[Any, list[str]]:
    """Return a task's outcome and its warnings, which a worker could not show to the user."""
    with held_warnings() as messages:
        try:
            return work(), messages
        except Exception as error:
            return Failure(error), messages


class WorkerDiedError(Exception):
    """Raised in place of a task that Dask starts again after its worker died."""


def _unless_repeated(work: Callable[[], Any]) -> Any:
    """Leave retries to the pool. Dask's own would multiply them, and cannot be set for a task."""
    import distributed

    key = distributed.get_worker().get_current_task()
    if distributed.get_client().run_on_scheduler(_deaths, key):
        raise WorkerDiedError
    return work()


def _deaths(key: Any, dask_scheduler: Any) -> int:
    """Return how many workers have died while running a task. This runs on the scheduler."""
    return getattr(dask_scheduler.tasks.get(key), "suspicious", 0)


def _start_worker(parent: int) -> None:
    """Make a worker process exit with its parent, and ignore Ctrl-C.

    Ctrl-C reaches the whole process group, so each worker would otherwise print a traceback.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)  # the parent waits for this process, so skip the last collection

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # on Windows the direct parent may be a launcher, not our process
        threading.Thread(target=follow_parent, daemon=True).start()
