"""A source that replays a log in real time, as if its jobs were running now."""

import math
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.history import history_text, stages_of
from somebus_sim.jobs.logs.log import JobLog, partitions_in, stuck_after
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.prediction.forecasting.capacity import capacity_of
from somebus_sim.jobs.sites.source import Clock, Known, Poll
from somebus_sim.support.errors import InputError

_TIMES = ["submit", "eligible", "start", "end"]
_UNFINISHED_STATES = ("pending", "running", "suspended")
_JOB_ID = r"[0-9]+(_[0-9]+)?"  # the ids by which the service can look a job up
_JOBS_A_BATCH = 5000  # few enough that storing them does not hold up a poll


class DemoSource:
    """A log whose times are shifted, so that a chosen moment of it is the demo's first poll.

    Args:
        log: The jobs of one cluster.
        now: That moment. By default it is the one with the longest queue in the log's last third.
        speed: How many times as fast as the real clock the log's time passes.
        wall_clock: Gives the real Unix time. With another, a log can be replayed without waiting.
    """

    since = 0

    def __init__(
        self,
        log: JobLog,
        now: str | None = None,
        speed: float = 1.0,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        if len(log.clusters) > 1:
            raise InputError(f"a demo needs one `cluster=` of {', '.join(log.clusters)}")
        jobs = _replayable_jobs(log)
        self._start = busiest_moment(jobs) if now is None else parse_moment(now, log.timezone)
        self._end = log.last_event
        self._timezone = _named_zone(log.timezone)
        self._speed = speed
        self._wall_clock = wall_clock
        self._site = _described_site(jobs, log.size(log.clusters[0]))
        is_past = jobs["end"] <= self._start
        self._past = jobs[is_past]
        self._ahead = jobs[~is_past]
        self._resumed: Clock | None = None  # the clock at this process's first poll

    def poll(self, known: Known) -> Poll:
        """Advance the demo's clock. After a restart, it goes on from where it stopped."""
        wall = self._wall_clock()
        last = known.clock() or self._first_clock(wall)
        if self._resumed is None:
            self._resumed = Clock(last.now, wall, self._timezone, shift=last.shift)
        now = self._resumed.now + (wall - self._resumed.wall) * self._speed

        # These two are the log's own times, before the shift.
        previous = last.now - last.shift
        moment = now - last.shift
        is_submitted = self._ahead["submit"] <= moment
        is_reported = self._ahead["end"] <= previous
        jobs = JobLog(self._ahead[is_submitted & ~is_reported]).as_of(moment).jobs

        clock = Clock(now, wall, self._timezone, shift=last.shift, is_over=moment > self._end)
        return Poll(_shifted(jobs, last.shift), self._site, clock)

    def history(self, known_since: int | None) -> Iterator[pd.DataFrame]:
        """Yield the jobs that ended before the demo's start, latest first. Call `poll` before."""
        assert self._resumed is not None
        if known_since is None:
            for first in reversed(range(0, len(self._past), _JOBS_A_BATCH)):
                yield _shifted(self._past[first : first + _JOBS_A_BATCH], self._resumed.shift)
        # They are all stored now, and may take much memory.
        self._past = self._past[:0].copy()

    def _first_clock(self, wall: float) -> Clock:
        shift = math.floor(wall - self._start)
        return Clock(self._start + shift, wall, self._timezone, shift=shift)


def _replayable_jobs(log: JobLog) -> pd.DataFrame:
    """Return the log's jobs, with the gaps filled that a live scheduler would not leave."""
    jobs = log.jobs.copy()
    if not (jobs["job_id"].is_unique and jobs["job_id"].str.fullmatch(_JOB_ID).all()):
        jobs["job_id"] = (jobs.index + 1).astype(str)
    jobs["cluster"] = ""  # as in the states that earlier releases stored
    jobs["processors"] = jobs["processors"].fillna(1)
    jobs["start"] = jobs["start"].fillna(jobs["submit"].where(jobs["run"].notna()))
    jobs["eligible"] = jobs["eligible"].fillna(jobs["submit"].where(jobs["hold"] == ""))
    jobs[_TIMES] = np.ceil(jobs[_TIMES])
    has_ended = jobs["end"].notna()
    jobs.loc[has_ended & jobs["state"].isin(_UNFINISHED_STATES), "state"] = "unknown"
    is_stuck = ~has_ended & (stuck_after(jobs) < log.last_event)
    return jobs[~is_stuck]


def busiest_moment(jobs: pd.DataFrame) -> float:
    """Return the submit time, of those in the log's last third, at which the most jobs waited."""
    submits = jobs["submit"].to_numpy()
    departures = np.sort(jobs["start"].fillna(jobs["end"]).fillna(np.inf))
    moments = submits[2 * len(submits) // 3 :]
    arrived = np.searchsorted(submits, moments, side="right")
    departed = np.searchsorted(departures, moments, side="right")
    return float(moments[np.argmax(arrived - departed)])


def _described_site(jobs: pd.DataFrame, size: int) -> dict[str, Any]:
    """Return `Poll.site`, with the capacities that the log shows."""
    names = _partitions(jobs)
    return {
        "processors": size,
        "gpus": capacity_of(jobs, size).gpus,
        "partitions": names,
        "capacities": {name: asdict(capacity_of(jobs, size, name)) for name in names},
    }


def _partitions(jobs: pd.DataFrame) -> list[str]:
    """Return the partitions' names, the most used first."""
    names = []
    for listed in jobs["partition"].value_counts().index:
        names += partitions_in(listed)
    return list(dict.fromkeys(names))


def _named_zone(zone: str) -> str:
    """Return a name that browsers know. PBS logs give only an offset, such as `UTC+02:00`."""
    offset = re.fullmatch(r"UTC([+-]\d\d):(\d\d)", zone)
    if offset is None:
        return zone
    hours, minutes = offset.groups()
    if minutes != "00":
        return "UTC"
    return f"Etc/GMT{-int(hours):+}"  # these names have the opposite sign


def _shifted(jobs: pd.DataFrame, shift: int) -> pd.DataFrame:
    """Return the jobs with `shift` seconds added to every time."""
    jobs = jobs.copy()
    jobs[_TIMES] += shift
    has_history = jobs["history"] != ""
    histories = [_shifted_history(text, shift) for text in jobs["history"][has_history]]
    jobs.loc[has_history, "history"] = histories
    return jobs


def _shifted_history(text: str, shift: int) -> str:
    stages = stages_of(text)
    for stage in stages:
        stage["until"] += shift
        if "start" in stage:
            stage["start"] += shift
    return history_text(stages)
