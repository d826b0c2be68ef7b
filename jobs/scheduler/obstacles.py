"""Find the jobs that cannot start under a cluster's settings, or that the model cannot follow."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import named_counts
from somebus_sim.jobs.scheduler.problem import NODE_COUNT, NONE
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.settings.entries import Partition, Qos
from somebus_sim.jobs.scheduler.translation import constraints
from somebus_sim.jobs.scheduler.translation.limits import LICENSE, first_limit_passed, limits_of
from somebus_sim.jobs.scheduler.translation.lookups import (
    distinct,
    partition_values,
    qos_values,
    rows_by_number,
)
from somebus_sim.jobs.scheduler.translation.machine import Units, periods_named
from somebus_sim.jobs.scheduler.translation.requests import Requests, requests_of


def obstacles(jobs: pd.DataFrame, settings: ClusterSettings) -> pd.DataFrame:
    """Say why each job could never start: for its `size`, or by a `rule`. An empty text is none."""
    size = np.full(len(jobs), "", object)
    rule = np.full(len(jobs), "", object)
    numbers, texts = distinct(jobs, ["partition"])
    lists = [partitions_in(text) for (text,) in texts]
    lengths = np.array([len(names) for names in lists], int)[numbers]

    # A job with a list of partitions needs only one that takes it. Else the first says why.
    is_taken = np.zeros(len(jobs), bool)
    for place in reversed(range(lengths.max(initial=0))):
        rows = np.flatnonzero(lengths > place)
        in_one = jobs if len(rows) == len(jobs) else jobs.iloc[rows]
        if lengths.max() > 1:
            names = np.array([names[min(place, len(names) - 1)] for names in lists], object)
            in_one = in_one.assign(partition=names[numbers[rows]])
        requests = requests_of(in_one, settings, Units(settings))
        size[rows] = _too_large(in_one, requests)
        rule[rows] = _forbidden(in_one, requests, settings)
        is_taken[rows] |= (size[rows] == "") & (rule[rows] == "")
    size[is_taken] = ""
    rule[is_taken] = ""
    return pd.DataFrame({"size": size, "rule": rule}, jobs.index, dtype=object)


def cannot_start_now(jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    """Say which jobs cannot start, even on an idle machine, while its nodes and limits stay so.

    Nodes and partitions that are down do not count. The longest times and most nodes of partitions
    and QOS are not considered, since an operator may lift them for one job.
    """
    working = settings.working()
    if all(group.down >= group.count for group in settings.nodes.values()):
        return np.ones(len(jobs), bool)
    requests = requests_of(jobs, working, Units(working))
    limits = limits_of(jobs, working)
    is_over_a_limit = first_limit_passed(limits.limit_set, limits.sets, requests.demand) != NONE
    has_a_partition = partition_values(jobs, settings, lambda partition: not partition.down) > 0
    return (_too_large(jobs, requests) != "") | is_over_a_limit | ~has_a_partition


def longest_times(jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    """Return the longest time limit that each job's partition and QOS allow."""
    return np.minimum(_longest_by_partition(jobs, settings), _longest_by_qos(jobs, settings))


