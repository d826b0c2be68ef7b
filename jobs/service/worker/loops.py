"""The worker's three threads: one polls the cluster, one fetches its history, and one predicts."""

import json
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa

from somebus_sim.jobs.logs.reading import read_log
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.service.learning import retraining
from somebus_sim.jobs.service.learning.model import UNTRAINED, stored_model, with_calibrated_starts
from somebus_sim.jobs.service.learning.track_record import track_record
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.jobs import StoredJobs
from somebus_sim.jobs.service.store.migration import migrate
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.worker.checks import Question, check_job, warm_up
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.service.worker.summaries import usage_documents
from somebus_sim.jobs.sites.demo import DemoSource
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.source import SlurmSource
from somebus_sim.jobs.sites.source import Source
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import core_limit

# All of these but the last are seconds.
_SHORTEST_PAUSE = 0.02  # between two polls, so that the other threads get to write
_HISTORY_RETRY = 10  # at least, after the history could not be fetched
_HISTORY_WAIT = 2  # before the first forecast, since a short history is worth that wait
_TRAINING_RETRY = 600  # after a training has failed
_SUMMARY_SHARE = 0.05  # of the worker's time, which bounds how often usage and scores are renewed


class Worker:
    """Keeps the store current. A step that fails is reported, and tried again later.

    `send` takes the kind of a message to the web process, and its fields.
    """

    def __init__(self, options: WorkerOptions, send: Callable[..., None]) -> None:
        self._options = options
        self._send = send
        self._source = _open_source(options)
        self._store = Store(options.state)  # the predicting thread's connection
        migrate(self._store)
        self._forecaster = Forecaster()
        self._model = UNTRAINED
        self._is_calibrated = False
        # The cluster and its jobs' starts, which are replaced together after each forecast.
        self._latest: tuple[Present, pd.Series] | None = None
        self._is_answering = False
        self._tried_model: JobModel | None = None
        self._trainer: subprocess.Popen[bytes] | None = None
        self._has_polled = threading.Event()
        self._has_news = threading.Event()
        self._has_history = threading.Event()
        # The times of the monotonic clock before which these two are not started.
        self._next_summary = 0.0
        self._next_training = 0.0

    def start(self) -> None:
        """Start the threads, which run until the process ends."""
        for loop in (self._poll, self._fetch_history, self._predict):
            threading.Thread(target=loop, daemon=True).start()

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        """Call `check_job`, and return its `answer`, or an `error` and its HTTP `status`."""
        if self._latest is None or not self._is_answering:
            return {"error": "the service is starting; try again in a moment", "status": 503}
        present, starts = self._latest
        try:
            with core_limit(1):
                return {"answer": check_job(present, self._model, Question.of(question), starts)}
        except InputError as error:
            return {"error": str(error), "status": 422}
        except Exception:
            self._send("warning", text=traceback.format_exc())
            return {"error": "the service failed; its log has the cause", "status": 500}

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        """Run a block, and report its time and any exception instead of raising it."""
        began = time.monotonic()
        problem = None
        try:
            yield
        except InputError as error:
            problem = str(error)
        except sqlite3.Error as error:
            problem = f"cannot write to the state: {error}"
        except Exception:  # whatever went wrong, the last answers must go on being served
            problem = traceback.format_exc()
        self._send("step", step=name, problem=problem, seconds=time.monotonic() - began)

    def _poll(self) -> None:
        commands.TIMEOUT.set(self._options.timeout)
        jobs = StoredJobs(Store(self._options.state))
        while True:
            next_poll = time.monotonic() + self._options.interval
            with self._step("poll"):
                jobs.poll(self._source)
                self._has_polled.set()
                self._has_news.set()
            time.sleep(max(next_poll - time.monotonic(), _SHORTEST_PAUSE))

    def _fetch_history(self) -> None:
        jobs = StoredJobs(Store(self._options.state))
        self._has_polled.wait()
        while True:
            with self._step("history"):
                jobs.fetch_history(self._source)
                self._has_history.set()
                return
            time.sleep(max(self._options.interval, _HISTORY_RETRY))

    def _predict(self) -> None:
        """After each poll, renew the answers, and see to the summaries and the model."""
        self._load_model()
        self._has_polled.wait()
        self._has_history.wait(_HISTORY_WAIT)
        while True:
            self._has_news.wait()
            self._has_news.clear()
            has_history = self._has_history.is_set()
            with self._step("predict"), core_limit(1):
                present = Present.of(self._store)
                if has_history and not self._is_calibrated:
                    self._is_calibrated = True  # a failure must not hold up every forecast
                    self._model = with_calibrated_starts(self._model, present)
                starts = self._forecaster.publish(self._store, present, self._model)
                self._latest = (present, starts)
            if self._latest is not None:
                present, starts = self._latest
                self._try_a_check(present, starts)
                self._summarize(present, has_history)
                if has_history:
                    self._manage_training(present)
            pa.default_memory_pool().release_unused()

    def _try_a_check(self, present: Present, starts: pd.Series) -> None:
        """Answer a question of our own once for each model, so that its code is compiled."""
        if self._tried_model is self._model:
            return
        users = present.log.jobs["user"].mode()
        with self._step("check"), core_limit(1):
            warm_up(present, self._model, users.iloc[0] if len(users) else "", starts)
            self._tried_model = self._model
            self._is_answering = True
            self._send("answering")

    def _summarize(self, present: Present, has_history: bool) -> None:
        began = time.monotonic()
        if began < self._next_summary:
            return
        with self._step("summarize"):
            documents = usage_documents(present)
            documents["accuracy"] = track_record(self._store, present)
            with self._store.transaction():
                self._store.delete(prefix="usage")  # a user may have had no job lately
                self._store.put(documents)
        if has_history:  # until then, every summary is soon out of date
            self._next_summary = began + (time.monotonic() - began) / _SUMMARY_SHARE

    def _load_model(self) -> None:
        with self._step("load the model"):
            self._model = stored_model(self._options.state)
            self._is_calibrated = False

    def _manage_training(self, present: Present) -> None:
        """Start a training if one is due, or take up the result of one that has ended."""
        if self._trainer is None:
            if time.monotonic() >= self._next_training:
                self._start_training_if_due(present)
            return
        status = self._trainer.poll()
        if status is None:
            return
        self._trainer = None
        problem = None
        if status != 0:
            problem = f"its process ended with the status {status}"
            self._next_training = time.monotonic() + _TRAINING_RETRY
        self._send("training", is_training=False)
        self._send("step", step="retrain", problem=problem, seconds=0)
        self._load_model()
        self._has_news.set()  # checks use the new model at once, and the forecasts must agree

    def _start_training_if_due(self, present: Present) -> None:
        with self._step("start retraining"):
            if retraining.is_due(present, self._store.get("training")):
                options = json.dumps(asdict(self._options))
                self._trainer = subprocess.Popen(
                    [sys.executable, "-P", "-m", retraining.__name__, options],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                )
                self._send("training", is_training=True)


def _open_source(options: WorkerOptions) -> Source:
    if options.demo is None:
        return SlurmSource(options.since)
    return DemoSource(read_log(options.demo, **options.reading), options.now, options.speed)
