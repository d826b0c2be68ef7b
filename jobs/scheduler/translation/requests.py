"""Work out what each job needs of the machine: how much, on how many nodes, and on which."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.jobs.scheduler.problem import (
    NODE_COUNT,
    NONE,
    PIECE,
    PROCESSORS,
    TOLERANCE,
    UNIT_RESOURCES,
    NodeSets,
)
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.scheduler.translation.lookups import (
    distinct,
    first_partition,
    rows_by_number,
)
from somebus_sim.jobs.scheduler.translation.machine import Units, Wishes, periods_named

_TINY = 1e-9  # guards a division by zero


class NodeSizes:
    """The nodes on some units.

    Attributes:
        sizes, counts: The resources of each size of node, and how many nodes have that size.
        are_known: Whether they are real nodes. Those of one processor stand for a pool.
    """

    def __init__(self, units: Units, is_included: np.ndarray) -> None:
        sizes = units.node_size[is_included]
        # Like nodes are next to each other, so it is enough to compare neighbours.
        is_new = np.diff(sizes, axis=0, prepend=-1).any(axis=1)
        counts = np.bincount(is_new.cumsum() - 1, units.node_count[is_included])
        self.sizes, size_of_run = np.unique(sizes[is_new], axis=0, return_inverse=True)
        self.counts = np.bincount(size_of_run.ravel(), counts)
        self.are_known = len(sizes) > 0 and bool((sizes[:, PROCESSORS] > 1).all())

    def can_hold(self, demand: np.ndarray, nodes: np.ndarray, widest: np.ndarray) -> np.ndarray:
        """Say for each job whether it would fit, if these nodes were idle."""
        wanted = demand[:, PROCESSORS]
        rooms = np.zeros((len(demand), len(self.sizes)))
        for column, size in enumerate(self.sizes):
            fraction = ((size + TOLERANCE) / demand[:, UNIT_RESOURCES].clip(_TINY)).min(axis=1)
            rooms[:, column] = np.minimum(np.floor(fraction.clip(max=1) * wanted), widest)

        roomiest_first = np.argsort(-rooms, axis=1)
        rooms = np.take_along_axis(rooms, roomiest_first, axis=1)
        taken_so_far = np.minimum(self.counts[roomiest_first].cumsum(axis=1), nodes[:, None])
        return (rooms * np.diff(taken_so_far, axis=1, prepend=0)).sum(axis=1) >= wanted


class Requests(NamedTuple):
    """What the jobs need. `Jobs` describes the arrays, and `sizes` has each node set's nodes."""

    demand: np.ndarray
    nodes: np.ndarray
    widest: np.ndarray
    is_exclusive: np.ndarray
    node_set: np.ndarray
    node_sets: NodeSets
    sizes: list[NodeSizes]
    resource_names: list[str]


def requests_of(jobs: pd.DataFrame, settings: ClusterSettings, units: Units) -> Requests:
    """Return what the rows of a job table need.

    A job that has run needs what it got. Another needs what Slurm would give it.
    """
    demand = _stated_demand(jobs, units.counted_gpu_types)
    min_nodes = jobs["min_nodes"].to_numpy()
    nodes = jobs["nodes"].where(jobs["nodes"] >= 1).to_numpy()
    has_got_nodes = jobs["start"].notna().to_numpy() & ~np.isnan(nodes)
    nodes = np.where(has_got_nodes, nodes, np.fmax(nodes, min_nodes))
    node_set, node_sets, has_whole_nodes, nodes = _node_sets(jobs, settings, units, nodes)
    is_exclusive = has_whole_nodes[node_set] | (jobs["exclusive"] == "node").to_numpy()

    threads = units.values("threads")
    most_nodes = np.where(nodes >= 1, nodes, np.inf)
    widest = np.full(len(jobs), np.inf)
    all_sizes = [NodeSizes(units, allowed) for allowed in node_sets.allowed]
    for number, rows in enumerate(rows_by_number(node_set)):
        sizes = all_sizes[number]
        own = demand[rows]
        own[:, NODE_COUNT] = own[:, PROCESSORS]
        if sizes.are_known:
            core = threads[node_sets.allowed[number]].min()
            own[:, PROCESSORS] = _granted(own, nodes[rows], is_exclusive[rows], sizes, core)
            own[:, NODE_COUNT] = _counted_nodes(own, nodes[rows], is_exclusive[rows], sizes)
            most_nodes[rows], widest[rows] = _spread(
                own, most_nodes[rows], min_nodes[rows], has_got_nodes[rows], sizes
            )
        demand[rows] = own
    return Requests(
        demand=demand,
        nodes=most_nodes,
        widest=widest,
        is_exclusive=is_exclusive,
        node_set=node_set,
        node_sets=node_sets,
        sizes=all_sizes,
        resource_names=units.resource_names(),
    )


