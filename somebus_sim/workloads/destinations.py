"""Draw destinations from a traffic pattern in constant expected time.

The method is inversion with a guide table (Chen and Asau, 1974).
"""

import hashlib
from typing import NamedTuple

import numpy as np

from somebus_sim.design.design import Design, cached
from somebus_sim.design.patterns import destinations, is_shared
from somebus_sim.support.compilation import inlined


class DestinationTable(NamedTuple):
    """The distributions of the destinations of all sources, concatenated into flat arrays.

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
def destination_table(design: Design) -> DestinationTable:
    """Tabulate a design's traffic pattern."""
    first = np.zeros(design.nodes, int)
    size = np.zeros(design.nodes, int)
    node_parts = []
    cumulative_parts = []
    guide_parts = []
    first_by_digest: dict[bytes, int] = {}
    entries = 0
    for source in range(design.nodes):
        targets, weights = destinations(design, source)
        digest = hashlib.sha256(targets.tobytes() + weights.tobytes()).digest()
        if digest not in first_by_digest:
            first_by_digest[digest] = entries
            cumulative = np.cumsum(weights)
            cumulative /= cumulative[-1]
            even_steps = np.arange(len(targets)) / len(targets)
            node_parts.append(targets)
            cumulative_parts.append(cumulative)
            guide_parts.append(entries + np.searchsorted(cumulative, even_steps, "right"))
            entries += len(targets)
        if is_shared(design):  # the first source stands for all
            size[:] = len(targets)
            break
        first[source] = first_by_digest[digest]
        size[source] = len(targets)
    return DestinationTable(
        first=first,
        size=size,
        node=np.concatenate(node_parts),
        cumulative=np.concatenate(cumulative_parts),
        guide=np.concatenate(guide_parts),
    )


@inlined
def pick_destination(table: DestinationTable, source: int, uniform: float) -> int:
    """Return the destination that a uniform draw in [0, 1) selects."""
    row = np.uint64(source)  # an unsigned index spares compiled code the check for a negative one
    entry = table.guide[np.uint64(table.first[row] + int(uniform * table.size[row]))]
    while table.cumulative[np.uint64(entry)] <= uniform:
        entry += 1
    return int(table.node[np.uint64(entry)])
