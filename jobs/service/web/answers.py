"""Read the answers from the store, and show each viewer only what they may see."""

import functools
import json
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from typing import Any

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from somebus_sim.jobs.service.store.database import Store
from somebus_sim.jobs.service.store.listing import Query, find_jobs, queue_counts, stored_spelling
from somebus_sim.jobs.service.store.schema import TIMES
from somebus_sim.jobs.service.web.access import Viewer
from somebus_sim.jobs.service.web.supervisor import Supervisor
from somebus_sim.support.text import duration, iso_time

STRANGER = Viewer(None, sees_all=False)

# What every viewer is told when one of the worker's steps fails.
_FAILED_STEPS = {
    "poll": "The cluster cannot be followed at the moment",
    "predict": "The predictions cannot be renewed at the moment",
    "check": "Scripts cannot be checked at the moment",
    "run": "The service is restarting",
}
# The answers are stale after this many intervals, and some more seconds for the step itself.
_MISSED_POLLS = 3
_LONGEST_POLL = 5
_LONGEST_FORECAST = 300


class Answers:
    """What the API returns."""

    def __init__(self, store: Store, worker: Supervisor) -> None:
        self._store = store
        self._worker = worker
        # Both take the store's revision as an argument, so a write makes their entries obsolete.
        self._cached_document = functools.lru_cache(16)(self._read_document)
        self._cached_jobs = functools.lru_cache(64)(self._read_jobs)

    def document(self, name: str) -> dict[str, Any]:
        """Return one of the store's documents, or an empty one if it is not written yet."""
        return self._cached_document(self._store.revision(), name)

    def service(self, viewer: Viewer) -> dict[str, Any]:
        """Return the state of the service, as `schema.Service` describes it."""
        clock = self.document("clock")
        zone = clock.get("timezone", "UTC")
        age = round(max(time.time() - clock["wall"], 0), 1) if clock else None
        why_stale = self._why_stale(age)
        return {
            "user": viewer.name,
            "sees_all": viewer.sees_all,
            "demo": self._worker.options.demo is not None,
            "as_of": iso_time(clock.get("now"), zone),
            "age": age,
            "stale": why_stale is not None,
            "timezone": zone,
            "cluster": self.document("forecast").get("cluster", ""),
            "interval": self._worker.options.interval,
            "notices": self._notices(viewer, why_stale),
        }

    async def jobs(self, viewer: Viewer, query: Query) -> str:
        """Return `schema.Jobs` as JSON, with only those of the jobs that the viewer may see."""
        query = replace(query, user=self.owner(viewer, query.user))
        # This is read first, so that the list is at least as new as it says.
        service = self.service(viewer)
        arguments = (self._store.revision(), query, service["timezone"])
        if query.may_be_slow:
            counts, listed = await run_in_threadpool(self._cached_jobs, *arguments)
        else:
            counts, listed = self._cached_jobs(*arguments)
        if query.job_id is not None and not counts["total"]:
            nobody = "there is no job" if viewer.sees_all else "you have no job"
            raise HTTPException(404, f"{nobody} with this id")
        # The list is cached as text, since writing its JSON takes most of a request's time.
        other_fields = json.dumps({"service": service, **counts}).removesuffix("}")
        return f'{other_fields}, "jobs": {listed}}}'

    def owner(self, viewer: Viewer, user: str | None) -> str | None:
        """Return whose jobs a viewer gets who asks for those of `user`. `None` is everybody."""
        named = (user or "").strip()
        if viewer.sees_all:
            return stored_spelling(self._store, named) if named else None
        own = viewer.name or ""
        if named and named.casefold() != own.casefold():
            raise HTTPException(403, "only an operator may list another user's jobs")
        return own

    def usage(self, viewer: Viewer) -> dict[str, Any]:
        """Return everything to an operator, and to a user the totals and their own rows."""
        if viewer.sees_all:
            return self.document("usage")
        return self.document("usage for anybody") | self._store.get(f"usage of {viewer.name}", {})

    def _why_stale(self, age: float | None) -> str | None:
        for step, text in _FAILED_STEPS.items():
            if step in self._worker.problems:
                return text
        options = self._worker.options
        allowed = _MISSED_POLLS * options.interval
        if age is not None and age > allowed + _LONGEST_POLL:
            return "The cluster is slow to answer"
        forecast = self.document("forecast")
        if forecast:
            lag = (self.document("clock")["now"] - forecast["now"]) / options.speed
            if lag > allowed + _LONGEST_FORECAST:
                return "The predictions lag behind the queue"
        return None

    def _notices(self, viewer: Viewer, why_stale: str | None) -> list[str]:
        forecast = self.document("forecast")
        notices = []
        if why_stale is not None:
            notices.append(f"{why_stale}, so these answers are stale.")
        if not forecast:
            notices.append("The service is starting, and has no predictions yet.")
        if self._worker.options.demo is not None:
            notices.append(
                "This is a demo. It replays a log, has no login, and shows everybody's jobs."
            )
        if self.document("clock").get("is_over"):
            notices.append("The demo's log has ended.")
        if forecast and not forecast["learned"]["run"]:
            notices.append(
                "The forecasts are rough for now, since little history has been learned so far."
            )
        if forecast.get("left_out"):
            left_out = ", ".join(forecast["left_out"])
            notices.append(f"The forecasts take no account of this cluster's {left_out}.")
        accuracy = self.document("accuracy")
        if accuracy.get("trust") == "no":
            notices.append("Too few jobs have started within their ranges to rely on those.")
        if accuracy.get("drift"):
            notices.append("Recent predictions have been less accurate than usual.")
        if "summarize" in self._worker.problems:
            notices.append("Usage and accuracy cannot be renewed at the moment, so they are stale.")
        if viewer.sees_all:  # a problem's own text may quote somebody's job
            notices += [f"Step '{step}': {text}" for step, text in self._worker.problems.items()]
        return notices

    def _read_document(self, _revision: int, name: str) -> dict[str, Any]:
        return self._store.get(name) or {}

    def _read_jobs(self, _revision: int, query: Query, zone: str) -> tuple[dict[str, int], str]:
        """Return the counts of `schema.Jobs`, and one page of the jobs as JSON."""
        if not query.may_be_slow:
            return _listed(self._store, query, zone)
        store = Store(self._store.path.parent)  # this is another thread, so it has its own
        with closing(store.sql):
            return _listed(store, query, zone)


