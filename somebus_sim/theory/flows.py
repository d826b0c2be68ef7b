"""How traffic between nodes spreads over the links of any network."""

import numpy as np

from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.support.errors import InputError
from somebus_sim.topologies.routes import ARRIVED, Routes

_MOST_CELLS, _TARGETS_AT_ONCE = 4_000_000, 128


class Flows:
    """The traffic on each link, and where it came from.

    Attributes:
        feeds: For each link, the traffic from the message's own node in column 0, and that from
            each link before it in the others. At a very wide router, some links share a column.
    """

    def __init__(self, routes: Routes) -> None:
        self._routes, ends = routes, routes.leads_to
        order = np.argsort(ends, kind="stable")
        ranks = np.empty(len(ends), int)
        ranks[order] = np.arange(len(ends)) - np.searchsorted(ends[order], ends[order])
        is_passed = (routes.table != ARRIVED).any(axis=0)[ends]
        self._columns = 1 + ranks * is_passed % max(_MOST_CELLS // len(ends), 4)
        self.feeds = np.zeros((len(ends), self._columns.max() + 1))

    @property
    def loads(self) -> np.ndarray:
        """The traffic on each link."""
        return self.feeds.sum(axis=1)

    def add_pairs(
        self, sources: np.ndarray, targets: np.ndarray, amounts: np.ndarray
    ) -> np.ndarray:
        """Add the traffic between pairs of nodes, and return what it puts on each link."""
        order, loads = np.argsort(targets, kind="stable"), np.zeros(len(self.feeds))
        pairs = (sources[order].astype(int), targets[order].astype(int), amounts[order])
        if (target := _spread(self._routes, *pairs, self._columns, self.feeds, loads)) >= 0:
            raise InputError(f"the topology's routes to node {target} go round in a circle")
        return loads

    def add_matrix(self, by_target: np.ndarray) -> np.ndarray:
        """Do the same for a matrix with a row for each destination and a column for each source."""
        loads = np.zeros(len(self.feeds))
        for first in range(0, len(by_target), _TARGETS_AT_ONCE):
            targets, sources = np.nonzero(block := by_target[first : first + _TARGETS_AT_ONCE])
            loads += self.add_pairs(sources, first + targets, block[targets, sources])
        return loads


@inlined
def _option_count(routes: Routes, code: int) -> int:
    return 1 if code >= 0 else 0 if code == ARRIVED else routes.choices[-code]


@inlined
def _option(routes: Routes, code: int, pick: int) -> int:
    return code if code >= 0 else routes.choices[1 + pick - code]


@compiled()
def _spread(
    routes: Routes,
    sources: np.ndarray,
    targets: np.ndarray,
    amounts: np.ndarray,
    columns: np.ndarray,
    feeds: np.ndarray,
    loads: np.ndarray,
) -> int:
    """Pass each target's traffic on from place to place. Return a target with a loop, or -1.

    A place is passed only once all that flows into it is known, so each is visited once.
    """
    nodes, places = routes.table.shape
    held, inflows, queue = np.zeros(places), np.zeros(places, np.int64), np.empty(places, np.int64)
    starts = 0
    for pair, target in enumerate(targets):
        if amounts[pair] > 0:
            if held[sources[pair]] == 0:
                queue[starts], starts = sources[pair], starts + 1
            held[sources[pair]] += amounts[pair]
        if pair + 1 < len(targets) and targets[pair + 1] == target:
            continue
        way, reached, place = routes.table[target], starts, 0
        while place < reached:
            code, place = way[queue[place]], place + 1
            for pick in range(_option_count(routes, code)):
                end = routes.leads_to[_option(routes, code, pick)]
                inflows[end] += 1
                if inflows[end] == 1:
                    queue[reached], reached = end, reached + 1
        ready, place, starts = starts, 0, 0
        while place < ready:
            here, place = queue[place], place + 1
            count = _option_count(routes, way[here])
            for pick in range(count):
                link = _option(routes, way[here], pick)
                share, end = held[here] / count, routes.leads_to[link]
                loads[link] += share
                feeds[link, 0] += share * (here < nodes)
                turns = _option_count(routes, way[end])
                for turn in range(turns):
                    feeds[_option(routes, way[end], turn), columns[link]] += share / turns
                held[end] += share
                inflows[end] -= 1
                if not inflows[end]:
                    queue[ready], ready = end, ready + 1
            held[here] = 0
        if ready < reached:
            return target
    return -1