def _stated_demand(jobs: pd.DataFrame, gpu_types: list[str]) -> np.ndarray:
    """Return `Jobs.demand` as the job table states it, with one node for each job."""
    gpus = jobs["gpus"].fillna(0).to_numpy()
    resources = [held_processors(jobs).clip(1), gpus, jobs["memory"].fillna(0)]
    for gpu_type in gpu_types:
        resources.append(_gpus_of_type(jobs, gpus, gpu_type))
    ones = np.ones(len(jobs))
    return np.column_stack([*resources, ones, ones])


def _gpus_of_type(jobs: pd.DataFrame, gpus: np.ndarray, gpu_type: str) -> np.ndarray:
    """Return how many of each job's `gpus` must be of one type.

    Of a job that names several types, the job table tells only that it has one of each at least.
    """
    numbers, texts = distinct(jobs, ["gpu_type"])
    named_types = [text.lower().split(",") for (text,) in texts]
    names_it = np.array([gpu_type in types for types in named_types], bool)[numbers]
    names_several = np.array([len(types) > 1 for types in named_types], bool)[numbers]
    of_each_type = np.where(names_several, gpus.clip(max=1), gpus)
    return np.where(names_it, of_each_type, 0.0)


def _node_sets(
    jobs: pd.DataFrame, settings: ClusterSettings, units: Units, nodes: np.ndarray
) -> tuple[np.ndarray, NodeSets, np.ndarray, np.ndarray]:
    """Find the units for each job, given its number of `nodes` where that is known.

    Returns:
        Each job's node set, the sets, whether each set gives out whole nodes, and the `nodes`
            raised to the number that each job names.
    """
    numbers, combinations = distinct(jobs, Wishes._fields)
    all_wishes = [Wishes(*texts) for texts in combinations]
    named = [units.numbers_of(wishes.required_nodes) for wishes in all_wishes]
    named_count = np.array([len(each) for each in named])[numbers]
    # Slurm adds nodes to those that a job names if it needs more, and may choose among them if it
    # needs fewer.
    nodes = np.where(np.isnan(nodes) & (named_count > 0), named_count, nodes)
    surplus = np.where(named_count > 0, np.sign(nodes - named_count), 0).astype(int)
    node_set, keys = pd.factorize(3 * numbers + surplus + 1)

    rows = []
    has_whole_nodes = []
    for key in keys:
        number, shifted_surplus = divmod(key, 3)
        wishes = all_wishes[number]
        in_reservation = bool(periods_named(settings, wishes.reservation))
        allowed, required = _allowed_and_required(units, wishes, named[number], shifted_surplus - 1)
        # Slurm keeps a whole partition for a job, unless the job is bound to certain nodes.
        is_bound = in_reservation or (named[number] and shifted_surplus <= 1)
        claimed = allowed if is_bound else units.in_partition(wishes.partition)
        rows.append((allowed, required, claimed, in_reservation))
        has_whole_nodes.append(first_partition(wishes.partition, settings).whole_nodes)
    node_sets = NodeSets(*map(np.array, zip(*rows, strict=True)))
    return node_set, node_sets, np.array(has_whole_nodes), nodes


