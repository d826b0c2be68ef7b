"""Keep the worker process running, hear how it fares, and pass questions to it."""

import itertools
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.support.errors import InputError
from somebus_sim.support.text import visible

LOGGER = logging.getLogger("somebus")
_PROGRAM = (sys.executable, "-P", "-m", "somebus_sim.jobs.service.worker")
_RESTARTING = {"error": "the service is restarting; try again in a moment", "status": 503}
_PAUSE, _MOST_REMEMBERED = 2, 1000


class Supervisor:
    """The worker, as the web process sees it.

    Attributes:
        problems: By step, why it last failed. A step that has since succeeded is not listed.
        seconds, counts, failures: By step, how long it last took, and how often it ran and failed.
    """

    def __init__(self, options: WorkerOptions) -> None:
        self.options, self.is_training = options, False
        self.problems: dict[str, str] = {}
        self.seconds: dict[str, float] = {}
        self.counts, self.failures = Counter[str](), Counter[str]()
        self._started: Future[None] = Future()
        self._stopping, self._numbers = threading.Event(), itertools.count()
        self._questions: dict[int, Future[dict[str, Any]]] = {}
        self._warned: set[str] = set()
        self._process = self._launch()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._started.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._end()
        self._thread.join()

    def ask(self, question: dict[str, Any]) -> Future[dict[str, Any]]:
        """Send a what-if. The future gives its `answer`, or an `error` and its HTTP `status`."""
        number, future = next(self._numbers), Future[dict[str, Any]]()
        future.set_running_or_notify_cancel()
        self._questions[number] = future
        try:
            self._write(self._process, {"id": number, **question})
        except (OSError, ValueError):
            if self._questions.pop(number, None):
                future.set_result(_RESTARTING)
        return future

    @property
    def waiting(self) -> int:
        """How many questions have no answer yet."""
        return len(self._questions)

    def _launch(self) -> subprocess.Popen[str]:
        # Its own group spares it the terminal's Ctrl-C, and lets its children end with it.
        process = subprocess.Popen(
            _PROGRAM,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            env={"MALLOC_ARENA_MAX": "2"} | dict(os.environ),  # or each thread would hoard memory
        )
        with suppress(OSError):
            self._write(process, vars(self.options))
        return process

    @staticmethod
    def _write(process: subprocess.Popen[str], message: dict[str, Any]) -> None:
        assert process.stdin is not None
        process.stdin.write(json.dumps(message) + "\n")
        process.stdin.flush()

    def _end(self) -> None:
        if self._process.returncode is None:  # after `wait`, the id may be somebody else's
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _watch(self) -> None:
        while True:
            with suppress(OSError, ValueError), self._process as process:
                try:
                    for line in process.stdout or ():
                        self._hear(json.loads(line))
                finally:
                    self._end()
            self.is_training = False
            while self._questions:
                self._questions.popitem()[1].set_result(_RESTARTING)
            if not self._started.done():
                self._started.set_exception(OSError("the service's worker did not start"))
            if self._stopping.is_set() or self._started.exception():
                return
            self._note("run", f"the worker ended with the status {self._process.returncode}")
            if self._stopping.wait(_PAUSE):
                return
            self._process = self._launch()
            if self._stopping.is_set():
                self._end()

    def _hear(self, message: dict[str, Any]) -> None:
        self.is_training = message.get("training", self.is_training)
        if "id" in message:
            self._questions.pop(message["id"]).set_result(message)
        elif "step" in message:
            self.seconds[message["step"]] = message["seconds"]
            self._note(message["step"], message["problem"])
        elif "warning" in message:
            if (kind := message["warning"].partition("(")[0]) not in self._warned and len(
                self._warned
            ) < _MOST_REMEMBERED:
                self._warned.add(kind)
                LOGGER.warning(visible(message["warning"]))
        elif self._started.done():
            if "training" not in message:
                self._note("run", message.get("fatal"))
            if "fatal" in message:
                self._end()
        elif "fatal" in message:
            self._started.set_exception(InputError(message["fatal"]))
        else:
            self._started.set_result(None)

    def _note(self, step: str, problem: str | None) -> None:
        self.counts[step] += 1
        self.failures[step] += problem is not None
        if problem != self.problems.get(step):
            LOGGER.warning(visible(f"Step '{step}': {problem or 'it works again'}"))
        others = {name: text for name, text in self.problems.items() if name != step}
        self.problems = others if problem is None else others | {step: problem}
