"""The tables by which the engines and the theory follow a message through any network."""

from typing import NamedTuple

import numpy as np

ARRIVED = -1


class Routes(NamedTuple):
    """The routes between all nodes.

    A message is always at some place, such as a router. Node n's messages start at place n. The
    place and the destination decide the next link, and that link leads to the next place.

    Attributes:
        way: For each destination and place, the next link, or `ARRIVED`. A lower number, -k, stands
            for the set of links at `choices[k]`, of which each is equally likely.
        leads_to: For each link, the place at its end.
        choices: The sets of links. Each is its size, followed by its members.
    """

    way: np.ndarray
    leads_to: np.ndarray
    choices: np.ndarray


class Choices:
    """Collects the sets of links for `Routes.choices`."""

    def __init__(self) -> None:
        self._entries = [0, 0]  # so that no set has the code 0, which is a link, or `ARRIVED`

    def code(self, links: list[int]) -> int:
        """Return the entry of `Routes.way` that picks one of these links."""
        if len(links) == 1:
            return links[0]
        self._entries += [len(links), *links]
        return len(links) + 1 - len(self._entries)

    def array(self) -> np.ndarray:
        """Return all the sets so far."""
        return np.array(self._entries, np.int32)


class Trees(NamedTuple):
    """The messages, called steps, by which a broadcast reaches every node.

    All of a network's trees have one shape. Each root has the same number of trees, which are
    numbered root by root, and a broadcast takes one of them at random.

    Attributes:
        sources: For each tree and step, the node that sends.
        targets: For each tree and step, the node that receives.
        first: Steps `first[k + 1]` up to `first[k + 2]` follow step k. The broadcast begins with
            the steps before `first[1]`.
        cuts_through: Whether a step may start a hop delay after the one that it follows started.
            Otherwise it waits until that message has arrived whole.
    """

    sources: np.ndarray
    targets: np.ndarray
    first: np.ndarray
    cuts_through: bool

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, follows: np.ndarray, cuts_through: bool
    ) -> "Trees":
        """Build the trees from the step that each step `follows`, in ascending order from -1."""
        first = np.searchsorted(follows, np.arange(-1, len(follows) + 1))
        ends = (np.ascontiguousarray(each, np.int16) for each in (sources, targets))
        return cls(next(ends), next(ends), first, cuts_through)


def binomial_trees(nodes: int) -> Trees:
    """Return the trees in which the number of nodes that have the message doubles each round.

    A node serves its largest subtree first. With a power of two of nodes, each step flips one bit
    of the address, which keeps the steps of a round apart on a mesh or a hypercube.
    """
    steps, follows = [(0, 0)], []
    for step, (_, holder) in enumerate(steps):  # the list grows as it is read
        reach = holder & -holder or 2 ** (nodes - 1).bit_length()
        while reach := reach // 2:
            if holder + reach < nodes:
                steps.append((holder, holder + reach))
                follows.append(step - 1)
    roots = np.arange(nodes, dtype=np.int16)[:, None]
    sources, targets = (
        roots ^ offsets if nodes.bit_count() == 1 else (roots + offsets) % nodes
        for offsets in np.array(steps[1:], np.int16).T
    )
    return Trees.of(sources, targets, np.array(follows), cuts_through=False)
