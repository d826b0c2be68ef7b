"""Follow one PBS job through the events that the server logged for it."""

import math
from typing import Any

import numpy as np

from somebus_sim.jobs.logs.formats.pbs.records import (
    ABORTED,
    ALTERED,
    DELETED,
    ENDED,
    MOVED,
    QUEUED,
    RERUN,
    RESUMED,
    STARTED,
    SUSPENDED,
    Event,
)
from somebus_sim.jobs.logs.formats.pbs.resources import request_of
from somebus_sim.jobs.logs.history import Stage, history_text, request_stage

OF_ONE_RUN = ("start", "end", "run", "exit", "slots", "nodes", "memory_used", "cpu_time")
"""The values of an event that belong to one run, rather than to the job."""

_LEFT_AS = {DELETED: "cancelled", ABORTED: "failed", MOVED: "moved"}
_SUMS_OVER_CHUNKS = ("ncpus", "mem", "ngpus", "nodect")
# The two servers give the same exit statuses different meanings.
_TORQUE_EXITS = {-10: "out_of_memory", -11: "timeout", -29: "timeout"}
_PRO_EXITS = {-26: "out_of_memory", -27: "out_of_memory", -29: "timeout"}
_KILLED = (128 + 9, 128 + 15, 256 + 9, 256 + 15)  # by SIGKILL or SIGTERM


class Job:
    """What the events so far have told of a job.

    Attributes:
        state: The job table's word for its state.
        values: The latest of each of its events' values.
        asked: The texts of its `Resource_List`.
        history: Its lost runs and earlier requests.
    """

    def __init__(self) -> None:
        self.state = "pending"
        self.values: dict[str, Any] = {}
        self.asked: dict[str, str] = {}
        self.history: list[Stage] = []

    def is_replaced_by(self, event: Event) -> bool:
        """Say whether this job has ended, and the event is of a new job with the same id."""
        if "end" not in self.values:
            return False
        if "submit" in event:
            return event["submit"] > self.values["end"]
        return event["kind"] == QUEUED and self.state != "moved"

    def apply(self, event: Event, moment: float) -> None:
        """Take in an event that happened at the Unix time `moment`."""
        kind = event["kind"]
        if "exit" in self.values and kind not in (ENDED, RERUN):
            return  # a line of the second in which the job ended, or of a file given twice
        if self.state == "running":
            if kind == QUEUED:
                return
            if kind == STARTED and event.get("start", 0) > self.values.get("start", math.inf):
                self._lose_run(moment)  # it was rerun without a record

        earlier_request = self._request()
        self._take_values(event)
        if kind == ALTERED:
            self.history += request_stage(earlier_request, self._request(), moment)
        else:
            self._change_state(event, moment)
        self._settle_times(event)

    def row(self) -> dict[str, Any]:
        """Return the job's values under the job table's names."""
        request = self._request()
        has_allocation = "slots" in self.values and "start" in self.values
        return {
            **self.values,
            **request,
            "state": self.state,
            "allocated": self._allocated() if has_allocation else math.nan,
            "nodes": self.values.get("nodes", request["nodes"]),
            "history": history_text(self.history),
        }

    def _take_values(self, event: Event) -> None:
        if event["kind"] == ALTERED and "select" in event["asked"]:
            for name in _SUMS_OVER_CHUNKS:  # the server sums the new chunks again
                self.asked.pop(name, None)
        self.asked |= event["asked"]
        first_submit = self.values.get("submit")
        self.values |= event
        del self.values["asked"]
        if first_submit is not None and "[" in event["job_id"]:
            # A subjob has waited since its array came.
            self.values["submit"] = min(first_submit, self.values["submit"])

    def _change_state(self, event: Event, moment: float) -> None:
        kind = event["kind"]
        values = self.values
        if kind == QUEUED:
            self.state = "pending"
            values.pop("end", None)
            values.setdefault("submit", moment)
            values["hold"] = "not eligible" if event.get("eligible") == 0 else ""
        elif kind == STARTED:
            self.state = "running"
            values.pop("end", None)
            values.update(start=event.get("start", moment), hold="")
        elif kind == RERUN:
            self._lose_run(moment)
        elif kind == SUSPENDED:
            self.state = "suspended"
        elif kind == RESUMED:
            self.state = "running"
        elif kind == ENDED:
            self.state = self._final_state()
            values.update(end=event.get("end", moment), hold="")
        else:
            self.state = _LEFT_AS[kind]
            values.update(end=moment, hold="")

    def _settle_times(self, event: Event) -> None:
        values = self.values
        for name in ("start", "eligible"):
            if values.get(name) == 0:  # as the server writes "never"
                del values[name]
        if "start" not in values or "end" not in values:
            values.pop("run", None)
        elif "run" not in event:
            values["run"] = values["end"] - values["start"]

    def _lose_run(self, moment: float) -> None:
        """Put the job back into the queue, and its run into its history."""
        start = self.values.get("start", 0)
        is_recorded = any(stage.get("start") == start for stage in self.history)
        if 0 < start <= moment and not is_recorded:
            self.history.append({"until": moment, "start": start, "allocated": self._allocated()})
        self.state = "pending"
        for name in OF_ONE_RUN:
            self.values.pop(name, None)

    def _request(self) -> dict[str, float]:
        return request_of(self.asked, self.values.get("slots"))

    def _allocated(self) -> float:
        # OpenPBS lists a host once for each chunk, and may leave out how many processors that has.
        return np.fmax(self.values.get("slots", math.nan), self._request()["processors"])

    def _final_state(self) -> str:
        status = self.values.get("exit")
        is_pbs_pro = "select" in self.asked or "is_pbs_pro" in self.values
        exits = _PRO_EXITS if is_pbs_pro else _TORQUE_EXITS
        if status in exits:
            return exits[status]
        # Old servers, and Moab, kill a job at its limit as they would kill a deleted one.
        was_deleted = self.state == "cancelled"
        was_killed = status in _KILLED or (was_deleted and status)
        if was_killed and self._has_reached_limit():
            return "timeout"
        if was_deleted:
            return "cancelled"
        if status is None:
            return "unknown"
        return "completed" if status == 0 else "failed"

    def _has_reached_limit(self) -> bool:
        start = self.values.get("start") or math.nan
        run = self.values.get("run", self.values.get("end", math.nan) - start)
        return run >= self._request()["time_limit"]
