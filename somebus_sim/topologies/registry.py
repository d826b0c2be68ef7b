"""The topologies by name, and the files that users give in place of a name."""

import functools
from os import PathLike
from pathlib import Path
from typing import Any

from somebus_sim.support.errors import InputError, check_choice
from somebus_sim.support.registries import Registry
from somebus_sim.topologies.buses import Bus, BusGrid
from somebus_sim.topologies.switched import (
    Crossbar,
    FatTree,
    FlattenedButterfly,
    Hypercube,
    Mesh,
    Torus,
)
from somebus_sim.topologies.topology import Topology

TOPOLOGIES: Registry[type[Topology]] = Registry(
    "TOPOLOGIES",
    "a subclass of Topology itself",
    lambda entry: isinstance(entry, type) and issubclass(entry, Topology),
    {
        "2d": BusGrid,
        "1d": Bus,
        "mesh": Mesh,
        "torus": Torus,
        "hypercube": Hypercube,
        "flattened-butterfly": FlattenedButterfly,
        "fat-tree": FatTree,
        "crossbar": Crossbar,
    },
)
"""The topologies, by name. Add a subclass of `Topology` to use it in a `Design`."""


class LinkFile(str):
    """The name of a file of links, which carries the links that were read from it."""

    links: Any

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.links == getattr(other, "links", self.links)

    __hash__ = str.__hash__


def check_topology(value: Any, encoding: str | None = None) -> str:
    """Return a topology's registered name, or read the file of links that `value` names."""
    if isinstance(value, LinkFile):
        return value
    if not isinstance(value, PathLike):
        try:
            return check_choice("topology", value, TOPOLOGIES)
        except InputError as error:
            if not Path(str(value)).is_file():
                raise InputError(f"{error}, or name a file of links") from None
    from somebus_sim.topologies.link_lists import read_links

    name = LinkFile(value)
    name.links = read_links(Path(value), encoding)
    return name


def kind_of(topology: str) -> Any:
    """Return the class or the list of links that a checked topology stands for."""
    return topology.links if isinstance(topology, LinkFile) else TOPOLOGIES[topology]


def listed_nodes(topology: str) -> int | None:
    """Return the number of nodes if the topology is a file of links, which fixes it."""
    return len(topology.links.router_of) if isinstance(topology, LinkFile) else None


def built(topology: str, nodes: int) -> Topology:
    """Return the network of this size. Few large ones are kept, as their routes fill memory."""
    return (_small if nodes <= 256 else _large)(kind_of(topology), nodes)


def _build(kind: Any, nodes: int) -> Topology:
    return kind(nodes)


_small, _large = functools.lru_cache(32)(_build), functools.lru_cache(1)(_build)
