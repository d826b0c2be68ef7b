"""Waiting jobs, indexed so that the next to backfill is found without a scan of the queue.

Jobs of one size share a tree of minima over their estimates, with its leaves in order of arrival.
A search therefore costs a step for each size, however long the queue has grown.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

NONE = -1


class Waiting(NamedTuple):
    sizes: np.ndarray  # ascending
    origins: np.ndarray  # where each size's tree starts; its root is at 1
    leaves: np.ndarray  # how many each tree has
    shortest: np.ndarray  # the trees
    job_at: np.ndarray
    tree_of: np.ndarray
    leaf_of: np.ndarray


def new_waiting(processors: np.ndarray) -> Waiting:
    sizes, tree_of, counts = np.unique(processors, return_inverse=True, return_counts=True)
    leaves = 2 ** np.ceil(np.log2(counts)).astype(np.int64)
    origins = np.cumsum(2 * leaves) - 2 * leaves
    rank = np.argsort(np.argsort(tree_of, kind="stable")) - (np.cumsum(counts) - counts)[tree_of]
    leaf_of = leaves[tree_of] + rank
    job_at = np.full(2 * leaves.sum(), NONE)
    job_at[origins[tree_of] + leaf_of] = np.arange(len(processors))
    return Waiting(sizes, origins, leaves, np.full(len(job_at), np.inf), job_at, tree_of, leaf_of)


@inlined
def enter(waiting: Waiting, job: int, estimate: float) -> None:
    """An infinite estimate takes the job out."""
    tree, node = waiting.shortest[waiting.origins[waiting.tree_of[job]] :], waiting.leaf_of[job]
    tree[node] = estimate
    while node > 1:
        node //= 2
        tree[node] = min(tree[2 * node], tree[2 * node + 1])


@inlined
def next_to_backfill(
    waiting: Waiting, free: float, spare: float, window: float, shortest_first: bool
) -> int:
    """The first job that fits in `free`, and either ends within `window` or fits in `spare`."""
    best, best_estimate = NONE, np.inf
    for kind in range(len(waiting.sizes)):
        if waiting.sizes[kind] > free:
            break
        origin = waiting.origins[kind]
        least = waiting.shortest[origin + 1]
        longest = 1e300 if waiting.sizes[kind] <= spare else window
        if least > min(longest, best_estimate):
            continue
        wanted, node = least if shortest_first else longest, 1
        while node < waiting.leaves[kind]:
            node = 2 * node + (waiting.shortest[origin + 2 * node] > wanted)
        job = waiting.job_at[origin + node]
        if best == NONE or job < best or (shortest_first and least < best_estimate):
            best, best_estimate = job, least if shortest_first else np.inf
    return best
