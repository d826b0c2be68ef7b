"""The service's real web layer in a thread, over a store that the test itself fills."""

import socket
import threading
import time
from concurrent.futures import Future

import uvicorn

from helpers.servers import free_port, wait_until
from helpers.store import SITE, polled
from somebus_sim import InputError
from somebus_sim.jobs.service.learning.model import UNTRAINED
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.web.access import Access
from somebus_sim.jobs.service.web.app import build_app
from somebus_sim.jobs.service.worker.checks import Question, check_job
from somebus_sim.jobs.service.worker.forecasts import Forecaster
from somebus_sim.jobs.service.worker.summaries import usage_documents
from somebus_sim.support.text import plain

OPERATOR = "root"
_NEVER_STALE = -3600  # an age in seconds, since no worker renews the clock


class Web:
    """The server. It also stands in for the `Supervisor`, and does the worker's steps when told."""

    is_answering = True
    is_training = False
    open_questions = 0

    def __init__(self, folder):
        self.folder = folder
        self.store = Store(folder)
        self.options = WorkerOptions(str(folder), interval=1)
        self.problems = {}
        self.seconds = {}
        self.counts = {}
        self.failures = {}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.is_up = False

    def poll(self, jobs, seconds=0):
        """Store a poll that is made some seconds from now, with its forecasts."""
        self._present = polled(self.store, jobs, seconds, SITE)
        self.set_age(_NEVER_STALE)
        self._starts = Forecaster().publish(self.store, self._present, UNTRAINED)

    def summarize(self):
        self.store.put(usage_documents(self._present))

    def set_age(self, seconds):
        self.store.put({"clock": self.store.get("clock") | {"wall": time.time() - seconds}})

    def ask(self, question):
        try:
            answer = check_job(self._present, UNTRAINED, Question.of(question), self._starts)
            message = {"answer": plain(answer)}
        except InputError as error:
            message = {"error": str(error), "status": 422}
        reply = Future()
        reply.set_result(message)
        return reply

    def link(self, user):
        return f"{self.url}#login={self.access.links.issue(user)}"

    def start(self):
        self.access = Access(
            self.folder, is_demo=False, operators=[OPERATOR], proxies=[], proxy_header="", rate=999
        )
        app = build_app(Store(self.folder), self.access, self)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        wait_until(lambda: self._server.started)
        self.is_up = True

    def stop(self):
        self._server.should_exit = True
        self._thread.join()
        self.is_up = False
