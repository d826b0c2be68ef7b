"""Lay a cluster's nodes out as units, and find those that suit a job."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.logs.log import partitions_in
from somebus_sim.jobs.logs.values.name_lists import host_names, named_counts
from somebus_sim.jobs.scheduler.problem import NONE, PROCESSORS, UNIT_RESOURCES, Machine
from somebus_sim.jobs.scheduler.settings.cluster import RESOURCES, ClusterSettings
from somebus_sim.jobs.scheduler.settings.entries import ANY, NodeGroup, Reservation
from somebus_sim.jobs.scheduler.translation import constraints
from somebus_sim.support.errors import InputError

MAX_SINGLE_NODES = 20_000  # in a larger machine, each group of like nodes is one pool
NODE_RESOURCES = RESOURCES[UNIT_RESOURCES]

_PLENTY = 1e15  # the capacity of a resource that is not counted
_MOST_REPEATS = 20_000  # of one reservation; hourly ones over two years


class Wishes(NamedTuple):
    """The columns of the job table that decide which nodes suit a job."""

    partition: str
    gpu_type: str
    constraints: str
    required_nodes: str
    excluded_nodes: str
    reservation: str


def is_pooled(settings: ClusterSettings) -> bool:
    """Say whether each group of like nodes is treated as one pool, rather than node by node."""
    if settings.pooled or settings.usable < 1:
        return True
    real_nodes = sum(group.count for group in settings.nodes.values() if group.processors > 1)
    return real_nodes > MAX_SINGLE_NODES


def periods_named(settings: ClusterSettings, name: str) -> list[Reservation]:
    """Return the periods of the reservation that a job names."""
    if not name:
        return []
    reservations = settings.reservations.items()
    return [period for key, period in reservations if name in (key, key.rpartition("#")[0])]


class Units:
    """A cluster's units. Each array has an entry for each.

    A wish of a job counts only if the settings speak of such things at all. For instance, its
    constraints are ignored on a cluster whose nodes have no features.

    Attributes:
        is_node: Whether it is one node, or else a pool.
        node_count: How many nodes it stands for.
        node_size: The resources of one of them.
        counted_gpu_types: The types of GPU that are resources of their own, because some node has
            them beside another type.
    """

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._groups = list(settings.nodes.values())
        self._unit_of_name: dict[str, int] = {}
        self._partitions: dict[str, np.ndarray] = {}
        keeps_nodes_apart = not is_pooled(settings)
        group_of_unit: list[int] = []
        is_node: list[bool] = []
        for number, group in enumerate(self._groups):
            # Nodes of one processor stand for a pool whose real nodes are not known.
            has_single_nodes = keeps_nodes_apart and group.processors > 1
            for place, name in enumerate(group.named_nodes()):
                self._unit_of_name[name] = len(is_node) + (place if has_single_nodes else 0)
            units = group.count if has_single_nodes else min(group.count, 1)
            group_of_unit += [number] * units
            is_node += [has_single_nodes] * units
        if not is_node:
            raise InputError("the cluster has no nodes")

        self._group = np.array(group_of_unit)
        self.is_node = np.array(is_node)
        self.node_count = np.where(self.is_node, 1, self.values("count"))
        self.counted_gpu_types = _counted_gpu_types(self._groups)
        sizes = [self._size_of_node(name) for name in settings.nodes]
        self.node_size = np.minimum(sizes, _PLENTY)[self._group]

    def _size_of_node(self, group: str) -> list[float]:
        size = [self._settings.per_node(group, resource) for resource in NODE_RESOURCES]
        typed_gpus = self._settings.nodes[group].typed_gpus()
        return size + [typed_gpus.get(gpu_type, 0) for gpu_type in self.counted_gpu_types]

    def resource_names(self) -> list[str]:
        """Return what each column of `node_size` counts."""
        return [*NODE_RESOURCES, *(f"{gpu_type} gpus" for gpu_type in self.counted_gpu_types)]

    def values(self, attribute: str) -> np.ndarray:
        """Return a number of each unit's `NodeGroup`."""
        return np.array([getattr(group, attribute) for group in self._groups], float)[self._group]

    def in_partition(self, text: str) -> np.ndarray:
        """Say which units belong to a partition, or to any of a list."""
        if text not in self._partitions:
            settings = self._settings
            groups = {group for name in partitions_in(text) for group in settings.groups_in(name)}
            is_member = np.array([name in groups for name in settings.nodes])
            self._partitions[text] = is_member[self._group]
        return self._partitions[text]

    def suitable(self, wishes: Wishes) -> np.ndarray:
        """Say which units a job may use, if it had no required nodes."""
        is_suitable = self.in_partition(wishes.partition).copy()
        if wishes.gpu_type and any(group.typed_gpus() for group in self._groups):
            is_suitable &= self._of_groups([_has_gpus(group, wishes) for group in self._groups])
        if wishes.constraints and any(group.features for group in self._groups):
            features = {group.features for group in self._groups}
            is_met = {each: constraints.is_met(wishes.constraints, each) for each in features}
            is_suitable &= self._of_groups([is_met[group.features] for group in self._groups])
        if wishes.excluded_nodes:
            is_suitable &= self._named(wishes.excluded_nodes) < self.node_count
        periods = periods_named(self._settings, wishes.reservation)
        if periods:
            is_suitable &= np.any([self._reserved_by(period) > 0 for period in periods], axis=0)
        return is_suitable

    def _of_groups(self, is_chosen: list[bool]) -> np.ndarray:
        return np.array(is_chosen)[self._group]

    def numbers_of(self, hosts: str) -> list[int]:
        """Return the unit of each node in a host list, or `NONE` for a node that is not here.

        The list is empty if the nodes have no names, or if it cannot be read.
        """
        if self._unit_of_name:
            with contextlib.suppress(InputError):
                return [self._unit_of_name.get(name, NONE) for name in host_names(hosts)]
        return []

    def _named(self, hosts: str) -> np.ndarray:
        """Return how many of each unit's nodes a host list names."""
        numbers = [unit for unit in self.numbers_of(hosts) if unit != NONE]
        return np.bincount(numbers, minlength=len(self.is_node))

    def _reserved_by(self, reservation: Reservation) -> np.ndarray:
        """Return how many of each unit's nodes a reservation has."""
        return self.node_count if reservation.nodes == ANY else self._named(reservation.nodes)

    def machine(self, begin: float, horizon: float) -> Machine:
        """Return the machine, with the reservations between two Unix times."""
        settings = self._settings
        capacity = np.minimum(self.node_size * self.node_count[:, None], _PLENTY)
        capacity[:, PROCESSORS] = np.round(capacity[:, PROCESSORS] * settings.usable).clip(1)
        change_times, changes = _outage_changes(settings, capacity[:, PROCESSORS])

        periods = [np.zeros((0, 2))]
        reserved = [np.zeros((0, len(capacity)), bool)]
        for name, reservation in settings.reservations.items():
            own_periods = _repeats(name, reservation, begin, horizon)
            # A pool is reserved as a whole or not at all, by the majority of its nodes.
            is_reserved = 2 * self._reserved_by(reservation) > self.node_count
            periods.append(own_periods)
            reserved.append(np.tile(is_reserved, (len(own_periods), 1)))
        return Machine(
            capacity=capacity,
            is_node=self.is_node,
            threads=np.where(self.is_node, self.values("threads"), 1),
            weight=self.values("weight"),
            change_times=change_times,
            changes=changes,
            periods=np.vstack(periods),
            reserved=np.vstack(reserved),
        )


