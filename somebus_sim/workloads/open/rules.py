"""The random draws and the counting of open mode, which Numba and SimPy share.

Time is whole cycles. A source makes a message in each cycle with a fixed probability, so the gaps
between its messages are geometric. A node is one source, or several if it makes more than one
message a cycle. Each message has a key, from which that of its source's next message derives.

A broadcast travels as the ordinary messages, called steps, of one of the topology's trees.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from somebus_sim.design.design import Design
from somebus_sim.design.patterns import node_loads
from somebus_sim.engines.kernel.events import NEVER
from somebus_sim.engines.kernel.histograms import whole_bin
from somebus_sim.engines.kernel.random_streams import derived_key, draw, replication_keys
from somebus_sim.engines.kernel.servers import Window
from somebus_sim.support.compilation import inlined
from somebus_sim.topologies.routes import Trees, binomial_trees
from somebus_sim.workloads.destinations import DestinationTable, destination_table, pick_destination
from somebus_sim.workloads.scripts import EVERY_NODE

# The positions of a message's draws.
_GAP = 0
_DESTINATION = 1
_BROADCAST = 2
_TREE = 3
_NEXT_MESSAGE = 4
_STEPS = 5

TOTALS = np.dtype(
    [("messages", "f8"), ("latency", "f8"), ("broadcasts", "f8"), ("broadcast_latency", "f8")]
)


class Rules(NamedTuple):
    """What one replication needs to know of a design, in a form that compiled code can read.

    Attributes:
        source_nodes: The node of each source.
        gap_scales: For each source, 1 / log(the probability of no message in a cycle).
        first_keys: For each source, the key of its first message.
        script_key: The key from which those of a script's messages derive.
        destinations: The traffic pattern.
        trees: The trees that broadcasts take.
        message_size: The flits of a random message.
        hop_delay: The cycles after which a node that relays a broadcast may start to send it on.
        broadcast_share: The fraction of the random messages that are broadcasts.
        window: The part of the run that is measured.
    """

    source_nodes: np.ndarray
    gap_scales: np.ndarray
    first_keys: np.ndarray
    script_key: Any
    destinations: DestinationTable
    trees: Trees
    message_size: int
    hop_delay: int
    broadcast_share: float
    window: Window


class Counts(NamedTuple):
    """The random messages whose last flit arrived within the window.

    Attributes:
        halves: A record of `TOTALS` for each half of the window. Broadcasts count as messages too.
        histogram: The latencies, on the scale of whole cycles.
    """

    halves: np.ndarray
    histogram: np.ndarray


def rules_of(
    design: Design, window: Window, seed: int, replication: int, script_has_broadcasts: bool
) -> Rules:
    """Return the rules of one replication of a design in open mode."""
    messages_a_cycle = node_loads(design) / design.message_size
    sources_by_node = np.ceil(messages_a_cycle).astype(int)
    source_nodes = np.repeat(np.arange(design.nodes), sources_by_node)
    probabilities = messages_a_cycle[source_nodes] / sources_by_node[source_nodes]
    with np.errstate(divide="ignore"):  # a probability of 1 rightly gives a scale of 0
        gap_scales = 1 / np.log1p(-probabilities)
    keys = replication_keys(seed, replication, len(source_nodes) + 1)
    # The trees of a large machine take much memory, so a tiny stand-in serves if none is needed.
    has_broadcasts = script_has_broadcasts or design.broadcast_share > 0
    trees = design.network.trees if has_broadcasts else binomial_trees(2)
    return Rules(
        source_nodes=source_nodes,
        gap_scales=gap_scales,
        first_keys=keys[1:],
        script_key=keys[0],
        destinations=destination_table(design),
        trees=trees,
        message_size=int(design.message_size),
        hop_delay=design.hop_delay,
        broadcast_share=design.broadcast_share,
        window=window,
    )


@inlined
def gap_before(rules: Rules, source: int, key: int) -> int:
    """Draw the cycles, from 1, between a source's last message and the one with this key."""
    idle_cycles = rules.gap_scales[source] * math.log(1.0 - draw(key, _GAP))
    return 1 + int(min(idle_cycles, NEVER / 2))


@inlined
def next_message_key(key: int) -> int:
    """Return the key of the next message of the same source."""
    return derived_key(key, _NEXT_MESSAGE)


@inlined
def destination(rules: Rules, node: int, key: int) -> int:
    """Draw the target of a message from this node, which may be `EVERY_NODE`."""
    if rules.broadcast_share > 0 and draw(key, _BROADCAST) < rules.broadcast_share:
        return EVERY_NODE
    return pick_destination(rules.destinations, node, draw(key, _DESTINATION))


@inlined
def broadcast_tree(rules: Rules, root: int, key: int) -> int:
    """Draw the tree that a broadcast from the node `root` takes."""
    nodes = len(rules.destinations.first)
    trees_a_root = len(rules.trees.sources) // nodes
    return root * trees_a_root + int(draw(key, _TREE) * trees_a_root)


@inlined
def step_key(key: int, step: int) -> int:
    """Return the key of one step of the broadcast with this key."""
    return derived_key(derived_key(key, _STEPS), step)


@inlined
def relay_time(rules: Rules, started: int, arrived: int) -> int:
    """Return when a broadcast goes on after a step that had these times on its last link."""
    if rules.trees.cuts_through:
        return started + rules.hop_delay
    return arrived


@inlined
def count_arrival(
    rules: Rules, counts: Counts, made: int, arrived: int, is_broadcast: bool
) -> None:
    """Count a random message, if its last flit arrives within the window."""
    window = rules.window
    if not window.opens < arrived <= window.closes:
        return
    middle = (window.opens + window.closes) // 2
    totals = counts.halves[1 if arrived > middle else 0]
    latency = arrived - made
    totals["messages"] += 1
    totals["latency"] += latency
    counts.histogram[whole_bin(latency)] += 1
    if is_broadcast:
        totals["broadcasts"] += 1
        totals["broadcast_latency"] += latency
