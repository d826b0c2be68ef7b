"""Run the worker. It talks to the web process in lines of JSON, as `web.supervisor` describes."""

import json
import os
import queue
import signal
import sys
import threading
import warnings
from typing import Any

from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.support.errors import InputError, SomebusWarning
from somebus_sim.support.text import plain

# Only warnings that begin so concern an operator. The others advise the user of a command.
_LOGGED_WARNINGS = "the scheduler model leaves out|left out"
_SENDING = threading.Lock()


def _send(kind: str, **fields: Any) -> None:
    line = json.dumps(plain({"kind": kind, **fields})) + "\n"
    with _SENDING:
        try:
            sys.stdout.write(line)
            sys.stdout.flush()
        except BrokenPipeError:  # the server has gone, and the listener has not noticed yet
            _end()


def _listen(questions: queue.Queue[dict[str, Any]]) -> None:
    for line in sys.stdin:
        questions.put(json.loads(line))
    _end()  # the server has gone, perhaps killed


def _end() -> None:
    """End this process, and with it the training and Slurm's commands."""
    os.killpg(0, signal.SIGKILL)


def _main() -> None:
    os.nice(5)  # the web process comes first
    options = WorkerOptions(**json.loads(sys.stdin.readline()))
    questions: queue.Queue[dict[str, Any]] = queue.Queue()
    listener = threading.Thread(target=_listen, args=[questions], daemon=True)
    listener.start()
    # This import takes seconds, in which the listener must already notice a server that dies.
    from somebus_sim.jobs.service.worker.loops import Worker

    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", _LOGGED_WARNINGS, SomebusWarning)
    warnings.showwarning = lambda message, *_, **__: _send("warning", text=str(message))
    try:
        worker = Worker(options, _send)
    except InputError as error:
        _send("fatal", error=str(error))
        listener.join()  # Python cannot exit cleanly while a thread reads; the server ends it
        return
    _send("ready")
    worker.start()
    while True:
        question = questions.get()
        question_id = question.pop("id")
        _send("reply", id=question_id, **worker.answer(question))


_main()
