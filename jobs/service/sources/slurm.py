"""Follow a Slurm cluster, with a fixed number of calls for each look."""

import itertools
import math
import random
import shutil
import time
from collections.abc import Iterable, Iterator

import tzlocal

from somebus_sim.jobs.logs.formats.slurm import task_spans
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store import Store
from somebus_sim.jobs.sites.site import USERS, Site
from somebus_sim.jobs.sites.slurm import commands
from somebus_sim.jobs.sites.slurm.accounting import (
    IDS_A_CALL,
    by_id,
    first_moment,
    in_slices,
    job_number,
)
from somebus_sim.jobs.sites.slurm.commands import Record
from somebus_sim.jobs.sites.slurm.queue import controllers_jobs, reconciled, waiting_or_running
from somebus_sim.jobs.sites.slurm.records import has_ended
from somebus_sim.support.errors import InputError

_SITE = commands.CONFIGURATION | {USERS: "sacctmgr -P show user format=User,DefaultAccount"}
_ALIVE = ("PENDING", "RUNNING", "SUSPENDED", "STOPPED", "CONFIGURING", "RESIZING", "SIGNALING")
_OVERLAP = 300  # seconds that are fetched again, since the database may have lagged
_ASKED_FOR = 3600  # seconds for which accounting is asked about a job that has left the queue


class SlurmSource:
    """The cluster that this machine belongs to."""

    def __init__(self, options: WorkerOptions) -> None:
        if missing := [
            n for n in ("squeue", "sacct", "scontrol", "sacctmgr") if not shutil.which(n)
        ]:
            raise InputError(
                f"{missing[0]} is not installed; run this on a Slurm cluster, or try --demo"
            )
        self._zone = tzlocal.get_localzone_name() or "UTC"
        self._began = math.ceil(time.time())
        self._since = first_moment(options.since, self._began, self._zone)
        self._texts: dict[str, str] = {}
        self._turns = itertools.cycle(_SITE)

    def history(self, store: Store) -> Iterator[Record]:
        """Yield the jobs that ended before the first look, unless they are already stored."""
        until = store.get("history", self._began)
        if self._since < until:
            records = in_slices([(self._since, until)], lambda *_: None)
            yield from _tasks(filter(has_ended, records))

    def note_history(self, store: Store) -> None:
        """Record that `history` is stored."""
        store.put({"history": min(self._since, store.get("history", self._since))})

    def look(self, store: Store) -> None:
        """Bring the store up to date, or change nothing and raise `InputError`."""
        texts, began = self._configuration(store), math.ceil(time.time())
        clock = store.get("clock", {"fetched": self._began})
        known = controllers_jobs()
        alive = {job_id for job_id, job in known.items() if job["State"] in _ALIVE}
        period = min(clock["fetched"], began) - _OVERLAP, math.ceil(time.time())
        found = {_key(each): each for each in _tasks(in_slices([period], lambda *_: None))}
        # A query by time misses the jobs that were never eligible, and what the database got late.
        ended = {job_id for (job_id, _), each in found.items() if has_ended(each)}
        asked = {*store.unsettled(began - _ASKED_FOR)} - alive
        asked |= {n for n, job in known.items() if n not in alive and not store.has_end(job)}
        asked = asked - ended | {n for n in alive if known[n]["Reason"] == "JobArrayTaskLimit"}
        if numbers := list({job_number(job_id) for job_id in asked}):
            chosen = random.sample(numbers, min(len(numbers), IDS_A_CALL))
            found |= {_key(each): each for each in _tasks(by_id(chosen))}
        # Jobs that vanish without a trace may only have been hidden from this user.
        if {*store.unsettled(began + 1)} - known.keys() - {job_id for job_id, _ in found}:
            self._check_sight()
        final = {key: each for key, each in found.items() if has_ended(each)}
        living = (each for key, each in found.items() if key not in final)
        queue = {
            each["JobID"]: each
            | {"JobName": known[each["JobID"]]["JobName"]}  # accounting alters quotes
            for each in reconciled(living, final, waiting_or_running(known), None)
            if each["JobID"] in alive
        }
        with store.transaction():
            store.add_jobs(final.values())
            store.set_queue(list(queue.values()), began)
            now = time.time()
            clock = {"fetched": began, "now": now, "wall": now, "timezone": self._zone}
            store.put({"site": texts, "clock": clock})

    def _configuration(self, store: Store) -> dict[str, str]:
        """Fetch all of the configuration at first, and later one part of it at each look."""
        names = [next(self._turns)] if self._texts else list(_SITE)
        texts = self._texts | {name: commands.run(*_SITE[name].split()) for name in names}
        if names[0] == "config.txt":
            self._check_sight()
        if not self._texts:
            before, present = (
                Site.of(each).rules.stated.general.get("clustername")
                for each in (store.get("site", texts), texts)
            )
            if before != present:
                raise InputError(f"the state is that of the cluster {before}; change --state")
        self._texts = texts
        return texts

    def _check_sight(self) -> None:
        if commands.hides_other_users():
            self._texts, user = {}, commands.user_name()  # so that the next look checks again
            raise InputError(
                f"this site hides other users' jobs from {user}; let it see them with: "
                f"sacctmgr modify user {user} set AdminLevel=Operator"
            )


def _key(record: Record) -> tuple[str, str]:
    return record["JobID"], record["Submit"]


def _tasks(records: Iterable[Record]) -> Iterator[Record]:
    """Give a record to each task of an array that was cancelled before it started."""
    for record in records:
        array, spans = task_spans(record["JobID"])
        if spans and has_ended(record):
            yield from (record | {"JobID": f"{array}_{task}"} for span in spans for task in span)
        else:
            yield record
