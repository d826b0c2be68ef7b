"""The messages of open mode: when they are made, where they go, and what is counted of them.

Time is whole cycles. Every link carries a flit a cycle, and serves whole messages in the order in
which their heads reach it. A head reaches the next link a hop delay after it started on the last.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.rules.chance import derived_key, draw, message_keys
from somebus_sim.rules.traffic import Traffic, destination, tabulate_traffic
from somebus_sim.support.compilation import inlined
from somebus_sim.topologies.routes import Trees, binomial_trees

EVERY_NODE = -1  # the destination of a broadcast
NEVER = 2**62
_GAP, _DESTINATION, _BROADCAST, _TREE, _SUCCESSOR, _STEPS = range(6)  # positions in a stream

LINK = np.dtype([(name, "i8") for name in ("free_at", "flits", "waited", "visits")])
DELIVERIES = np.dtype(
    [(name, "f8") for name in ("messages", "latency", "broadcasts", "broadcast_latency")]
)
_EXACT_BINS, _BINS_AN_OCTAVE, LATENCY_BINS = 4096, 256, 16_384


class Load(NamedTuple):
    """The random messages of one replication, and the rules that all messages follow.

    A source makes a message in each cycle with a fixed chance. A node is one source, or several if
    it makes more than one message a cycle.

    Attributes:
        nodes: The node of each source.
        gap_scales: For each source, 1 / log(the chance of no message in a cycle).
        keys: For each source, the key of its first message, from which all later ones derive.
        script_key: The key from which those of scripted messages derive.
    """

    nodes: np.ndarray
    gap_scales: np.ndarray
    keys: np.ndarray
    script_key: Any
    traffic: Traffic
    trees: Trees
    size: int
    hop_delay: int
    broadcast_share: float


class Counts(NamedTuple):
    """What a run has counted.

    Attributes:
        links: For each link, the totals of all messages that have joined its queue.
        halves: The messages that arrived in each half of the measuring window.
        histogram: The number of their latencies in each bin of `latency_bin`.
        window: The cycles at which that window opens, is half over, and closes.
    """

    links: np.ndarray
    halves: np.ndarray
    histogram: np.ndarray
    window: tuple[int, int, int]

    @classmethod
    def empty(cls, design: Design, opens: int = 0, closes: int = 0) -> "Counts":
        """Return the counts at the start of a run."""
        links = np.zeros(design.network.parts.links, LINK)
        window = (opens, (opens + closes) // 2, closes)
        return cls(links, np.zeros(2, DELIVERIES), np.zeros(LATENCY_BINS, np.int64), window)

    def link_use(self, now: int) -> np.ndarray:
        """Return three rows: each link's busy cycles up to `now`, waiting cycles, and visits."""
        busy = self.links["flits"] - (self.links["free_at"] - now).clip(0)
        return np.array([busy, self.links["waited"], self.links["visits"]], float)


def node_loads(design: Design) -> np.ndarray:
    """Return the flits that each node sends in a cycle. A traffic matrix keeps its volumes."""
    return design.load * (
        design.placed_traffic.volumes if design.traffic else np.ones(design.nodes)
    )


def load_of(design: Design, seed: int, replication: int, broadcasts: bool = False) -> Load:
    """Prepare one replication. `broadcasts` says that a script will send some."""
    rates = node_loads(design) / design.message_size
    nodes = np.repeat(np.arange(design.nodes), sources := np.ceil(rates).astype(int))
    with np.errstate(divide="ignore"):
        scales = 1 / np.log1p(-rates[nodes] / sources[nodes])
    keys = message_keys(seed, replication, len(nodes) + 1)
    # The trees of a large machine take much memory, so they are built only if they are needed.
    trees = design.network.trees if broadcasts or design.broadcast_share else binomial_trees(2)
    return Load(
        *(nodes, scales, keys[1:], keys[0], tabulate_traffic(design), trees),
        *(int(design.message_size), design.hop_delay, design.broadcast_share),
    )


@inlined
def gap_before(load: Load, source: int, key: int) -> int:
    """Draw the cycles, from 1, between a source's last message and the one with this key."""
    return 1 + int(min(load.gap_scales[source] * math.log(1.0 - draw(key, _GAP)), NEVER / 2))


@inlined
def successor_key(key: int) -> int:
    """Return the key of the next message of the same source."""
    return derived_key(key, _SUCCESSOR)


@inlined
def target_of(load: Load, node: int, key: int) -> int:
    """Draw a message's destination, which may be `EVERY_NODE`."""
    if load.broadcast_share > 0 and draw(key, _BROADCAST) < load.broadcast_share:
        return EVERY_NODE
    return destination(load.traffic, node, draw(key, _DESTINATION))


@inlined
def tree_of(load: Load, root: int, key: int) -> int:
    """Draw the tree that a broadcast takes."""
    trees_a_root = len(load.trees.sources) // len(load.traffic.first)
    return root * trees_a_root + int(draw(key, _TREE) * trees_a_root)


@inlined
def step_key(key: int, step: int) -> int:
    """Return the key of one step of a broadcast."""
    return derived_key(derived_key(key, _STEPS), step)


@inlined
def join(link: np.void, now: int, flits: int) -> int:
    """Queue a message for a link, and return the cycle at which it starts on it."""
    start = max(now, link["free_at"])
    link["free_at"] = start + flits
    link["flits"] += flits
    link["waited"] += start - now
    link["visits"] += 1
    return start


@inlined
def count_arrival(counts: Counts, made: int, arrives: int, is_broadcast: bool) -> None:
    """Count a random message, if its last flit arrives within the window."""
    opens, middle, closes = counts.window
    if opens < arrives <= closes:
        half = counts.halves[int(arrives > middle)]
        half["messages"] += 1
        half["latency"] += arrives - made
        counts.histogram[latency_bin(arrives - made)] += 1
        if is_broadcast:
            half["broadcasts"] += 1
            half["broadcast_latency"] += arrives - made


@inlined
def latency_bin(latency: int) -> int:
    """Return a latency's bin. Short latencies have a bin each, and long ones a bin for 0.3%."""
    if latency < _EXACT_BINS:
        return latency
    return min(
        _EXACT_BINS + int(_BINS_AN_OCTAVE * math.log2(latency / _EXACT_BINS)), LATENCY_BINS - 1
    )


def histogram_of(latencies: np.ndarray) -> np.ndarray:
    """Return the number of latencies in each bin."""
    values, counts = np.unique(latencies, return_counts=True)
    bins = np.array([latency_bin(each) for each in values.tolist()], int)
    return np.bincount(bins, counts, LATENCY_BINS)


def percentiles(histogram: np.ndarray) -> dict[str, float]:
    """Return, as `latency_p50` and so on, the least latency that such a share does not exceed."""
    reached, found = np.cumsum(histogram), {}
    for percent in (50, 90, 95, 99):
        place = int(np.searchsorted(100 * reached, percent * reached[-1]))
        octaves = (place - _EXACT_BINS + 0.5) / _BINS_AN_OCTAVE
        found[f"latency_p{percent}"] = float(
            place if octaves < 0 else round(_EXACT_BINS * 2**octaves)
        )
    return found