def _counted_gpu_types(groups: list[NodeGroup]) -> list[str]:
    found: set[str] = set()
    for group in groups:
        counts = named_counts(group.gpus_by_type)
        if len(counts) > 1:
            found.update(counts)
    return sorted(found)


def _has_gpus(group: NodeGroup, wishes: Wishes) -> bool:
    return all(group.has_gpu_type(gpu_type) for gpu_type in wishes.gpu_type.split(","))


def _repeats(name: str, reservation: Reservation, begin: float, horizon: float) -> np.ndarray:
    """Return a row with the two ends of each period of a reservation, unless it is over."""
    shifts = np.zeros(1)
    if math.isfinite(reservation.repeat):
        first = max((begin - reservation.end) // reservation.repeat, 0)
        last = max((horizon - reservation.begin) // reservation.repeat, first)
        if last - first > _MOST_REPEATS:
            raise InputError(f"reservations.{name} would repeat over {_MOST_REPEATS:,} times")
        shifts = np.arange(first, last + 1) * reservation.repeat
    periods = np.column_stack([reservation.begin + shifts, reservation.end + shifts])
    return periods[periods[:, 1] > np.maximum(periods[:, 0], begin)]


def _outage_changes(
    settings: ClusterSettings, processors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times at which outages change the units' `processors`, and the changes."""
    steps = []
    for outage in settings.outages.values():
        if outage.begin < outage.end:
            steps.append((outage.begin, -outage.share))
            steps.append((outage.end, outage.share))
    steps.sort()

    times = np.zeros(len(steps))
    changes = np.zeros((len(steps), len(processors)))
    running_total = processors.cumsum()
    for number, (time, share) in enumerate(steps):
        times[number] = time
        # Rounding the running total takes whole processors, and the right number over all units.
        changes[number] = np.diff(np.round(share * running_total), prepend=0)
    return times, changes
