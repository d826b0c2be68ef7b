"""The long-run distribution of messages that never return home, but go from node to node.

The nodes are the states of a Markov chain. A closed class is a set of nodes that messages never
leave. Each such class becomes one chain of the queueing network. The other nodes are transient:
their messages drain into the closed classes, and in the steady state they are idle.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from somebus_sim.design.design import Design
from somebus_sim.design.patterns import destinations

TRANSIENT = -1  # in place of a node's closed class


class Circulation(NamedTuple):
    """The steady state of the Markov chain.

    Attributes:
        class_of: For each node, the number of its closed class, or `TRANSIENT`.
        shares: For each node, its share of all the services in its class.
        homes: For each class, the expected number of nodes whose messages end up in it.
    """

    class_of: np.ndarray
    shares: np.ndarray
    homes: np.ndarray


def circulation(design: Design) -> Circulation:
    """Find the closed classes of the design's traffic, and the steady state within each."""
    transitions = _transition_matrix(design)
    class_of = _closed_classes(transitions)
    is_closed = class_of != TRANSIENT
    if np.allclose(transitions.sum(axis=0), 1, rtol=1e-12, atol=0):
        # Every node receives as much as it sends, so all are equally busy and none is transient.
        arrivals = np.ones(design.nodes)
        visits = np.ones(design.nodes)
    else:
        balance = np.eye(design.nodes) - transitions.T.toarray()
        arrivals = _after_draining(balance, is_transient=~is_closed)
        visits = _relative_visits(balance, class_of)
    homes = np.bincount(class_of[is_closed], arrivals[is_closed])
    class_visits = np.bincount(class_of[is_closed], visits[is_closed])
    return Circulation(class_of, visits / class_visits[class_of], homes)


def _transition_matrix(design: Design) -> sparse.csr_array:
    """Return the probability that a message goes from each row's node to each column's."""
    targets = []
    probabilities = []
    row_starts = [0]
    for source in range(design.nodes):
        reached, weights = destinations(design, source)
        targets.append(reached)
        probabilities.append(weights / weights.sum())
        row_starts.append(row_starts[-1] + len(reached))
    entries = (np.concatenate(probabilities), np.concatenate(targets), row_starts)
    return sparse.csr_array(entries, (design.nodes, design.nodes))


def _closed_classes(transitions: sparse.csr_array) -> np.ndarray:
    """Number the strongly connected components that no transition leaves."""
    _, component_of = connected_components(transitions, connection="strong")
    sources, targets = transitions.nonzero()
    is_leaving = component_of[sources] != component_of[targets]
    is_closed = ~np.isin(component_of, component_of[sources[is_leaving]])
    _, class_numbers = np.unique(component_of[is_closed], return_inverse=True)
    class_of = np.full(len(component_of), TRANSIENT)
    class_of[is_closed] = class_numbers
    return class_of


def _after_draining(balance: np.ndarray, is_transient: np.ndarray) -> np.ndarray:
    """Start one message at every node, and count how many enter a closed class at each node."""
    among_transient = balance[np.ix_(is_transient, is_transient)]
    transient_visits = np.linalg.solve(among_transient, np.ones(is_transient.sum()))
    return 1 - balance[:, is_transient] @ transient_visits


def _relative_visits(balance: np.ndarray, class_of: np.ndarray) -> np.ndarray:
    """Solve the balance equations, with the first node of each class fixed at one visit."""
    nodes = len(class_of)
    classes, first_nodes = np.unique(class_of, return_index=True)
    is_fixed = np.isin(np.arange(nodes), first_nodes[classes != TRANSIENT])
    equations = np.where(is_fixed[:, None], np.eye(nodes, dtype=bool), balance)
    return np.linalg.solve(equations, is_fixed.astype(float))
