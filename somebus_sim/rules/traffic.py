"""A traffic pattern as lookup tables, from which a destination is drawn in constant time."""

import hashlib
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design, cached
from somebus_sim.designs.patterns import destinations, is_shared
from somebus_sim.support.compilation import inlined


class Traffic(NamedTuple):
    """The distributions of destinations of all sources, concatenated into flat arrays.

    Sources with the same distribution share one set of entries.

    Attributes:
        first: For each source, the index of its first entry.
        size: For each source, the number of its entries.
        node: For each entry, a destination.
        cumulative: For each entry, the probability of this destination or an earlier one.
        guide: For entry k of a source's n, the first entry that a draw of k/n or more can select.
    """

    first: np.ndarray
    size: np.ndarray
    node: np.ndarray
    cumulative: np.ndarray
    guide: np.ndarray


@cached(1)
def tabulate_traffic(design: Design) -> Traffic:
    """Build the lookup tables of a design's traffic pattern."""
    places: dict[bytes, tuple[int, int]] = {}
    spans, nodes, cumulatives, guides = [], [], [], []
    stored = 0
    for source in range(1 if is_shared(design) else design.nodes):
        reached, weights = destinations(design, source)
        key = hashlib.sha256(reached.tobytes() + weights.tobytes()).digest()
        if key not in places:
            cumulative, size = np.cumsum(weights), len(reached)
            cumulative /= cumulative[-1]
            places[key] = (stored, size)
            nodes.append(reached)
            cumulatives.append(cumulative)
            guides.append(stored + np.searchsorted(cumulative, np.arange(size) / size, "right"))
            stored += size
        spans.append(places[key])
    first, sizes = np.resize(spans, (design.nodes, 2)).T.copy()
    return Traffic(first, sizes, *map(np.concatenate, (nodes, cumulatives, guides)))


@inlined
def destination(traffic: Traffic, source: int, draw: float) -> int:
    """Return the destination that a uniform `draw` in [0, 1) selects, by guide-table search."""
    entry = traffic.guide[traffic.first[source] + int(draw * traffic.size[source])]
    while traffic.cumulative[entry] <= draw:
        entry += 1
    return int(traffic.node[entry])