def _allowed_and_required(
    units: Units, wishes: Wishes, named: list[int], surplus: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a job's units. `surplus` is positive if it needs more nodes than it has `named`."""
    allowed = units.suitable(wishes)
    is_named = np.zeros(len(allowed), bool)
    if not named:
        return allowed, is_named
    is_named[[unit for unit in named if unit != NONE]] = True
    if surplus < 0:
        return allowed & is_named, np.zeros_like(is_named)
    if NONE in named or not allowed[is_named].all():
        return np.zeros_like(allowed), np.zeros_like(is_named)
    if surplus == 0:
        allowed &= is_named
    return allowed, is_named & units.is_node


def _granted(
    demand: np.ndarray, nodes: np.ndarray, is_exclusive: np.ndarray, sizes: NodeSizes, core: float
) -> np.ndarray:
    """Return the processors that jobs get at least, in whole cores or whole nodes."""
    processors = np.ceil(demand[:, PROCESSORS] / core) * core
    node_sizes = np.unique(sizes.sizes[:, PROCESSORS])
    whole = np.maximum(processors, np.fmax(nodes, 1) * node_sizes[0])
    if len(node_sizes) == 1:
        whole = np.ceil(whole / node_sizes[0]) * node_sizes[0]
    return np.where(is_exclusive, whole, processors)


def _counted_nodes(
    demand: np.ndarray, nodes: np.ndarray, is_exclusive: np.ndarray, sizes: NodeSizes
) -> np.ndarray:
    """Return the nodes that count towards a limit.

    Slurm counts a node once, however many of a group's jobs share it. So a job that takes only a
    part of one node counts as that part.
    """
    largest = sizes.sizes.max(axis=0).clip(_TINY)
    share = (demand[:, UNIT_RESOURCES] / largest).max(axis=1)
    is_part_of_a_node = ~is_exclusive & ~(nodes > 1) & (share < 1)
    return np.where(is_part_of_a_node, share, np.fmax(np.ceil(share), nodes))


def _spread(
    demand: np.ndarray,
    nodes: np.ndarray,
    min_nodes: np.ndarray,
    has_got_nodes: np.ndarray,
    sizes: NodeSizes,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the most nodes of each job, and the most processors that it has on one of them."""
    widest = np.full(len(demand), np.inf)
    if np.isinf(nodes).all():
        return nodes, widest
    # A job that asks for several nodes is spread evenly, if the nodes allow that.
    is_spread = np.flatnonzero(min_nodes > 1)
    even = np.ceil(demand[is_spread, PROCESSORS] / min_nodes[is_spread])
    can_be_even = sizes.can_hold(demand[is_spread], nodes[is_spread], even)
    widest[is_spread[can_be_even]] = even[can_be_even]

    # Slurm shows one node for a job that only asks for tasks, however many nodes those need.
    waiting = np.flatnonzero(~has_got_nodes)
    fits = sizes.can_hold(demand[waiting], nodes[waiting], widest[waiting])
    nodes = nodes.copy()
    nodes[waiting[~fits]] = np.inf
    return nodes, widest


def known_pieces(
    node_lists: list[str], processors: np.ndarray, units: Units, capacity: np.ndarray
) -> np.ndarray:
    """Return the `PIECE` records of the running jobs whose nodes are known.

    A log does not say how a job is spread over its nodes. It is taken to be as even as the jobs on
    fewer nodes leave possible.
    """
    free = capacity[:, PROCESSORS].copy()
    units_of_job = [units.numbers_of(hosts) for hosts in node_lists]
    pieces = []
    for job in sorted(range(len(node_lists)), key=lambda job: len(units_of_job[job])):
        own = units_of_job[job]
        if not own:
            continue
        taken = _even_shares(processors[job], [np.inf if u == NONE else free[u] for u in own])
        on_unit: dict[int, float] = {}
        for unit, share in zip(own, taken, strict=True):
            on_unit[unit] = on_unit.get(unit, 0) + share
            if unit != NONE:
                free[unit] -= share
        pieces += [(job, unit, share) for unit, share in on_unit.items()]
    return np.array(sorted(pieces), PIECE)


def _even_shares(processors: float, free: list[float]) -> list[float]:
    """Spread processors over nodes. What the fullest have no room for goes to the others."""
    shares = [0.0] * len(free)
    for done, node in enumerate(sorted(range(len(free)), key=free.__getitem__)):
        nodes_left = len(free) - done
        share = processors if nodes_left == 1 else min(processors // nodes_left, free[node])
        shares[node] = max(share, 1.0)
        processors -= shares[node]
    return shares
