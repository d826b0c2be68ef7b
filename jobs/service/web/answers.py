"""Read the answers from the store, and show each viewer only what they may see."""

import functools
import json
import re
import time
from typing import Any

from fastapi import HTTPException

from somebus_sim.jobs.service.store import ALIVE, TIMES, Store
from somebus_sim.jobs.service.web.access import Viewer
from somebus_sim.jobs.service.web.supervisor import Supervisor
from somebus_sim.support.text import iso_time

_COLUMNS = (
    'JobID, jobs.User, Account, JobName, "Partition", jobs.State, ReqCPUS, Timelimit, Submit, '
    "Start, ended, Reason, left_queue, body"
)
# An answer is used only while the job is in the state for which it was made.
_JOINED = f"""SELECT {_COLUMNS} FROM jobs LEFT JOIN answers
ON job_id = JobID AND answers.user = jobs.User AND answers.state = jobs.State AND {ALIVE}"""
# A problem's own text may quote a job, so only operators are shown it.
_STOPPING = {
    "look": "The cluster cannot be followed at the moment",
    "predict": "The predictions cannot be renewed at the moment",
    "run": "The service is restarting",
}
_LONGEST_REFRESH = 300  # seconds


class Answers:
    """What the API returns."""

    def __init__(self, store: Store, worker: Supervisor) -> None:
        self._store, self._worker = store, worker
        self._document = functools.lru_cache(16)(lambda name, _: store.get(name))
        self._listing = functools.lru_cache(64)(lambda *key: self._jobs(*key[1:]))

    def _version(self) -> int:
        """Return a number that changes whenever the worker has written."""
        return self._store.sql.execute("PRAGMA data_version").fetchone()[0]

    def document(self, name: str) -> dict[str, Any]:
        """Return one of the store's documents, which may be empty."""
        return self._document(name, self._version()) or {}

    def service(self, viewer: Viewer) -> dict[str, Any]:
        """Return the state of the service, as `schema.Service` describes it."""
        options, problems = self._worker.options, self._worker.problems
        clock, forecast = self.document("clock"), self.document("forecast")
        age = max(time.time() - clock["wall"], 0) if clock else None
        causes = [text for step, text in _STOPPING.items() if step in problems]
        if age is not None and age > 3 * options.interval + 5:
            causes.append("The cluster is slow to answer")
        if (
            forecast
            and (clock["now"] - forecast["now"]) / options.speed
            > 3 * options.interval + _LONGEST_REFRESH
        ):
            causes.append("The predictions lag behind the queue")
        learned = forecast.get("learned", {})
        notices = {
            f"{''.join(causes[:1])}, so these answers are stale.": causes,
            "The service is starting, and has no predictions yet.": not forecast,
            (
                "This is a demo. It plays a log, has no login, and shows everybody's jobs."
            ): options.demo,
            "The demo's log has ended.": clock.get("is_over"),
            "There is little history so far, or it is still being learned, so the answers come "
            "from requests and the scheduler model.": forecast and not learned["run"],
            "Recent predictions have been less accurate than usual.": self.document("accuracy").get(
                "drift"
            ),
            **{f"Step '{step}': {text}": viewer.sees_all for step, text in problems.items()},
        }
        zone = clock.get("timezone", "UTC")
        return {
            **{"user": viewer.name, "sees_all": viewer.sees_all, "demo": bool(options.demo)},
            **{"as_of": iso_time(clock.get("now"), zone), "age": age and round(age, 1)},
            **{"stale": bool(causes), "timezone": zone, "interval": options.interval},
            "notices": [text for text, holds in notices.items() if holds],
        }

    def jobs(
        self, viewer: Viewer, user: str | None, job_id: str | None, limit: int, offset: int
    ) -> str:
        """Return `schema.Jobs` as JSON, for the jobs that are alive or for those with one id."""
        if not viewer.sees_all and user not in (None, viewer.name):
            raise HTTPException(403, "only an operator may list another user's jobs")
        owner = user if viewer.sees_all else viewer.name
        total, listed = self._listing(self._version(), owner, job_id, limit, offset)
        if job_id is not None and not total:
            raise HTTPException(404, "you have no job with this id")
        service = json.dumps(self.service(viewer))
        return f'{{"service": {service}, "total": {total}, "jobs": {listed}}}'

    def _jobs(
        self, user: str | None, job_id: str | None, limit: int, offset: int
    ) -> tuple[int, str]:
        if job_id is not None and not re.fullmatch(r"[0-9]{1,10}([_+][0-9]{1,10})?", job_id):
            return 0, "[]"
        # An array's tasks are 7_1 and so on, and a requeued job has several records.
        by_id = """jobs.rowid IN (SELECT id FROM (SELECT rowid id, max(Submit) FROM jobs
            WHERE (JobID = :id OR JobID BETWEEN :id || '_' AND :id || '`'
                OR JobID BETWEEN :id || '+' AND :id || ',')
            AND (:user IS NULL OR User = :user) GROUP BY JobID))"""
        where = (ALIVE + " AND jobs.User = :user" * (user is not None)) if job_id is None else by_id
        values = {"user": user, "id": job_id, "limit": limit, "offset": offset}
        sql, zone = self._store.sql, self.document("clock").get("timezone", "UTC")
        with self._store.transaction(writes=False):
            (total,) = sql.execute(f"SELECT count(*) FROM jobs WHERE {where}", values).fetchone()
            order = (
                "ORDER BY jobs.State DESC, Submit, 0 + JobID, jobs.rowid LIMIT :limit "
                "OFFSET :offset"
            )
            rows = sql.execute(f"{_JOINED} WHERE {where} {order}", values).fetchall()
        return total, json.dumps([_job(row, zone) for row in rows])

    def usage(self, viewer: Viewer) -> dict[str, Any]:
        """Return everything to an operator, and to a user the totals and their own rows."""
        if viewer.sees_all:
            return self.document("usage")
        return self.document("usage for anybody") | self._store.get(f"usage of {viewer.name}", {})


def _job(row: tuple[Any, ...], zone: str) -> dict[str, Any]:
    job_id, user, account, name, partition, state, processors, limit, *rest = row
    submit, start, end, reason, left_queue, body = rest
    state = (
        ("gone" if state == "PENDING" else "ending")
        if left_queue
        else state.partition(" ")[0].lower()
    )
    job = {
        **{
            "job_id": job_id,
            "user": user,
            "account": account,
            "name": name,
            "partition": partition,
        },
        **{"state": state, "processors": int(processors) if processors.isdecimal() else None},
        **{"time_limit": limit, "submit": iso_time(int(submit), zone)},
        "slurm_reason": reason if state == "pending" else "",
    }
    if body:
        return job | json.loads(body)
    known = (int(start) if start.isdecimal() else None,) * 3 + (end,) * 3
    why = "It has only just been seen, and is not predicted yet." * (state == "pending")
    why = "It has left the queue, and accounting has not told how it ended." if left_queue else why
    times = {name: iso_time(moment, zone) for name, moment in zip(TIMES, known, strict=True)}
    return job | times | {"slurm_start": None, "predicted_at": None, "cause": "", "why": why}
