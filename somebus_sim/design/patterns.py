"""Traffic patterns: where each node sends its messages.

A pattern is a function of a source node and the design. It returns the one destination of that
source, or a weight for every node. It raises `InputError` for a machine that it does not fit.
Dally and Towles (2004) describe the permutations.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from somebus_sim.support.errors import InputError, check_choice, simplified
from somebus_sim.support.registries import Registry

if TYPE_CHECKING:
    from somebus_sim.design.design import Design


def uniform(source: int, design: Design) -> np.ndarray:
    """Send to every node, including the source itself, with equal probability."""
    return np.ones(design.nodes)


def hot_region(source: int, design: Design) -> np.ndarray:
    """Aim `hot_share` of the messages at the lowest-numbered nodes, and spread the rest evenly."""
    exact_count = round(design.nodes * design.hot_size, 9)  # a rounding error must not add a node
    hot_nodes = math.ceil(exact_count)
    weights = np.full(design.nodes, (1 - design.hot_share) / design.nodes)
    weights[:hot_nodes] += design.hot_share / hot_nodes
    return weights


def bit_reverse(source: int, design: Design) -> int:
    """Send to the node whose address has the source's bits in reverse order."""
    partner = int(_address(source, design)[::-1], 2)
    if design.rules.one_way_pairs and not design.protocol.returns_home:
        return min(source, partner)
    return partner


def perfect_shuffle(source: int, design: Design) -> int:
    """Send to the node whose address is the source's rotated left by one bit."""
    address = _address(source, design)
    return int(address[1:] + address[0], 2)


def bit_complement(source: int, design: Design) -> int:
    """Send to the node whose address has every bit of the source's inverted."""
    return source ^ (design.nodes - 1)


def transpose(source: int, design: Design) -> int:
    """Send to the node whose address has the two halves of the source's swapped."""
    address = _address(source, design)
    half = len(address) // 2
    return int(address[half:] + address[:half], 2)


def tornado(source: int, design: Design) -> int:
    """Send just under halfway round the machine in each dimension."""
    return _shifted(source, design, math.ceil(design.network.radix / 2) - 1)


def neighbor(source: int, design: Design) -> int:
    """Send to the next node in each dimension, wrapping round at the edges."""
    return _shifted(source, design, 1)


def matrix(source: int, design: Design) -> np.ndarray:
    """Send by the weights in the source's row of the design's traffic matrix."""
    traffic = design.placed_traffic
    if traffic is None:
        raise InputError("the matrix pattern needs a traffic matrix; give `traffic=FILE`")
    size = len(traffic.weights)
    if size != design.nodes:
        raise InputError(
            f"the traffic matrix {design.traffic.name} is {size} × {size}, but the machine has "
            f"{design.nodes} nodes; change `nodes=`, or give `placement=FILE`"
        )
    if traffic.volumes[source] > 0:
        return traffic.weights[source]
    if not design.is_open:
        raise InputError(
            f"in the traffic matrix {traffic.name}, node {source} has only zeros, so it has "
            'nowhere to send; only `mode="open"` lets a node be silent'
        )
    return np.arange(design.nodes) == source  # any destination would do, as it sends nothing


def _shifted(source: int, design: Design, steps: int) -> int:
    """Return the node whose every coordinate is the source's plus `steps`, wrapping round."""
    radix = design.network.radix
    target = 0
    stride = 1  # how far apart the numbers of neighbours in this dimension are
    while stride < design.nodes:
        coordinate = (source // stride + steps) % radix
        target += coordinate * stride
        stride *= radix
    return target


def _address(source: int, design: Design) -> str:
    """Return the source's address bits, most significant first."""
    return format(source, f"0{design.nodes.bit_length() - 1}b")


PATTERNS: Registry[Callable[[int, Design], int | np.ndarray]] = Registry(
    "PATTERNS",
    "a function of a source node and a design",
    callable,
    {
        "uniform": uniform,
        "hot-region": hot_region,
        "bit-reverse": bit_reverse,
        "perfect-shuffle": perfect_shuffle,
        "bit-complement": bit_complement,
        "transpose": transpose,
        "tornado": tornado,
        "neighbor": neighbor,
        "matrix": matrix,
    },
)
"""The traffic patterns, by name: functions from a source and a design to a node or weights."""


class NodeCountRule(NamedTuple):
    """The numbers of nodes that a pattern can have: in words, and as a test."""

    needs: str
    fits: Callable[[int], bool]


_ANY_COUNT = NodeCountRule("any number of nodes", lambda nodes: True)
_POWER_OF_TWO = NodeCountRule(
    "a number of nodes that is a power of two", lambda nodes: nodes.bit_count() == 1
)
_POWER_OF_FOUR = NodeCountRule(
    "a number of nodes that is a power of four",
    lambda nodes: nodes.bit_count() == 1 and nodes.bit_length() % 2 == 1,
)
_NODE_COUNT_RULES: dict[object, NodeCountRule] = {
    bit_reverse: _POWER_OF_TWO,
    perfect_shuffle: _POWER_OF_TWO,
    bit_complement: _POWER_OF_TWO,
    transpose: _POWER_OF_FOUR,
}
_BUILT_IN_RULES = set(PATTERNS.values()) - {matrix}
# How the published runs of Akay, Aci and Abut (2015) spell the patterns.
_PUBLISHED_NAMES = {
    "un": "uniform",
    "hr": "hot-region",
    "br": "bit-reverse",
    "ps": "perfect-shuffle",
}


def node_count_rule(pattern: str) -> NodeCountRule:
    """Return the rule for the numbers of nodes that a pattern can have."""
    return _NODE_COUNT_RULES.get(PATTERNS[pattern], _ANY_COUNT)


def destinations(design: Design, source: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes that `source` sends to, and a positive weight for each of them."""
    answer = np.asarray(PATTERNS[design.pattern](int(source), design))
    is_numeric = answer.dtype.kind in "biuf"  # Boolean, integer, unsigned or float
    if is_numeric and answer.ndim == 0 and answer.item() in range(design.nodes):
        return np.array([int(answer)]), np.ones(1)
    is_row = is_numeric and answer.shape == (design.nodes,)
    if is_row and answer.min() >= 0 and 0 < answer.sum() < np.inf:
        return np.flatnonzero(answer), answer[answer > 0].astype(float)
    raise InputError(
        f"for source {source}, the pattern {design.pattern} must give a node from 0 to "
        f"{design.nodes - 1}, or {design.nodes} finite weights with none negative and not all zero"
    )


def node_loads(design: Design) -> np.ndarray:
    """Return the flits that each node sends in a cycle in open mode."""
    if design.traffic is None:
        return np.full(design.nodes, design.load)
    return design.load * design.placed_traffic.volumes


def is_regular(design: Design) -> bool:
    """Say whether the pattern is a built-in rule, rather than the user's own weights or code."""
    return PATTERNS[design.pattern] in _BUILT_IN_RULES


def is_shared(design: Design) -> bool:
    """Say whether all sources are known to have the same weights, so that one stands for all."""
    return PATTERNS[design.pattern] in (uniform, hot_region)


def check_pattern(cell: object) -> str:
    """Return the registered name of the pattern in a table's cell, which may be such as `HR`."""
    name = _PUBLISHED_NAMES.get(simplified(cell), cell)
    return check_choice("pattern", name, PATTERNS)
