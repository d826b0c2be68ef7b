"""Find the limits on each job, which include licences, in Slurm's order of precedence.

Slurm has three kinds of limit: on a whole group of jobs, on each user's, and on each account's. For
each kind and resource it takes the first limit that is stated: that of the job's partition, then
that of its QOS, and then those of its association and accounts. A QOS may come before the
partition. A job counts towards the other limits too, but they do not hold it back.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.values.name_lists import named_counts
from somebus_sim.jobs.scheduler.problem import (
    GPUS,
    JOB_COUNT,
    LIMIT,
    MEMORY,
    NODE_COUNT,
    NONE,
    PROCESSORS,
    TOLERANCE,
)
from somebus_sim.jobs.scheduler.settings.cluster import RESOURCES, ROOT, ClusterSettings
from somebus_sim.jobs.scheduler.settings.entries import ANY, Account, Limit, Partition, Qos
from somebus_sim.jobs.scheduler.translation.lookups import distinct

DEEPEST_ACCOUNT = 20  # a longer chain of parents must be a circle
LICENSE = "license"

_COLUMNS = (PROCESSORS, GPUS, MEMORY, NODE_COUNT, JOB_COUNT)  # of the demand, for the `RESOURCES`
_GROUP, _EACH_USER, _EACH_ACCOUNT = range(3)  # the kinds of limit
_FIRST, _SECOND, _LAST = range(3)  # their places in the order of precedence

Counter = tuple[str, ...]  # whose jobs are counted together, and then what of them


class _Labels(NamedTuple):
    """The columns of the job table that decide a job's limits."""

    user: str
    account: str
    qos: str
    partition: str
    gpu_type: str
    licenses: str


class _Source(NamedTuple):
    """Where limits on a job may be stated.

    Attributes:
        scope, names: The keys of `ClusterSettings.limits` to try.
        owner: Whose jobs are counted together.
    """

    kind: int
    place: int
    scope: str
    names: tuple[str, ...]
    owner: tuple[str, ...]


class JobLimits(NamedTuple):
    """The limits on some jobs.

    Attributes:
        limit_set, sets: Those of `Jobs` and of `Limits`.
        counted: What each counter counts: a resource, GPUs such as `a100 gpus`, or `LICENSE`.
    """

    limit_set: np.ndarray
    sets: np.ndarray
    counted: list[str]


def limits_of(jobs: pd.DataFrame, settings: ClusterSettings) -> JobLimits:
    """Return the limits on the rows of a job table."""
    if not settings.limits and not settings.licenses:
        return JobLimits(np.zeros(len(jobs), int), np.zeros((1, 0), LIMIT), [])
    numbers, combinations = distinct(jobs, _Labels._fields)
    counters: dict[Counter, int] = {}
    sets: dict[tuple[tuple[int, int, float, float], ...], int] = {}
    set_of_combination = []
    for texts in combinations:
        limits = []
        for counter, limit in _limits_on(_Labels(*texts), settings).items():
            limits.append((counters.setdefault(counter, len(counters)), *limit))
        set_of_combination.append(sets.setdefault(tuple(limits), len(sets)))

    table = np.zeros((len(sets), max(map(len, sets))), LIMIT)
    table["counter"] = NONE
    for row, own_limits in enumerate(sets):
        table[row, : len(own_limits)] = list(own_limits)
    counted = [counter[-1] for counter in counters]
    return JobLimits(np.array(set_of_combination)[numbers], table, counted)


