"""The messages of each collective operation. Combining values takes no time."""

import math
from collections.abc import Callable

import numpy as np

from somebus_sim.rules.open_load import EVERY_NODE
from somebus_sim.rules.scripts import Batch, scripted
from somebus_sim.support.errors import InputError
from somebus_sim.topologies.buses import Bus

MAX_MESSAGES, _MAX_FLITS = 5_000_000, 2**31 - 1


class Rounds:
    """Builds a script, in which a node sends once the earlier rounds' messages to it are there."""

    def __init__(self, nodes: int) -> None:
        self.nodes = np.arange(nodes)
        self._batches: list[Batch] = []
        self._heard: list[np.ndarray] = []  # for each node, a row of messages' numbers, or -1
        self._count = 0

    def send(
        self, sources: np.ndarray, targets: np.ndarray, size: int, waits: int | None = None
    ) -> None:
        """Add a round that waits for so many rounds before it; by default for all."""
        numbers = self._count + np.arange(len(sources))
        self._count += len(sources)
        if self._count > MAX_MESSAGES or size > _MAX_FLITS:
            raise InputError(
                f"it needs more than the limit of {MAX_MESSAGES:,} messages, or of {_MAX_FLITS:,} "
                "flits in one"
            )
        rounds = self._heard if waits is None else self._heard[len(self._heard) - waits :]
        before = np.hstack([np.empty((len(sources), 0), int), *(each[sources] for each in rounds)])
        after = numbers[np.nonzero(before >= 0)[0]]
        messages = scripted(len(sources), source=sources, target=targets, size=size)
        self._batches.append(Batch(messages, before[before >= 0], after))
        self._heard.append(np.full((len(self.nodes), 1), -1))
        self._heard[-1][targets, 0] = numbers

    def shift(self, distance: int, size: int, waits: int | None = None) -> None:
        """Let every node send to the one whose number is greater by `distance`."""
        self.send(self.nodes, (self.nodes + distance) % len(self.nodes), size, waits)

    def share(self, buses: np.ndarray, size: int) -> None:
        """Let every node send once on its bus, where all the others hear it."""
        numbers = self._count + np.arange(buses.size).reshape(buses.shape)
        self.send(buses.ravel(), np.roll(buses, 1, axis=1).ravel(), size)
        if len(buses) > 1:  # a lone bus has no second round, and its table would be large
            self._heard[-1] = np.empty((buses.size, buses.shape[1]), int)
            self._heard[-1][buses] = numbers[:, None]

    def script(self) -> Batch:
        """Return all the rounds as one batch."""
        return Batch(*map(np.concatenate, zip(*self._batches, strict=True)))


def tree(rounds: Rounds, size: int, _: object) -> None:
    """Node 0 broadcasts in the network's own way."""
    rounds.send(np.array([0]), np.array([EVERY_NODE]), size)


def dissemination(rounds: Rounds, size: int, _: object) -> None:
    """Every node signals to the one 1, 2, 4, … places further on."""
    for step in range((len(rounds.nodes) - 1).bit_length()):
        rounds.shift(2**step, size)


def reduce_by_ring(rounds: Rounds, size: int, _: object) -> None:
    """Each node's share of the vector goes round once to be summed, and once to be spread."""
    for step in range(2 * (len(rounds.nodes) - 1)):
        rounds.shift(1, math.ceil(size / len(rounds.nodes)), waits=min(step, 1))


def reduce_by_doubling(rounds: Rounds, size: int, _: object) -> None:
    """Pairs exchange whole vectors. Nodes beyond a power of two send first and hear last."""
    steps = len(rounds.nodes).bit_length() - 1
    paired, spare = np.split(rounds.nodes, [2**steps])
    rounds.send(spare, spare - len(paired), size)
    for step in range(steps):
        rounds.send(paired, paired ^ 2**step, size)
    rounds.send(spare - len(paired), spare, size)


def reduce_on_buses(rounds: Rounds, size: int, network: Bus) -> None:
    """Every node sends its vector on each of its buses in turn, and sums what it hears."""
    for buses in network.buses():
        rounds.share(buses, size)


def gather_by_ring(rounds: Rounds, size: int, _: object) -> None:
    """Each node's block goes round once."""
    for step in range(len(rounds.nodes) - 1):
        rounds.shift(1, size, waits=min(step, 1))


def gather_by_doubling(rounds: Rounds, size: int, _: object) -> None:
    """Pairs exchange all that they have, or without a power of two of nodes, follow Bruck."""
    nodes = len(rounds.nodes)
    for blocks in (2**step for step in range((nodes - 1).bit_length())):
        if nodes.bit_count() == 1:
            rounds.send(rounds.nodes, rounds.nodes ^ blocks, blocks * size)
        else:
            rounds.shift(-blocks, min(blocks, nodes - blocks) * size)


def gather_on_buses(rounds: Rounds, size: int, network: Bus) -> None:
    """Every node sends all that it has on each of its buses in turn."""
    for buses in network.buses():
        rounds.share(buses, size)
        size *= buses.shape[1]


def direct(rounds: Rounds, size: int, _: object) -> None:
    """Every node queues its blocks at once, for the nodes 1, 2, 3, … places further on."""
    for distance in range(1, len(rounds.nodes)):
        rounds.shift(distance, size, waits=0)


ON_BUSES = "bus"
ALGORITHMS: dict[str, dict[str, Callable[..., None]]] = {
    "broadcast": {"tree": tree},
    "barrier": {"dissemination": dissemination, ON_BUSES: reduce_on_buses},
    "all-reduce": {
        "ring": reduce_by_ring,
        "recursive-doubling": reduce_by_doubling,
        ON_BUSES: reduce_on_buses,
    },
    "all-gather": {
        "ring": gather_by_ring,
        "recursive-doubling": gather_by_doubling,
        ON_BUSES: gather_on_buses,
    },
    "all-to-all": {"direct": direct},
}
