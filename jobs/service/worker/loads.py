"""Say how full the cluster and each partition are, now and over the next day.

The cluster's view and the reasons why jobs wait both read these figures, so they agree.
"""

import functools
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, HOUR, partitions_in
from somebus_sim.jobs.logs.values.name_lists import host_names
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.sites.site import Site
from somebus_sim.support.errors import counted
from somebus_sim.support.text import iso_time

_FULL = 0.9  # of the processors or GPUs; the rest is usually in pieces too small to use
_HOURS = np.arange(25)  # from now, for which the load is predicted
_DAYS_AVERAGED = 14  # for the usual new jobs, so that each day of the week counts alike
_FEWEST_DAYS = 3
RESOURCES = ("processors", "gpus")
_USES = ("processors_in_use", "processors_expected", "gpus_in_use", "gpus_expected")


@dataclass(frozen=True)
class Load:
    """The present load of a cluster or a partition, as `schema.Load` describes it."""

    processors: float
    gpus: float | None
    capacity_is_inferred: bool
    processors_down: float
    gpus_down: float
    processors_in_use: float
    gpus_in_use: float
    running: int
    waiting: int
    processors_waiting: float
    gpus_waiting: float

    def working(self, resource: str) -> float:
        """Return its `processors` or `gpus`, without those of the nodes that are down."""
        return (getattr(self, resource) or 0) - getattr(self, f"{resource}_down")

    def free(self, resource: str) -> float:
        """Return how many of its working `processors` or `gpus` no job holds."""
        return max(self.working(resource) - getattr(self, f"{resource}_in_use"), 0)

    @property
    def scarcest(self) -> str:
        """Whichever of `processors` and `gpus` has the larger share in use."""
        return max(RESOURCES, key=self._share_in_use)

    @property
    def is_full(self) -> bool:
        """Whether nearly all of its processors or its GPUs are in use."""
        return self._share_in_use(self.scarcest) >= _FULL

    def _share_in_use(self, resource: str) -> float:
        working = self.working(resource)
        return getattr(self, f"{resource}_in_use") / working if working > 0 else 0.0

    def use_text(self, resource: str) -> str:
        """Write a clause such as `62 of 64 processors are in use`."""
        about = "about " if self.capacity_is_inferred else ""
        noun = "GPUs" if resource == "gpus" else resource
        if getattr(self, f"{resource}_down"):
            noun = f"working {noun}"
        in_use = getattr(self, f"{resource}_in_use")
        verb = "is" if in_use == 1 else "are"
        return f"{in_use:,.0f} of {about}{self.working(resource):,.0f} {noun} {verb} in use"