def _longest_by_partition(jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    longest = partition_values(jobs, settings, lambda partition: partition.max_time)
    return np.where(
        qos_values(jobs, settings, lambda qos: qos.over_partition_time), np.inf, longest
    )


def _longest_by_qos(jobs: pd.DataFrame, settings: ClusterSettings) -> np.ndarray:
    """Return the `max_time` of the first QOS that states one: the partition's or the job's."""

    def of_its_qos(partition: Partition) -> float:
        return settings.qos.get(partition.qos, Qos()).max_time

    of_partition = partition_values(jobs, settings, of_its_qos)
    of_job = qos_values(jobs, settings, lambda qos: qos.max_time)
    is_job_first = qos_values(jobs, settings, lambda qos: qos.over_partition_qos) > 0
    first = np.where(is_job_first, of_job, of_partition)
    second = np.where(is_job_first, of_partition, of_job)
    return np.where(np.isfinite(first), first, second)


def _too_large(jobs: pd.DataFrame, requests: Requests) -> np.ndarray:
    """Return for each job why it does not fit the nodes that suit it."""
    reasons = np.full(len(jobs), "", object)
    node_sets = requests.node_sets
    for number, rows in enumerate(rows_by_number(requests.node_set)):
        job = jobs.iloc[rows[0]]
        where = _named(job["partition"])
        sizes = requests.sizes[number]
        wishes = ("gpu_type", "constraints", "required_nodes", "excluded_nodes", "reservation")
        has_wishes = any(job[name] for name in wishes)
        if not node_sets.allowed[number].any():
            reasons[rows] = f"{where} has no {'such ' if has_wishes else ''}nodes"
            continue
        if has_wishes:
            where = f"{where} that suit it"

        demand = requests.demand[rows]
        if sizes.are_known:
            fits = sizes.can_hold(demand, requests.nodes[rows], requests.widest[rows])
            reasons[rows[~fits]] = f"it is too large for the nodes of {where}"
        totals = sizes.counts @ sizes.sizes
        for column in reversed(range(len(totals))):  # so that processors are named first
            is_over = demand[:, column] > totals[column]
            resource = requests.resource_names[column]
            reasons[rows[is_over]] = (
                f"it needs more {resource} than the {totals[column]:,.0f} of {where}"
            )
    return reasons


def _forbidden(jobs: pd.DataFrame, requests: Requests, settings: ClusterSettings) -> np.ndarray:
    """Return for each job which rule of its partition, its QOS or its association forbids it."""
    reasons = np.full(len(jobs), "", object)
    time_limit = jobs["time_limit"].to_numpy()
    most_nodes = partition_values(jobs, settings, lambda partition: partition.max_nodes)
    most_nodes[qos_values(jobs, settings, lambda qos: qos.over_partition_nodes) > 0] = np.inf
    needed = np.where(np.isfinite(requests.nodes), requests.nodes, requests.demand[:, NODE_COUNT])
    of_partition = {
        "it needs more nodes than {} allows": needed > most_nodes,
        "its time limit is longer than {} allows": time_limit
        > _longest_by_partition(jobs, settings),
    }
    for sentence, applies in of_partition.items():
        reasons[applies] = [sentence.format(_named(name)) for name in jobs["partition"][applies]]
    reasons[time_limit > _longest_by_qos(jobs, settings)] = (
        "its time limit is longer than its QOS allows"
    )

    limits = limits_of(jobs, settings)
    passed = first_limit_passed(limits.limit_set, limits.sets, requests.demand)
    is_over = passed != NONE
    reasons[is_over] = [_over_the_limit(limits.counted[counter]) for counter in passed[is_over]]
    return reasons


def _over_the_limit(counted: str) -> str:
    if counted == LICENSE:
        return "it needs more of a licence than the cluster has"
    if counted == "jobs":
        return "a limit of its user, account or QOS lets no job run"
    return f"it needs more {counted} than a limit of its user, account or QOS allows"


def _named(partition: str) -> str:
    return f"partition {partition}" if partition else "the machine"


def unmodelled(jobs: pd.DataFrame, settings: ClusterSettings) -> pd.Series:
    """Name for each job something that bears on its start and that the model lacks, or give ""."""
    numbers, combinations = distinct(jobs, ["constraints", "exclusive", "licenses", "reservation"])
    found = [_first_unmodelled(texts, settings) for texts in combinations]
    return pd.Series(np.array(found, object)[numbers], jobs.index, object)


def _first_unmodelled(texts: tuple[str, ...], settings: ClusterSettings) -> str:
    constraint, exclusive, licenses, reservation = texts
    if not constraints.is_exact(constraint):
        return "a constraint with counts or brackets"
    if exclusive not in ("", "node"):
        return "nodes that it shares only with certain jobs"
    if not named_counts(licenses).keys() <= settings.licenses.keys():
        return "a licence whose count is not known"
    if reservation and not periods_named(settings, reservation):
        return "a reservation that is not of whole nodes, or not known"
    return ""
