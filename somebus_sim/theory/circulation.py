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


class Circulation(NamedTuple):
    """The steady state of the Markov chain.

    Attributes:
        class_of: For each node, the number of its closed class, or -1 if it is transient.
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
    closed = class_of >= 0
    if np.allclose(transitions.sum(axis=0), 1, rtol=1e-12, atol=0):
        # Every node receives as much as it sends, so all are equally busy and none is transient.
        arrivals = visits = np.ones(design.nodes)
    else:
        balance = np.eye(design.nodes) - transitions.T.toarray()
        arrivals, visits = _after_draining(balance, ~closed), _relative_visits(balance, class_of)
    homes = np.bincount(class_of[closed], arrivals[closed])
    class_visits = np.bincount(class_of[closed], visits[closed])
    return Circulation(class_of, visits / class_visits[class_of], homes)


def _transition_matrix(design: Design) -> sparse.csr_array:
    """Return the chance that a message goes from each row's node to each column's."""
    rows = [destinations(design, source) for source in range(design.nodes)]
    chances = np.concatenate([weights / weights.sum() for _, weights in rows])
    targets = np.concatenate([reached for reached, _ in rows])
    row_starts = np.cumsum([0, *(len(reached) for reached, _ in rows)])
    return sparse.csr_array((chances, targets, row_starts), (design.nodes, design.nodes))


def _closed_classes(transitions: sparse.csr_array) -> np.ndarray:
    """Number the strongly connected components that no transition leaves; others get -1."""
    component = connected_components(transitions, connection="strong")[1]
    origins, ends = (component[nodes] for nodes in transitions.nonzero())
    closed = ~np.isin(component, origins[origins != ends])
    class_of = np.full(len(component), -1)
    class_of[closed] = np.unique(component[closed], return_inverse=True)[1]
    return class_of


def _after_draining(balance: np.ndarray, transient: np.ndarray) -> np.ndarray:
    """Start one message at every node, and count how many enter a closed class at each node."""
    visits = np.linalg.solve(balance[np.ix_(transient, transient)], np.ones(transient.sum()))
    return 1 - balance[:, transient] @ visits


def _relative_visits(balance: np.ndarray, class_of: np.ndarray) -> np.ndarray:
    """Solve the balance equations, with the first node of each class fixed at one visit."""
    classes, first_nodes = np.unique(class_of, return_index=True)
    fixed = np.isin(np.arange(len(class_of)), first_nodes[classes >= 0])
    equations = np.where(fixed[:, None], np.eye(len(class_of), dtype=bool), balance)
    return np.linalg.solve(equations, fixed.astype(float))