def first_limit_passed(limit_set: np.ndarray, sets: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Return the counter of a limit that each job would pass even if it ran alone, or `NONE`."""
    passed = np.full(len(limit_set), NONE)
    rows = np.arange(len(limit_set))
    for column in reversed(range(sets.shape[1])):
        limit = sets[limit_set, column]
        is_over = limit["factor"] * demand[rows, limit["resource"]] > limit["most"] + TOLERANCE
        passed[is_over] = limit["counter"][is_over]
    return passed


def _limits_on(job: _Labels, settings: ClusterSettings) -> dict[Counter, tuple[int, float, float]]:
    """Return the rest of a `LIMIT` record for each counter of a job."""
    found: dict[Counter, tuple[int, float, float]] = {}
    first_place: dict[tuple[int, str], int] = {}  # at which each kind and resource is stated
    for source in sorted(_sources(job, settings), key=lambda source: source.place):
        for counted, column, most in _stated_limits(source, job, settings):
            kinds = [source.kind]
            if source.scope == "user" and counted == "jobs":
                kinds = [_EACH_USER, _EACH_ACCOUNT]  # a QOS's limit on either replaces MaxJobs
            places = [first_place.get((kind, counted), _LAST) for kind in kinds]
            is_replaced = settings.limit_precedence and min(places) < source.place
            first_place.setdefault((kinds[0], counted), source.place)
            if math.isfinite(most):
                limit = (column, 1.0, math.inf if is_replaced else most)
                found.setdefault((*source.owner, counted), limit)

    for name, count in named_counts(job.licenses).items():
        if name in settings.licenses:
            found[name, LICENSE] = (JOB_COUNT, float(count), settings.licenses[name].count)
    return found


def _stated_limits(
    source: _Source, job: _Labels, settings: ClusterSettings
) -> Iterator[tuple[str, int, float]]:
    """Yield what a source limits, the column of the demand that counts for it, and the most."""
    keys = [(source.scope, name) for name in source.names]
    limits: list[Limit] = [settings.limits[key] for key in keys if key in settings.limits]
    if not limits:
        return
    for resource, column in zip(RESOURCES, _COLUMNS, strict=True):
        stated = [getattr(limit, resource) for limit in limits]
        stated = [most for most in stated if most is not None]
        if stated:
            yield resource, column, stated[0]
    for gpu_type in job.gpu_type.split(","):
        stated = [limit.typed_gpus().get(gpu_type) for limit in limits]
        stated = [most for most in stated if most is not None]
        if stated:
            yield f"{gpu_type} gpus", GPUS, stated[0]


def _sources(job: _Labels, settings: ClusterSettings) -> list[_Source]:
    sources = []
    is_qos_first = settings.qos.get(job.qos, Qos()).over_partition_qos
    if job.partition:
        shared_qos = settings.partitions.get(job.partition, Partition()).qos
        owner = ("qos", shared_qos) if shared_qos else ("partition", job.partition)
        place = _SECOND if is_qos_first else _FIRST
        sources += _sources_in("partition", job.partition, owner, place, job)
    if job.qos:
        place = _FIRST if is_qos_first else _SECOND
        sources += _sources_in("qos", job.qos, ("qos", job.qos), place, job)
    if job.user:
        name = _association_name(job, settings)
        for scope in ("user", "association"):
            sources.append(_Source(_GROUP, _LAST, scope, (name, ANY), (scope, name)))

    for depth, account in enumerate(_accounts_upwards(job.account, settings)):
        # The limit for `ANY` account is on a job's own account, not on those above it.
        names = (account, ANY) if depth == 0 and job.account else (account,)
        sources.append(_Source(_GROUP, _LAST, "account", names, ("account", account)))
    return sources


def _sources_in(
    scope: str, name: str, owner: tuple[str, ...], place: int, job: _Labels
) -> list[_Source]:
    """Return the sources of the three kinds for a job's partition or QOS."""
    names = (name, ANY)
    sources = [_Source(_GROUP, place, scope, names, owner)]
    for kind, whom in ((_EACH_USER, "user"), (_EACH_ACCOUNT, "account")):
        member = getattr(job, whom)
        if member:
            sources.append(
                _Source(kind, place, f"{whom}_in_{scope}", names, (*owner, whom, member))
            )
    return sources


def _association_name(job: _Labels, settings: ClusterSettings) -> str:
    """Return the most specific name under which a limit on the job's user is filed."""
    in_account = f"{job.account}/{job.user}"
    for name in (f"{in_account}@{job.partition}", f"{job.user}@{job.partition}", in_account):
        if ("user", name) in settings.limits or ("association", name) in settings.limits:
            return name
    return job.user


def _accounts_upwards(account: str, settings: ClusterSettings) -> list[str]:
    """Return an account and those above it, up to the root."""
    accounts: list[str] = []
    while account not in ("", ROOT) and len(accounts) < DEEPEST_ACCOUNT:
        accounts.append(account)
        account = settings.accounts.get(account, Account()).parent
    return [*accounts, ROOT]


def try_groups(jobs: pd.DataFrame, settings: ClusterSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return `Jobs.try_groups` and `Limits.tries`."""
    most_by_columns = {
        ("user",): settings.backfill_per_user,
        ("partition",): settings.backfill_per_partition,
        ("partition", "user"): settings.backfill_per_user_in_partition,
        ("account", "user"): settings.backfill_per_association,
    }
    groups = [np.zeros((len(jobs), 0), int)]
    tries: list[float] = []
    for columns, most in most_by_columns.items():
        if math.isfinite(most):
            numbers, combinations = distinct(jobs, columns)
            groups.append(len(tries) + numbers[:, None])
            tries += [most] * len(combinations)
    return np.hstack(groups), np.array(tries, float)
