"""Forecast the jobs that wait for other jobs: by a dependency, or by their array's throttle.

Times are rows of quantiles. Along a chain they are added rank by rank, as if the jobs were slow or
quick together, which keeps the ranges on the wide side.
"""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from somebus_sim.jobs.points import sum_of
from somebus_sim.jobs.prediction.reasons import DEPENDENT, NEVER, NOTES_WITH_TIMES, THROTTLED

_CONDITION = re.compile(r"(after\w*):([\d_*:+]+)(?:\((\w+)\))?")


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
        self._rows: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for row, (cluster, job_id) in enumerate(zip(jobs["cluster"], jobs["job_id"], strict=True)):
            for name in {job_id, job_id.partition("_")[0]}:
                self._rows[cluster, name].append(row)

    def settle(self) -> None:
        """Move each such job behind those that it waits for, in order of submission."""
        said, jobs = self._said, self._jobs
        is_linked = said["dependency"].str.contains("after|singleton") | said["throttle"].notna()
        arrays = jobs["job_id"].str.partition("_")[0] if len(jobs) else jobs["job_id"]
        for (cluster, array), rows in (
            jobs[is_linked].groupby(["cluster", arrays], sort=False).groups.items()
        ):
            for row in rows:
                if self.note[row] in ("", "not eligible", "not yet eligible"):
                    self._follow_parents(row, said["dependency"][row])
            if (throttle := said["throttle"][rows].max()) >= 1:
                self._throttle(self._rows[cluster, array], int(throttle))

    def _follow_parents(self, row: int, dependency: str) -> None:
        job, conditions = self._jobs.loc[row], []
        for kind, names, state in _CONDITION.findall(dependency):
            for name in names.split(":") if state != "failed" else ():
                parent, _, minutes = name.removesuffix("_*").partition("+")
                if kind == "aftercorr":  # each task waits for the one with its own number
                    parent = f"{parent.partition('_')[0]}_{job['job_id'].partition('_')[2]}"
                moments = self.start if kind == "after" else self.finish
                conditions.append(
                    (parent, self._rows[job["cluster"], parent], moments, 60 * int(minutes or 0))
                )
        if "singleton" in dependency:
            earlier = self._jobs[:row]
            alike = earlier.index[
                (earlier[["cluster", "user", "name"]] == job[["cluster", "user", "name"]]).all(
                    axis=1
                )
            ]
            conditions += [(self._jobs["job_id"][r], [r], self.finish, 0) for r in alike[-1:]]
        if not conditions:
            return
        releases = []
        for name, parents, moments, lag in conditions:
            if stalled := {self.note[each] for each in parents} - {*NOTES_WITH_TIMES}:
                if "?" in dependency and len(conditions) > 1:  # any one condition will do
                    continue
                self.note[row] = NEVER if NEVER in stalled else "not eligible"
                fate = "can never run" if NEVER in stalled else "has no forecast"
                self.why[row] = f"It waits for job {name}, which {fate}."
                return
            releases.append(moments[parents].max(axis=0, initial=self._now) + lag)
        if releases:
            release = (np.min if "?" in dependency else np.max)(releases, axis=0)
            self._delay(row, np.fmax(release, job["eligible"]), self._fresh_wait[row])
            self.note[row] = DEPENDENT
            self.why[row] = f"It waits for job {', '.join(name for name, *_ in conditions[:3])}."

    def _throttle(self, tasks: list[int], throttle: int) -> None:
        """Let each waiting task follow the one that is `throttle` places before it."""
        is_waiting = self._jobs["start"].isna().to_numpy()
        lanes = sorted(
            (t for t in tasks if not is_waiting[t]), key=lambda task: np.median(self.finish[task])
        )
        for task in (each for each in tasks if is_waiting[each]):
            is_unexplained = self.note[task] == "not eligible" and not self.why[task].startswith(
                "It waits"
            )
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
