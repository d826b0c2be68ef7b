"""How traffic between nodes spreads over the links of any network.

The routes to one destination form a graph of places without cycles. Traffic is passed along it in
topological order (Kahn, 1962), so each place is visited once for each destination.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.support.errors import InputError
from somebus_sim.topologies.routes import ARRIVED, Routes

_MOST_CELLS = 4_000_000  # of `Flows.feeds`, which then takes 32 MB
_FEWEST_FEEDERS = 4  # the columns for feeding links that `Flows.feeds` may have in any case
_TARGETS_AT_ONCE = 128  # rows of a matrix that are turned into pairs together, to save memory
_NO_LOOP = -1


class Flows:
    """The traffic on each link, and where it came from.

    Attributes:
        feeds: A row for each link. Column 0 has the traffic that starts on that link. Each other
            column has the traffic from one link before it; at a very wide router, from several.
    """

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._columns = _feeder_columns(routes)
        self.feeds = np.zeros((len(routes.leads_to), self._columns.max() + 1))

    @property
    def loads(self) -> np.ndarray:
        """The traffic on each link."""
        return self.feeds.sum(axis=1)

    def add_pairs(
        self, sources: np.ndarray, targets: np.ndarray, amounts: np.ndarray
    ) -> np.ndarray:
        """Add the traffic between pairs of nodes, and return what it puts on each link."""
        order = np.argsort(targets, kind="stable")
        sources = sources[order].astype(int)
        targets = targets[order].astype(int)
        links = _Links(self._columns, self.feeds, loads=np.zeros(len(self.feeds)))
        looping_target = _spread(self._routes, sources, targets, amounts[order], links)
        if looping_target != _NO_LOOP:
            raise InputError(f"the topology's routes to node {looping_target} go round in a circle")
        return links.loads

    def add_matrix(self, by_target: np.ndarray) -> np.ndarray:
        """Do the same for a matrix with a row for each destination and a column for each source."""
        loads = np.zeros(len(self.feeds))
        for first in range(0, len(by_target), _TARGETS_AT_ONCE):
            block = by_target[first : first + _TARGETS_AT_ONCE]
            rows, sources = np.nonzero(block)
            loads += self.add_pairs(sources, first + rows, block[rows, sources])
        return loads


def _feeder_columns(routes: Routes) -> np.ndarray:
    """Return, for each link, the column of `Flows.feeds` that it feeds in the links after it."""
    ends = routes.leads_to
    order = np.argsort(ends, kind="stable")
    sorted_ends = ends[order]
    rank_at_end = np.empty(len(ends), int)  # among the links that lead to the same place
    rank_at_end[order] = np.arange(len(ends)) - np.searchsorted(sorted_ends, sorted_ends)
    has_onward_links = (routes.table != ARRIVED).any(axis=0)
    rank_at_end[~has_onward_links[ends]] = 0  # these feed nothing, and need no columns
    most_feeders = max(_MOST_CELLS // len(ends), _FEWEST_FEEDERS)
    return 1 + rank_at_end % most_feeders


class _Links(NamedTuple):
    """What compiled code needs of `Flows`, and the `loads` that the new traffic adds."""

    columns: np.ndarray
    feeds: np.ndarray
    loads: np.ndarray


class _Places(NamedTuple):
    """The state of the traffic to one destination.

    Attributes:
        held: For each place, the traffic that has reached it and has not yet been passed on.
        open_inflows: For each place, the number of links that have yet to bring it traffic.
        queue: The places to visit, in order. It begins with the sources.
    """

    held: np.ndarray
    open_inflows: np.ndarray
    queue: np.ndarray


@compiled()
def _spread(
    routes: Routes, sources: np.ndarray, targets: np.ndarray, amounts: np.ndarray, links: _Links
) -> int:
    """Add the traffic of pairs, sorted by target. Return a target whose routes loop, if any."""
    count = routes.table.shape[1]
    places = _Places(np.zeros(count), np.zeros(count, np.int64), np.empty(count, np.int64))
    senders = 0
    for pair, target in enumerate(targets):
        source = sources[pair]
        if amounts[pair] > 0:
            if places.held[source] == 0:
                places.queue[senders] = source
                senders += 1
            places.held[source] += amounts[pair]
        is_last_of_target = pair + 1 == len(targets) or targets[pair + 1] != target
        if is_last_of_target:
            reached = _count_inflows(routes, target, places, senders)
            passed = _pass_on(routes, target, places, senders, links)
            if passed < reached:
                return target
            senders = 0
    return _NO_LOOP


@inlined
def _count_inflows(routes: Routes, target: int, places: _Places, senders: int) -> int:
    """Count the links that bring traffic to each place. Return the number of places reached."""
    entries = routes.table[target]
    reached = senders
    visited = 0
    while visited < reached:
        entry = entries[places.queue[visited]]
        visited += 1
        for choice in range(_link_count(routes, entry)):
            end = routes.leads_to[_link(routes, entry, choice)]
            places.open_inflows[end] += 1
            if places.open_inflows[end] == 1:
                places.queue[reached] = end
                reached += 1
    return reached


@inlined
def _pass_on(routes: Routes, target: int, places: _Places, senders: int, links: _Links) -> int:
    """Pass on each place's traffic once all of it has come. Return the number of places passed."""
    nodes = len(routes.table)
    entries = routes.table[target]
    ready = senders
    passed = 0
    while passed < ready:
        place = places.queue[passed]
        passed += 1
        choices = _link_count(routes, entries[place])
        for choice in range(choices):
            link = _link(routes, entries[place], choice)
            end = routes.leads_to[link]
            share = places.held[place] / choices
            links.loads[link] += share
            if place < nodes:
                links.feeds[link, 0] += share
            onward_choices = _link_count(routes, entries[end])
            for onward_choice in range(onward_choices):
                onward_link = _link(routes, entries[end], onward_choice)
                links.feeds[onward_link, links.columns[link]] += share / onward_choices
            places.held[end] += share
            places.open_inflows[end] -= 1
            if places.open_inflows[end] == 0:
                places.queue[ready] = end
                ready += 1
        places.held[place] = 0
    return passed


@inlined
def _link_count(routes: Routes, entry: int) -> int:
    """Return the number of links that an entry of the routing table stands for."""
    if entry >= 0:
        return 1
    if entry == ARRIVED:
        return 0
    return routes.choices[-entry]


@inlined
def _link(routes: Routes, entry: int, choice: int) -> int:
    """Return one of the links that an entry of the routing table stands for."""
    if entry >= 0:
        return entry
    return routes.choices[1 + choice - entry]