def _listed(store: Store, query: Query, zone: str) -> tuple[dict[str, int], str]:
    with store.transaction(writes=False):
        total, rows = find_jobs(store, query)
        counts = {"total": total, **queue_counts(store, query.user)}
    return counts, json.dumps([_job(row, zone) for row in rows])


def _job(row: sqlite3.Row, zone: str) -> dict[str, Any]:
    """Return `schema.Job` for a row of the listing."""
    state = row["state"]
    if row["left_queue"] is not None:
        state = "gone" if state == "pending" else "ending"
    job = {
        "job_id": row["job_id"],
        "user": row["user"],
        "account": row["account"],
        "name": row["name"],
        "partition": row["partition"],
        "state": state,
        "processors": None if row["processors"] is None else int(row["processors"]),
        "gpus": None if row["gpus"] is None else int(row["gpus"]),
        "memory": row["memory"],
        "memory_used": row["memory_used"],
        "time_limit": _time_limit(row["time_limit"]),
        "submit": iso_time(row["submit"], zone),
        "slurm_reason": row["reason"] if state == "pending" else "",
    }
    if row["body"] is not None:
        return job | json.loads(row["body"])

    # The job has no prediction, so only what has already happened is shown.
    for name in TIMES:
        job[name] = iso_time(row["start"] if name.startswith("start") else row["end"], zone)
    why = ""
    if row["left_queue"] is not None:
        why = "It has left the queue, and accounting has not told how it ended."
    elif state == "pending":
        why = "It has only just been seen, and is not predicted yet."
    return job | {"slurm_start": None, "predicted_at": None, "cause": "", "why": why}


def _time_limit(seconds: float | None) -> str:
    """Write a limit as sacct does, with two digits for the hours."""
    return "" if seconds is None else duration(seconds).zfill(len("00:00:00"))
