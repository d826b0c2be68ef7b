"""An index of the waiting jobs, which finds the next job to backfill without scanning the queue.

Jobs that need the same number of processors share a segment tree. Its leaves are their run-time
estimates in order of arrival, and each inner node holds the minimum below it. A search therefore
descends one tree for each job size, however long the queue has grown.
"""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

NONE = -1


class Waiting(NamedTuple):
    """The segment trees, one for each job size, stored end to end in one array.

    Attributes:
        sizes: The distinct processor counts, ascending.
        origins: Where each size's tree begins in `shortest`. Its root is at offset 1.
        leaves: The number of leaves of each tree.
        shortest: The trees' nodes: the shortest estimate below each, in seconds.
        job_at: The job at each leaf, indexed like `shortest`.
        tree_of, leaf_of: Each job's tree, and the offset of its leaf in that tree.
    """

    sizes: np.ndarray
    origins: np.ndarray
    leaves: np.ndarray
    shortest: np.ndarray
    job_at: np.ndarray
    tree_of: np.ndarray
    leaf_of: np.ndarray


def new_waiting(processors: np.ndarray) -> Waiting:
    """Return an empty index with a place for every job, given the processors that each needs."""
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
    """Add a job to the index with its estimate in seconds, or remove it if that is infinite."""
    tree, node = waiting.shortest[waiting.origins[waiting.tree_of[job]] :], waiting.leaf_of[job]
    tree[node] = estimate
    while node > 1:
        node //= 2
        tree[node] = min(tree[2 * node], tree[2 * node + 1])


@inlined
def next_to_backfill(
    waiting: Waiting, free: float, spare: float, window: float, shortest_first: bool
) -> int:
    """Return the earliest job that can be backfilled, or the shortest one, or else `NONE`.

    The job must fit in the `free` processors. So as not to delay the reservation, it must also
    either end within `window` seconds or fit in the processors that the reservation leaves `spare`.
    """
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
