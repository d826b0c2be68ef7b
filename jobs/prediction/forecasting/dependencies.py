"""Forecast the jobs that wait for other jobs: by a dependency, or by their array's throttle.

Times are rows of quantiles. Along a chain they are added rank by rank, as if the jobs were slow or
quick together, which keeps the ranges on the wide side.
"""

import graphlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.prediction.forecasting.notes import (
    DEPENDENT,
    NEVER,
    NOTES_WITH_TIMES,
    THROTTLED,
)
from somebus_sim.jobs.prediction.quantiles import sum_of

_CONDITION = re.compile(r"(after\w*):([\d_*:+]+)(?:\((\w+)\))?")


class _Condition(NamedTuple):
    """A job may start `lag` seconds after the `moments` of all the `rows` of the job `name`."""

    name: str
    rows: list[int]
    moments: np.ndarray
    lag: int


class Precedence:
    """The unfinished jobs, with quantiles of their `start` and `finish` as Unix times.

    Args:
        jobs: Rows of the job table numbered from 0, with `note` and `why`, which are updated.
        said: Their entries of `JobLog.queue`.
        times: Quantiles of each job's `wait`, `run` and `flow`.
        fresh_wait: Quantiles of the wait that each would have if it were submitted now.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        said: pd.DataFrame,
        times: dict[str, np.ndarray],
        fresh_wait: np.ndarray,
        now: float,
    ) -> None:
        self._jobs, self._said, self._fresh_wait, self._now = jobs, said, fresh_wait, now
        submit = jobs["submit"].to_numpy()[:, None]
        self.start, self.finish, self._run = (
            submit + times["wait"],
            submit + times["flow"],
            times["run"],
        )
        self.note, self.why = jobs["note"].tolist(), jobs["why"].tolist()
        self.is_changed = np.zeros(len(jobs), bool)
        self._stalled: set[int] = set()  # the rows whose parents have no forecast
        self._rows: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for row, (cluster, job_id) in enumerate(zip(jobs["cluster"], jobs["job_id"], strict=True)):
            for name in {job_id, job_id.partition("_")[0]}:
                self._rows[cluster, name].append(row)

    def settle(self) -> None:
        """Move each such job behind those that it waits for, which are settled first."""
        said, jobs = self._said, self._jobs
        is_linked = said["dependency"].str.contains("after|singleton") | said["throttle"].notna()
        arrays = jobs["job_id"].str.partition("_")[0] if len(jobs) else jobs["job_id"]
        linked = jobs[is_linked].groupby(["cluster", arrays], sort=False).groups
        parents = {
            (cluster, array): [
                (cluster, n) for n in re.findall(r":(\d+)", " ".join(set(said["dependency"][rows])))
            ]
            for (cluster, array), rows in sorted(
                linked.items(), key=lambda item: (len(item[0][1]), item[0][1])
            )
        }
        try:
            order = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError:  # Slurm refuses a cycle, so only an edited log has one
            order = list(parents)
        for key in filter(linked.__contains__, order):
            for row in linked[key]:
                if self.note[row] in ("", "not eligible", "not yet eligible"):
                    self._follow_parents(row, said["dependency"][row])
            if (throttle := said["throttle"][linked[key]].max()) >= 1:
                self._throttle(self._rows[key], int(throttle))

    def _conditions(self, row: int, dependency: str) -> Iterator[_Condition]:
        job = self._jobs.loc[row]
        for kind, names, state in _CONDITION.findall(dependency):
            for name in names.split(":") if state != "failed" else ():
                parent, _, minutes = name.removesuffix("_*").partition("+")
                if kind == "aftercorr":  # each task waits for the one with its own number
                    parent = f"{parent.partition('_')[0]}_{job['job_id'].partition('_')[2]}"
                moments = self.start if kind == "after" else self.finish
                yield _Condition(
                    parent, self._rows[job["cluster"], parent], moments, 60 * int(minutes or 0)
                )
        if "singleton" in dependency:
            keys = ["cluster", "user", "name"]
            if alike := np.flatnonzero((self._jobs[keys][:row] == job[keys]).all(axis=1)).tolist():
                yield _Condition(self._jobs["job_id"][alike[-1]], alike, self.finish, 0)

    def _follow_parents(self, row: int, dependency: str) -> None:
        if not (conditions := list(self._conditions(row, dependency))):
            return
        is_any_enough = "?" in dependency
        stalled = {
            each.name: {self.note[n] for n in each.rows} - {*NOTES_WITH_TIMES}
            for each in conditions
        }
        timed = [each for each in conditions if not stalled[each.name]]
        if not timed or (len(timed) < len(conditions) and not is_any_enough):
            is_hopeless = (all if is_any_enough else any)(
                NEVER in notes for notes in stalled.values()
            )
            name = next(
                n for n, notes in stalled.items() if notes and (NEVER in notes) == is_hopeless
            )
            self.note[row] = NEVER if is_hopeless else "not eligible"
            fate = "can never run" if is_hopeless else "has no forecast"
            self.why[row] = f"It waits for job {name}, which {fate}."
            self._stalled.add(row)
            return
        releases = [
            each.moments[each.rows].max(axis=0, initial=self._now) + each.lag for each in timed
        ]
        release = (np.min if is_any_enough else np.max)(releases, axis=0)
        self._delay(row, np.fmax(release, self._jobs["eligible"][row]), self._fresh_wait[row])
        self.note[row] = DEPENDENT
        self.why[row] = f"It waits for job {', '.join(each.name for each in timed[:3])}."

    def _throttle(self, tasks: list[int], throttle: int) -> None:
        """Let each waiting task follow the one that is `throttle` places before it."""
        is_waiting = self._jobs["start"].isna().to_numpy()
        lanes = sorted(
            (t for t in tasks if not is_waiting[t]), key=lambda task: np.median(self.finish[task])
        )
        for task in (each for each in tasks if is_waiting[each]):
            is_unexplained = self.note[task] == "not eligible" and task not in self._stalled
            if not is_unexplained and self.note[task] not in NOTES_WITH_TIMES:
                continue
            if is_unexplained:
                self._delay(task, np.full(self.start.shape[1], self._now), self._fresh_wait[task])
            if len(lanes) >= throttle:
                self._delay(
                    task, np.maximum(self.start[task], self.finish[lanes[-throttle]]), np.zeros(1)
                )
            if is_unexplained or (len(lanes) >= throttle and not self.note[task]):
                self.note[task], self.why[task] = THROTTLED, f"Its array runs {throttle} at a time."
            lanes.append(task)

    def _delay(self, row: int, release: np.ndarray, wait: np.ndarray) -> None:
        is_spread = len(wait) == len(release) > 1
        self.start[row] = (
            np.maximum(release, sum_of(release[None], wait[None])[0])
            if is_spread
            else release + wait
        )
        self.finish[row] = self.start[row] + self._run[row]
        self.is_changed[row] = True
