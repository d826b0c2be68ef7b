"""The worker's threads: one looks at the cluster, one fetches its history, and one predicts."""

import itertools
import json
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from somebus_sim.jobs.service.learning import retraining
from somebus_sim.jobs.service.learning.present import UNTRAINED, Present, stored_model
from somebus_sim.jobs.service.learning.scores import track_record
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.sources.demo import DemoSource
from somebus_sim.jobs.service.sources.slurm import SlurmSource
from somebus_sim.jobs.service.store import Store
from somebus_sim.jobs.service.worker.checks import check_job
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.service.worker.summaries import usage_documents
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import core_limit

_HISTORY_A_WRITE = 5000
_SUMMING_SHARE = 0.05  # of the worker's time, which bounds how often usage and scores are renewed
_AFTER_FAILED_TRAINING = 600  # seconds


class Worker:
    """Keeps the store current. A step that fails is reported through `send`, and tried again."""

    def __init__(self, options: WorkerOptions, send: Callable[[dict[str, Any]], None]) -> None:
        self._options, self._send = options, send
        self._source = DemoSource(options) if options.demo else SlurmSource(options)
        self._store, self._forecaster = Store(options.state), Forecaster()
        self._has_looked, self._has_news, self._has_history = (threading.Event() for _ in range(3))
        self._model = UNTRAINED
        self._present: Present | None = None
        self._trainer: subprocess.Popen[bytes] | None = None
        self._not_before: Counter[str] = Counter()

    def start(self) -> None:
        """Start the threads, which run until the process ends."""
        for loop in (self._look, self._fetch_history, self._predict):
            threading.Thread(target=loop, daemon=True).start()

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        """Return the `answer` to a what-if, or an `error` and its HTTP status."""
        if self._present is None:
            return {"error": "the service is starting; try again in a moment", "status": 503}
        try:
            with core_limit(1):
                return {"answer": check_job(self._present, self._model, **question)}
        except InputError as error:
            return {"error": str(error), "status": 422}
        except Exception:
            self._send({"warning": traceback.format_exc()})
            return {"error": "the service failed; its log has the cause", "status": 500}

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        began, problem = time.monotonic(), None
        try:
            yield
        except InputError as error:
            problem = str(error)
        except sqlite3.Error as error:
            problem = f"cannot write to the state: {error}"
        except Exception:  # whatever went wrong, the last answers must go on being served
            problem = traceback.format_exc()
        self._send({"step": name, "problem": problem, "seconds": time.monotonic() - began})

    def _look(self) -> None:
        commands.PATIENCE.set(self._options.timeout)
        store = Store(self._options.state)
        while True:
            began = time.monotonic()
            with self._step("look"):
                self._source.look(store)
                self._has_looked.set()
                self._has_news.set()
            time.sleep(max(began + self._options.interval - time.monotonic(), 0.02))

    def _fetch_history(self) -> None:
        store = Store(self._options.state)
        self._has_looked.wait()
        while not self._has_history.is_set():
            with self._step("history"):
                records = self._source.history(store)
                while batch := list(itertools.islice(records, _HISTORY_A_WRITE)):
                    with store.transaction():
                        store.add_jobs(batch)
                self._source.note_history(store)
                self._has_history.set()
            self._has_history.wait(max(self._options.interval, 10))

    def _predict(self) -> None:
        self._load_model()
        self._has_looked.wait()
        self._has_history.wait(2)  # a short history is worth the wait
        while self._has_news.wait():
            self._has_news.clear()
            has_history = self._has_history.is_set()
            with self._step("predict"), core_limit(1):
                present = Present.of(self._store)
                self._forecaster.publish(self._store, present, self._model)
                self._present = present
            if self._present is not None:
                self._sum_up(self._present, has_history)
            if self._present is not None and has_history:
                self._retrain(self._present)
            pa.default_memory_pool().release_unused()

    def _sum_up(self, present: Present, has_history: bool) -> None:
        if (began := time.monotonic()) >= self._not_before["summing"]:
            with self._step("sum up"):
                documents = usage_documents(present)
                documents["accuracy"] = track_record(self._store, present.log)
                with self._store.transaction():
                    self._store.sql.execute("DELETE FROM documents WHERE name GLOB 'usage*'")
                    self._store.put(documents)
            rest = (time.monotonic() - began) / _SUMMING_SHARE * has_history
            self._not_before["summing"] = int(began + rest)

    def _load_model(self) -> None:
        with self._step("load the model"):
            self._model = stored_model(self._options.state)

    def _retrain(self, present: Present) -> None:
        if self._trainer is not None and (status := self._trainer.poll()) is not None:
            self._trainer = None
            self._not_before["training"] = int(time.monotonic()) + _AFTER_FAILED_TRAINING * bool(
                status
            )
            problem = f"its process ended with the status {status}" if status else None
            self._send({"step": "retrain", "problem": problem, "seconds": 0, "training": False})
            self._load_model()
        elif self._trainer is None and time.monotonic() >= self._not_before["training"]:
            with self._step("start retraining"):
                if retraining.is_due(present, self._store.get("training")):
                    command = [
                        sys.executable,
                        "-P",
                        "-m",
                        retraining.__name__,
                        json.dumps(vars(self._options)),
                    ]
                    self._trainer = subprocess.Popen(
                        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
                    )
                    self._send({"training": True})
