"""A pattern as flat tables, from which a destination is drawn in constant time."""

import hashlib
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design, cached
from somebus_sim.designs.patterns import destinations, is_shared
from somebus_sim.support.compilation import inlined


class Traffic(NamedTuple):
    """Every source's distribution of destinations, end to end. Equal ones are stored once."""

    first: np.ndarray  # by source: where its entries start
    size: np.ndarray  # by source: how many it has
    node: np.ndarray  # by entry: a destination
    cumulative: np.ndarray  # by entry: the chance of this destination or an earlier one
    guide: np.ndarray  # by entry k of n: the first entry that a draw from k/n up can select


@cached(1)
def tabulate_traffic(design: Design) -> Traffic:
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
    """Invert the source's distribution at `draw`, which lies in [0, 1), by indexed search."""
    entry = traffic.guide[traffic.first[source] + int(draw * traffic.size[source])]
    while traffic.cumulative[entry] <= draw:
        entry += 1
    return int(traffic.node[entry])