class Loads:
    """The loads of a cluster, from the `jobs` that wait or run on it.

    Partitions may share nodes. A partition's use is that of its nodes, whichever partition the jobs
    on them are in.

    Attributes:
        whole: The load of the cluster.
        partitions: The load of each partition, by its name.
    """

    def __init__(self, present: Present, jobs: pd.DataFrame) -> None:
        self._present = present
        self._site = present.site
        self._jobs = jobs
        self._is_waiting = (jobs["state"] == "pending").to_numpy()
        self._amounts = _amounts(jobs)
        self._nodes_of = functools.cache(present.site.nodes_of)
        self.whole = self._load(None)
        self.partitions = {name: self._load(name) for name in self._site.rules.partitions}

    def _shares_in(self, partition: str | None, jobs: pd.DataFrame) -> np.ndarray:
        """Return the share of each job that is on a partition's nodes, or is expected there.

        Here and below, `None` stands for the whole cluster.
        """
        if partition is None:
            return np.ones(len(jobs))
        if self._site.rules.is_demo:
            by_list = {text: _listed_share(partition, text) for text in jobs["partition"].unique()}
            return jobs["partition"].map(by_list).to_numpy(float)
        nodes = self._site.rules.members(partition)
        by_list = {
            text: _common_share(self._nodes_of(text), nodes) for text in jobs["partition"].unique()
        }
        shares = jobs["partition"].map(by_list).to_numpy(float, copy=True)
        is_placed = ((jobs["state"] == "running") & (jobs["node_list"] != "")).to_numpy()
        for row in np.flatnonzero(is_placed & (shares > 0) & (shares < 1)):
            shares[row] = _common_share(set(host_names(jobs["node_list"].iloc[row])), nodes)
        return shares

    def _load(self, partition: str | None) -> Load:
        is_own = self._is_listed_in(partition)
        shares = self._shares_in(partition, self._jobs)
        in_use = (shares * ~self._is_waiting) @ self._amounts
        waiting = (is_own & self._is_waiting) @ self._amounts
        total, working = _capacity(self._site, partition)
        # A node that is being drained still runs its jobs.
        down = (total - np.maximum(working, in_use)).clip(0).round()
        return Load(
            processors=total[0],
            gpus=total[1] or None,
            capacity_is_inferred=self._site.rules.is_demo,
            processors_down=down[0],
            gpus_down=down[1],
            processors_in_use=round(in_use[0]),
            gpus_in_use=round(in_use[1]),
            running=int((is_own & ~self._is_waiting).sum()),
            waiting=int((is_own & self._is_waiting).sum()),
            processors_waiting=waiting[0],
            gpus_waiting=waiting[1],
        )

    def document(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """Return `schema.Cluster`, given the Unix times of each job's `start` and `finish`."""
        history = _History(self._present)
        moments = self._present.now + HOUR * _HOURS
        # These have a row for each job, and a column for each hour.
        has_started = predictions["start"].to_numpy(float)[:, None] <= moments
        has_started[:, 0] = False
        has_started |= ~self._is_waiting[:, None]
        has_finished = predictions["finish"].to_numpy(float)[:, None] < moments
        has_finished[:, 0] = False
        is_running = has_started & ~has_finished
        starts_later = ~has_started & predictions["start"].notna().to_numpy()[:, None]

        def next_day(load: Load, name: str | None) -> pd.DataFrame:
            shares = self._shares_in(name, self._jobs)
            past_shares = self._shares_in(name, history.jobs)
            submitted = is_running.T @ (shares[:, None] * self._amounts)
            expected = submitted + history.use_by_new_jobs(past_shares)
            # The jobs' medians leave gaps, which the scheduler would fill while it has a queue.
            has_queue = starts_later[shares > 0].any(axis=0) & (_HOURS > 0)
            usual = history.use_under_a_queue(past_shares)
            expected[has_queue] = np.maximum(expected[has_queue], usual)
            waiting = (~has_started[self._is_listed_in(name)]).sum(axis=0)
            return self._next_day(load, submitted, expected, waiting)

        days = {name: next_day(load, name) for name, load in self.partitions.items()}
        whole_day = next_day(self.whole, None)
        # A queue in one partition cannot fill another, so separate ones are added up.
        if sum(load.processors for load in self.partitions.values()) == self.whole.processors:
            for column in _USES:
                whole_day[column] = sum(day[column] for day in days.values())
        partitions = [
            {"name": name, **_described(load, days[name])} for name, load in self.partitions.items()
        ]
        notes = _notes(self._site, history.days)
        return _described(self.whole, whole_day) | {"partitions": partitions, "notes": notes}

    def _is_listed_in(self, partition: str | None) -> np.ndarray:
        if partition is None:
            return np.ones(len(self._jobs), bool)
        lists = self._jobs["partition"]
        own_lists = [text for text in lists.unique() if partition in partitions_in(text)]
        return lists.isin(own_lists).to_numpy()

    def _next_day(
        self, load: Load, submitted: np.ndarray, expected: np.ndarray, waiting: np.ndarray
    ) -> pd.DataFrame:
        """Return `schema.Hour` for each hour, from its use by `submitted` jobs and by all."""
        now = self._present.now
        hours = pd.DataFrame({"waiting": waiting})
        hours["time"] = [iso_time(now + HOUR * hour, self._present.log.timezone) for hour in _HOURS]
        for column, resource in enumerate(RESOURCES):
            # Each job's median is predicted alone, so together they may overfill the machine.
            most = max(load.working(resource), getattr(load, f"{resource}_in_use"))
            hours[f"{resource}_in_use"] = submitted[:, column].clip(max=most).round()
            hours[f"{resource}_expected"] = expected[:, column].clip(max=most).round()
        return hours


class _History:
    """The jobs of the last days, from which the use by jobs that are not submitted is estimated.

    The methods take each job's share in a partition, and return processors and GPUs.

    Attributes:
        days: How many whole days it has, up to `_DAYS_AVERAGED`.
    """

    def __init__(self, present: Present) -> None:
        jobs = present.log.jobs
        self._now = present.now
        # A job that still waits may be far older than the history that is stored.
        oldest = jobs["end"].min()
        self.days = 0
        if not math.isnan(oldest):
            self.days = min(int((present.now - oldest) // DAY), _DAYS_AVERAGED)
        self._since = present.now - self.days * DAY
        self.jobs = jobs[jobs["start"].notna() & ~(jobs["end"] < self._since)]
        self._submit = self.jobs["submit"].to_numpy()
        self._start = self.jobs["start"].to_numpy()
        self._end = self.jobs["end"].fillna(np.inf).to_numpy()
        self._amounts = _amounts(self.jobs)

    def use_by_new_jobs(self, shares: np.ndarray) -> np.ndarray:
        """Return the mean that a day's new jobs held at each of its hours, or NaN.

        Each day begins at the present time of day. A job counts only in the day of its submission,
        since on a later one it would already be in the queue.
        """
        if self.days < _FEWEST_DAYS:
            return np.full((len(_HOURS), len(RESOURCES)), np.nan)
        days_ago = (self._now - self._submit) // DAY + 1
        day_began = self._now - days_ago * DAY
        held = (shares * (days_ago <= self.days))[:, None] * self._amounts
        total = _total_at(HOUR * _HOURS, self._start - day_began, self._end - day_began, held)
        return total / self.days

    def use_under_a_queue(self, shares: np.ndarray) -> np.ndarray:
        """Return the mean use in the hours in which jobs waited, or zeros if there was none."""
        moments = np.arange(self._since, self._now, HOUR)
        use = _total_at(moments, self._start, self._end, shares[:, None] * self._amounts)
        is_own = (shares > 0)[:, None]
        has_queue = _total_at(moments, self._submit, self._start, is_own)[:, 0] > 0
        return use[has_queue].sum(axis=0) / max(has_queue.sum(), 1)


def _total_at(
    moments: np.ndarray, begins: np.ndarray, ends: np.ndarray, amounts: np.ndarray
) -> np.ndarray:
    """Add up at each moment the rows of `amounts` whose period has begun and not ended."""
    changes = np.zeros((len(moments) + 1, amounts.shape[1]))
    np.add.at(changes, np.searchsorted(moments, begins), amounts)
    np.subtract.at(changes, np.searchsorted(moments, ends), amounts)
    return changes.cumsum(axis=0)[:-1].clip(0)


def _amounts(jobs: pd.DataFrame) -> np.ndarray:
    """Return the processors and GPUs that each job holds or asks for. A suspended one has none."""
    amounts = np.column_stack([held_processors(jobs), jobs["gpus"].fillna(0)])
    amounts[(jobs["state"] == "suspended").to_numpy()] = 0
    return amounts


def _listed_share(partition: str, partitions: str) -> float:
    names = partitions_in(partitions)
    return 1 / len(names) if partition in names else 0.0


def _common_share(own: set[str], others: set[str]) -> float:
    return len(own & others) / len(own) if own else 0.0


def _capacity(site: Site, partition: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return all the processors and GPUs of a partition or the cluster, and those that work."""
    if site.settings is not None:
        working = site.settings.working()
        return (
            np.array([site.settings.total(resource, partition) for resource in RESOURCES]),
            np.array([working.total(resource, partition) for resource in RESOURCES]),
        )
    known = site if partition is None else site.rules.capacities[partition]
    total = np.array([known.processors, known.gpus or 0], float)
    return total, total


def _described(load: Load, hours: pd.DataFrame) -> dict[str, Any]:
    more = {"is_full": load.is_full, "summary": _summary(load, hours), "next_day": hours}
    return asdict(load) | more


def _summary(load: Load, hours: pd.DataFrame) -> str:
    """Say how full it is now, and how full it is expected to be over the next day."""
    resource = load.scarcest
    if load.working(resource) <= 0:
        return "None of its nodes is working."
    state = "It is full" if load.is_full else "It has room"
    queue = "no job waits"
    if load.waiting:
        queue = f"{counted(load.waiting, 'job')} {'waits' if load.waiting == 1 else 'wait'}"
    now = f"{state}: {load.use_text(resource)}, and {queue}."

    expected = hours[f"{resource}_expected"][1:]
    basis = "With the usual new jobs"
    if expected.isna().any():
        expected = hours[f"{resource}_in_use"][1:]
        basis = "If no more jobs came"
    share = expected.mean() / load.working(resource)
    return f"{now} {basis}, {share:.0%} would be in use on average over the next day."


def _notes(site: Site, days: int) -> list[str]:
    if days < _FEWEST_DAYS:
        notes = [
            "The forecast holds only the jobs that are already submitted, so the real use will be "
            f"higher. It takes {_FEWEST_DAYS} days of history to allow for new jobs."
        ]
    else:
        notes = [
            "The next day is an estimate, since nobody knows which jobs will be submitted.",
            f"The usual new jobs are the mean of the last {days} days, hour by hour. While jobs "
            "wait, the cluster is taken to stay as full as it usually is when it has a queue.",
        ]
    notes.append(f"Full means at least {_FULL:.0%} in use, so a small job may still start at once.")
    if site.rules.is_demo:
        notes.append(
            "A log does not state the capacity of a partition, so that is the most which its jobs "
            "held at once."
        )
    elif any(site.overlapping(name) not in ("", name) for name in site.rules.partitions):
        notes.append("Some partitions share nodes. Each shows all of the use of its nodes.")
    return notes
