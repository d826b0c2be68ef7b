"""Play a log as if its jobs were running now."""

import math
import re
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import MEMORY_USED, JobLog, partitions_in, stuck_after
from somebus_sim.jobs.logs.reading import read_log
from somebus_sim.jobs.logs.values.clocks import parse_moment
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store import Store
from somebus_sim.jobs.sites.slurm.accounting import memory_fields
from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.support.errors import InputError
from somebus_sim.support.text import duration

_TEXTS = {"JobID": "job_id", "User": "user", "Account": "account", "Partition": "partition"}
_TEXTS |= {"QOS": "qos", "JobName": "name"}
_TIMES = ["submit", "eligible", "start", "end"]
_AT_ONCE = 20_000


class DemoSource:
    """A log whose times are shifted, so that the chosen moment is when the demo first started."""

    def __init__(self, options: WorkerOptions) -> None:
        log = read_log(options.demo, **options.reading)
        if len(log.clusters) > 1:
            raise InputError(f"a demo needs one --cluster of {', '.join(log.clusters)}")
        jobs = _playable(log)
        first = _busiest(jobs) if options.now is None else parse_moment(options.now, log.timezone)
        used = jobs["partition"].value_counts().index
        self._site = {
            "processors": log.size(log.clusters[0]),
            "partitions": list(
                dict.fromkeys(name for text in used for name in partitions_in(text))
            ),
        }
        is_past = jobs["end"] <= first
        self._past, self._jobs = jobs[is_past], jobs[~is_past]
        self._first, self._last, self._zone, self._speed = (
            first,
            log.last_event,
            _named_zone(log.timezone),
            options.speed,
        )
        self._resumed: tuple[float, float] | None = None
        self._shift = 0

    def history(self, store: Store) -> Iterator[Record]:
        """Yield the jobs that ended before the demo begins, unless they are already stored."""
        for end in range(len(self._past), 0, -_AT_ONCE) if store.get("history") is None else ():
            yield from self._records(self._past[max(end - _AT_ONCE, 0) : end], math.inf)

    def note_history(self, store: Store) -> None:
        """Record that `history` is stored."""
        store.put({"history": 0})
        self._past = self._past[:0].copy()

    def look(self, store: Store) -> None:
        """Bring the store up to the demo's present. After a restart it goes on where it stopped."""
        wall = time.time()
        shift = math.floor(wall - self._first)
        clock = store.get("clock", {"now": self._first + shift, "shift": shift})
        self._shift, self._resumed = clock["shift"], self._resumed or (wall, clock["now"])
        now = self._resumed[1] + (wall - self._resumed[0]) * self._speed
        before, moment, jobs = clock["now"] - self._shift, now - self._shift, self._jobs
        ended = self._records(jobs[(jobs["end"] > before) & (jobs["end"] <= moment)], moment)
        alive = self._records(jobs[(jobs["submit"] <= moment) & ~(jobs["end"] <= moment)], moment)
        with store.transaction():
            store.add_jobs(ended)
            store.set_queue(alive, now)
            clock |= {
                "now": now,
                "wall": wall,
                "timezone": self._zone,
                "is_over": moment > self._last,
            }
            store.put({"site": self._site, "clock": clock})

    def _records(self, jobs: pd.DataFrame, moment: float) -> list[Record]:
        """Return what sacct would have said of the jobs at the log's time `moment`."""
        has_started, has_ended = jobs["start"] <= moment, jobs["end"] <= moment
        state = jobs["state"].mask(
            jobs["state"].isin(["pending", "running", "suspended"]), "unknown"
        )
        tracked = ("mem=" + _whole(jobs["memory"]) + "M").where(jobs["memory"] > 0, "") + (
            ",gres/gpu=" + _whole(jobs["gpus"])
        ).where(jobs["gpus"] > 0, "")
        fields = {
            **{field: jobs[name] for field, name in _TEXTS.items()},
            **{
                name.title(): _whole((jobs[name] + self._shift).where(jobs[name] <= moment))
                for name in _TIMES
            },
            "Elapsed": _spans(jobs["run"].where(has_ended)),
            "Timelimit": _spans(jobs["time_limit"]),
            "ReqCPUS": _whole(jobs["processors"].fillna(1)),
            "AllocCPUS": _whole(jobs["allocated"].where(has_started)),
            "ReqTRES": tracked.str.lstrip(","),
            "NNodes": _whole(jobs["nodes"].where(has_ended)),
            **memory_fields(jobs[list(MEMORY_USED)].where(has_ended, axis=0)),
            "TotalCPU": _spans(jobs["cpu_time"].where(has_ended)),
            "State": np.select([has_ended, has_started], [state.str.upper(), "RUNNING"], "PENDING"),
            "Reason": np.where(jobs["hold"] == "held", "JobHeldUser", ""),
        }
        rows = zip(*(column.tolist() for column in fields.values()), strict=True)
        return [dict(zip(fields, row, strict=True)) for row in rows]


def _named_zone(zone: str) -> str:
    """Return a name that browsers know for a fixed offset, such as PBS logs have."""
    if not (match := re.fullmatch(r"UTC([+-]\d\d):(\d\d)", zone)):
        return zone
    return f"Etc/GMT{-int(match[1]):+}" if match[2] == "00" else "UTC"


def _playable(log: JobLog) -> pd.DataFrame:
    """Return the jobs with Slurm's kind of id, and with a start and an end wherever they ran."""
    jobs = log.jobs.copy()
    if not (jobs["job_id"].is_unique and jobs["job_id"].str.fullmatch(r"[0-9]+(_[0-9]+)?").all()):
        jobs["job_id"] = (jobs.index + 1).astype(str)
    jobs["start"] = jobs["start"].fillna(jobs["submit"].where(jobs["run"].notna()))
    jobs["eligible"] = jobs["eligible"].fillna(jobs["submit"].where(jobs["hold"] == ""))
    jobs[_TIMES] = np.ceil(jobs[_TIMES])
    return jobs[jobs["end"].notna() | ~(stuck_after(jobs) < log.last_event)]


def _busiest(jobs: pd.DataFrame) -> float:
    """Return the submission, of the last third, after which the most jobs waited."""
    submit = jobs["submit"].to_numpy()
    left = np.sort(jobs["start"].fillna(jobs["end"]).fillna(np.inf))
    moments = submit[2 * len(submit) // 3 :]
    waiting = np.searchsorted(submit, moments, "right") - np.searchsorted(left, moments, "right")
    return float(moments[waiting.argmax()])


def _whole(values: pd.Series) -> pd.Series:
    return np.ceil(values).astype("Int64").astype("string").fillna("")


def _spans(seconds: pd.Series) -> pd.Series:
    return seconds.map(duration, na_action="ignore").astype(object).fillna("")
