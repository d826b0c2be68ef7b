"""The tables by which the engines and the theory follow a message through any network."""

from collections import deque
from typing import NamedTuple, Self

import numpy as np

ARRIVED = -1  # in place of the next link
ROOT = -1  # in place of the step that a broadcast's first steps follow


class Routes(NamedTuple):
    """The routes between all nodes.

    A message is always at some place, such as a router. Node n's messages start at place n. The
    place and the destination decide the next link, and that link leads to the next place.

    Attributes:
        table: For each destination and place, the next link or `ARRIVED`. A lower entry, -k, stands
            for the set of links at `choices[k]`, of which each is equally likely.
        leads_to: For each link, the place at its end.
        choices: The sets of links, one after another. Each is its size, followed by its members.
    """

    table: np.ndarray
    leads_to: np.ndarray
    choices: np.ndarray


class Choices:
    """Collects the sets of links for `Routes.choices`."""

    def __init__(self) -> None:
        # No set may begin at index 0 or 1, since the entries 0 and -1 are a link and `ARRIVED`.
        self._numbers = [0, 0]

    def entry(self, links: list[int]) -> int:
        """Return the entry of `Routes.table` that picks one of these links."""
        if len(links) == 1:
            return links[0]
        index = len(self._numbers)
        self._numbers += [len(links), *links]
        return -index

    def array(self) -> np.ndarray:
        """Return all the sets so far."""
        return np.array(self._numbers, np.int32)


class Trees(NamedTuple):
    """The messages, called steps, by which a broadcast reaches every node.

    All of a network's trees have one shape. Each root has the same number of trees, which are
    numbered root by root, and a broadcast takes one of them at random.

    Attributes:
        sources: For each tree and step, the node that sends.
        targets: For each tree and step, the node that receives.
        first_step: The steps from `first_step[k + 1]` up to `first_step[k + 2]` follow step k. With
            `ROOT` as k, these are the steps that begin the broadcast.
        cuts_through: Whether a step may start a hop delay after the one that it follows started.
            Otherwise it waits until that message has arrived whole.
    """

    sources: np.ndarray
    targets: np.ndarray
    first_step: np.ndarray
    cuts_through: bool

    @classmethod
    def of(
        cls, sources: np.ndarray, targets: np.ndarray, follows: list[int], cuts_through: bool
    ) -> Self:
        """Build the trees from the step that each step `follows`. Those must never fall."""
        return cls(
            sources=np.ascontiguousarray(sources, np.int16),
            targets=np.ascontiguousarray(targets, np.int16),
            first_step=np.searchsorted(follows, np.arange(ROOT, len(follows) + 1)),
            cuts_through=cuts_through,
        )


def binomial_trees(nodes: int) -> Trees:
    """Return the trees in which the number of nodes that have the message doubles each round.

    A node serves its largest subtree first. The tree of node 0 is built breadth first, and is then
    moved to each other root.
    """
    senders: list[int] = []
    receivers: list[int] = []
    follows = []
    # Each holder is a node that has the message, the size of its subtree, and the step to it.
    holders = deque([(0, 2 ** (nodes - 1).bit_length(), ROOT)])
    while holders:
        holder, subtree_size, step = holders.popleft()
        while subtree_size > 1:
            subtree_size //= 2
            receiver = holder + subtree_size
            if receiver < nodes:
                holders.append((receiver, subtree_size, len(senders)))
                senders.append(holder)
                receivers.append(receiver)
                follows.append(step)
    sources = _for_every_root(senders, nodes)
    targets = _for_every_root(receivers, nodes)
    return Trees.of(sources, targets, follows, cuts_through=False)


def _for_every_root(offsets: list[int], nodes: int) -> np.ndarray:
    """Return a row for each root, with the nodes that lie at these offsets from it."""
    roots = np.arange(nodes, dtype=np.int16)[:, None]
    offset_row = np.array(offsets, np.int16)
    if nodes.bit_count() == 1:
        # Each step then flips one bit, which keeps a round's steps apart on a mesh or a hypercube.
        return roots ^ offset_row
    return (roots + offset_row) % nodes
