"""Run the worker. It gets its options and questions, and sends its answers, as lines of JSON."""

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

_SENDING = threading.Lock()


def _send(message: dict[str, Any]) -> None:
    with _SENDING:
        sys.stdout.write(json.dumps(plain(message)) + "\n")
        sys.stdout.flush()


def _listen(questions: queue.Queue[dict[str, Any]]) -> None:
    for line in sys.stdin:
        questions.put(json.loads(line))
    # The server has gone, perhaps killed. The training and Slurm's commands end with this process.
    os.killpg(0, signal.SIGKILL)


def _main() -> None:
    os.nice(5)  # answering comes first
    options = WorkerOptions(**json.loads(sys.stdin.readline()))
    questions: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=_listen, args=[questions], daemon=True).start()
    from somebus_sim.jobs.service.worker.loops import Worker

    warnings.simplefilter("ignore")
    warnings.filterwarnings("always", "the scheduler model leaves out|left out", SomebusWarning)
    warnings.showwarning = lambda message, *_, **__: _send({"warning": str(message)})
    try:
        worker = Worker(options, _send)
    except InputError as error:
        _send({"fatal": str(error)})
    else:
        _send({"ready": True})
        worker.start()
    while True:
        question = questions.get()
        _send({"id": question.pop("id"), **worker.answer(question)})


_main()
