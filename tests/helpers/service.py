"""The service as a process of its own, on a free port of loopback."""

import http.client
import json
import os
import subprocess
from contextlib import suppress

from helpers.commands import SOMEBUS, Outcome
from helpers.servers import free_port, wait_until

# The tests' Python may lie in a folder that is closed to other users.
_MAY_READ = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")


def as_user(user):
    return ("setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups")


class Service:
    def __init__(self, folder, *options, environment=None):
        self.state = folder / "state"
        self.log = folder / "service.out"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment = os.environ | {"SOMEBUS_SERVER": self.url} | (environment or {})
        words = [SOMEBUS, "jobs", "serve", "--state", self.state, "--port", self.port, *options]
        self.command = [str(word) for word in words]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def health(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            return self.send("/healthz")[1]["status"]

    def ready(self, status="ok"):
        wait_until(lambda: self.health() == status, 300)
        return self

    def credential(self, user, *options):
        socket = self.environment["MUNGE_SOCKET"]
        command = [*as_user(user), "munge", "-S", socket, *(options or ("-s", "somebus"))]
        return "MUNGE " + subprocess.check_output(command, text=True).strip()

    def send(self, path, body=None, *, user=None, headers=None):
        """Return the status, and the JSON or the text."""
        headers = {"Content-Type": "application/json"} | (headers or {})
        headers |= {"Authorization": self.credential(user)} if user else {}
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            link.request(
                "GET" if body is None else "POST",
                path,
                body if body is None else json.dumps(body),
                headers,
            )
            reply = link.getresponse()
            text = reply.read().decode()
        finally:
            link.close()
        return reply.status, json.loads(text) if "json" in reply.getheader("Content-Type") else text

    def get(self, path, body=None, user=None):
        status, answer = self.send(f"/api/v1/{path}", body, user=user)
        assert status == 200, (answer, self.log.read_text())
        return answer

    def jobs(self, user=None):
        return {job["job_id"]: job for job in self.get("jobs?limit=1000", user=user)["jobs"]}

    def metric(self, name):
        lines = self.send("/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(name)), 0)

    def client(self, user, *arguments):
        """Run `somebus jobs …` as a user."""
        command = [*as_user(user), *_MAY_READ, SOMEBUS, "jobs", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)
