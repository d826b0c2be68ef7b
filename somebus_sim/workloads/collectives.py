"""The messages of each collective operation, as a script. Combining values takes no time.

Thakur, Rabenseifner and Gropp (2005) describe the ring, recursive doubling and Bruck's algorithm.
"""

import math
from collections.abc import Callable

import numpy as np

from somebus_sim.support.errors import InputError
from somebus_sim.topologies.buses import Bus
from somebus_sim.topologies.topology import Topology
from somebus_sim.workloads.scripts import EVERY_NODE, Batch, joined, scripted

MAX_MESSAGES = 5_000_000
_MAX_FLITS = 2**31 - 1  # what the field `size` of a scripted message holds
_NO_MESSAGE = -1


class Rounds:
    """Builds a script round by round. A node sends once the earlier rounds have reached it.

    Attributes:
        network: The network that the collective runs on.
        count: The number of nodes.
        nodes: The nodes' numbers.
    """

    def __init__(self, network: Topology) -> None:
        self.network = network
        self.count = network.nodes
        self.nodes = np.arange(network.nodes)
        self._batches: list[Batch] = []
        self._messages = 0
        # For each round, a row for each node with the numbers of the messages that it receives.
        self._received: list[np.ndarray] = []

    def send(
        self,
        sources: np.ndarray,
        targets: np.ndarray,
        size: int,
        awaited_rounds: int | None = None,
    ) -> None:
        """Add a round that waits for so many of the rounds before it; by default for all."""
        numbers = self._messages + np.arange(len(sources))
        self._messages += len(sources)
        if self._messages > MAX_MESSAGES or size > _MAX_FLITS:
            raise InputError(
                f"it needs more than the limit of {MAX_MESSAGES:,} messages, or of {_MAX_FLITS:,} "
                "flits in one"
            )
        first_awaited = 0 if awaited_rounds is None else len(self._received) - awaited_rounds
        awaited = np.empty((len(sources), 0), int)  # a row for each new message
        for received in self._received[first_awaited:]:
            awaited = np.hstack([awaited, received[sources]])
        rows, columns = np.nonzero(awaited != _NO_MESSAGE)
        messages = scripted(len(sources), source=sources, target=targets, size=size)
        self._batches.append(Batch(messages, before=awaited[rows, columns], after=numbers[rows]))

        received = np.full((self.count, 1), _NO_MESSAGE)
        received[targets, 0] = numbers
        self._received.append(received)

    def shift(self, distance: int, size: int, awaited_rounds: int | None = None) -> None:
        """Let every node send to the one whose number is greater by `distance`."""
        self.send(self.nodes, (self.nodes + distance) % self.count, size, awaited_rounds)

    def share(self, buses: np.ndarray, size: int) -> None:
        """Let every node send once on its bus, where all the others hear it.

        `buses` has a row of nodes for each bus. A transmission is simulated as a message to a
        neighbour on the bus, and then counts as received by the whole bus.
        """
        numbers = self._messages + np.arange(buses.size).reshape(buses.shape)
        neighbours = np.roll(buses, 1, axis=1)
        self.send(buses.ravel(), neighbours.ravel(), size)
        if len(buses) > 1:  # a lone bus has no second round, and its table would be large
            received = np.empty((self.count, buses.shape[1]), int)
            received[buses] = numbers[:, None]
            self._received[-1] = received

    def buses(self) -> list[np.ndarray]:
        """Return, for each dimension of a SOME-Bus, a row of the nodes on each of its buses."""
        assert isinstance(self.network, Bus)
        return self.network.buses()

    def batch(self) -> Batch:
        """Return all the rounds as one batch."""
        return joined(self._batches)


def broadcast(rounds: Rounds, size: int) -> None:
    """Node 0 broadcasts by the network's own tree."""
    rounds.send(np.array([0]), np.array([EVERY_NODE]), size)


def dissemination(rounds: Rounds, size: int) -> None:
    """Every node signals to the one 1, 2, 4, … places further on."""
    for distance in _powers_of_two_below(rounds.count):
        rounds.shift(distance, size)


def reduce_by_ring(rounds: Rounds, size: int) -> None:
    """Each node's share of the vector goes round once to be summed, and once to be spread."""
    _pass_round_ring(rounds, math.ceil(size / rounds.count), steps=2 * (rounds.count - 1))


def reduce_by_doubling(rounds: Rounds, size: int) -> None:
    """Pairs exchange whole vectors. Nodes beyond a power of two send first and receive last."""
    power_of_two = 2 ** (rounds.count.bit_length() - 1)
    paired = rounds.nodes[:power_of_two]
    spare = rounds.nodes[power_of_two:]
    rounds.send(spare, spare - power_of_two, size)
    for bit in _powers_of_two_below(power_of_two):
        rounds.send(paired, paired ^ bit, size)
    rounds.send(spare - power_of_two, spare, size)


def reduce_on_buses(rounds: Rounds, size: int) -> None:
    """Every node sends its vector on each of its buses in turn, and sums what it hears."""
    for buses in rounds.buses():
        rounds.share(buses, size)


def gather_by_ring(rounds: Rounds, size: int) -> None:
    """Each node's block goes round once."""
    _pass_round_ring(rounds, size, steps=rounds.count - 1)


def gather_by_doubling(rounds: Rounds, size: int) -> None:
    """Pairs exchange all that they have. Without a power of two of nodes, this follows Bruck."""
    is_power_of_two = rounds.count.bit_count() == 1
    for blocks in _powers_of_two_below(rounds.count):
        if is_power_of_two:
            rounds.send(rounds.nodes, rounds.nodes ^ blocks, blocks * size)
        else:
            missing_blocks = rounds.count - blocks
            rounds.shift(-blocks, min(blocks, missing_blocks) * size)


def gather_on_buses(rounds: Rounds, size: int) -> None:
    """Every node sends all that it has on each of its buses in turn."""
    for buses in rounds.buses():
        rounds.share(buses, size)
        size *= buses.shape[1]


def direct(rounds: Rounds, size: int) -> None:
    """Every node queues its blocks at once, for the nodes 1, 2, 3, … places further on."""
    for distance in range(1, rounds.count):
        rounds.shift(distance, size, awaited_rounds=0)


def _pass_round_ring(rounds: Rounds, size: int, steps: int) -> None:
    """Let every node send to the next, again and again, each time passing on what it just got."""
    rounds.shift(1, size, awaited_rounds=0)
    for _ in range(steps - 1):
        rounds.shift(1, size, awaited_rounds=1)


def _powers_of_two_below(limit: int) -> list[int]:
    return [2**exponent for exponent in range((limit - 1).bit_length())]


ON_BUSES = "bus"  # the algorithm that only a SOME-Bus has
ALGORITHMS: dict[str, dict[str, Callable[[Rounds, int], None]]] = {
    "broadcast": {"tree": broadcast},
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


def collective_batch(operation: str, algorithm: str, size: int, network: Topology) -> Batch:
    """Return the messages of a collective of `size` flits, which begins at cycle 0."""
    rounds = Rounds(network)
    ALGORITHMS[operation][algorithm](rounds, size)
    return rounds.batch()
