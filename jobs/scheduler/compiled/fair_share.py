"""Fair share for the compiled scheduler: decayed usage, and the factors that follow from it."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.jobs.scheduler.problem import NONE, Policy, Shares
from somebus_sim.support.compilation import inlined


class Usage(NamedTuple):
    """An entry for each node of `Shares`.

    Attributes:
        used: Decayed processor-seconds, as of the time `until`.
        processors: The processors that its jobs now hold.
        factor: Its fair-share factor, from 0 to 1.
        users: The nodes that are users. The other arrays are scratch.
    """

    used: np.ndarray
    until: np.ndarray
    processors: np.ndarray
    factor: np.ndarray
    users: np.ndarray
    depth: np.ndarray
    totals: np.ndarray
    keys: np.ndarray


def new_usage(shares: Shares, begin: float) -> Usage:
    """Return the usage at the time `begin`."""
    count = len(shares.parent)
    depth = np.zeros(count, np.int64)
    while (
        deeper := np.where(shares.parent == NONE, 0, depth[shares.parent] + 1)
    ).sum() > depth.sum():
        depth = deeper
    keys, users = np.zeros((count, max(depth.max() + 1, 2))), np.flatnonzero(shares.is_user)
    processors, factor, totals = np.zeros((3, count))
    return Usage(
        shares.usage.copy(), np.full(count, begin), processors, factor, users, depth, totals, keys
    )


@inlined
def charge(usage: Usage, user: int, now: float, half_life: float, more: float) -> None:
    """Bring a user's usage up to `now`, from when they hold `more` processors than before."""
    rate = math.log(2) / half_life
    kept = math.exp(-rate * (now - usage.until[user]))
    usage.used[user] = usage.used[user] * kept + usage.processors[user] * (1 - kept) / rate
    usage.until[user] = now
    usage.processors[user] += more


@inlined
def update_factors(usage: Usage, shares: Shares, policy: Policy, now: float) -> None:
    """Compute each user's factor by Fair Tree's ranking, or by the classic formula."""
    totals, keys, total = usage.totals, usage.keys, 0.0
    totals[:] = 0
    for user in usage.users:
        charge(usage, user, now, policy.half_life, 0.0)
        totals[user] = usage.used[user]
        total += usage.used[user]
    for node in range(len(totals) - 1, -1, -1):
        if shares.parent[node] != NONE:
            totals[shares.parent[node]] += totals[node]
    for node in range(len(totals)):
        parent, share = shares.parent[node], shares.share[node]
        if policy.is_fair_tree:
            # A user's key is the usage over the share, at each level from the top down.
            above = total if parent == NONE else totals[parent]
            for level in range(usage.depth[node]):
                keys[node, level] = keys[parent, level]
            keys[node, usage.depth[node]] = round(totals[node] / (above or 1.0) / share, 9)
        else:  # the keys hold the effective usage, and the share of the whole machine
            keys[node, 0], keys[node, 1] = totals[node] / (total or 1.0), share
            if parent != NONE:
                keys[node, 0] += (keys[parent, 0] - keys[node, 0]) * share
                keys[node, 1] *= keys[parent, 1]
            usage.factor[node] = round(2 ** (-keys[node, 0] / keys[node, 1]), 9)
    if policy.is_fair_tree:
        users, ahead = usage.users, 0
        sort_by_keys(users, keys)
        for rank in range(len(users)):
            if rank and comes_before(keys, users[rank - 1], users[rank]):
                ahead = rank
            usage.factor[users[rank]] = 1 - ahead / len(users)


@inlined
def comes_before(keys: np.ndarray, first: int, second: int) -> bool:
    """Compare two rows of `keys`, as words are compared in a dictionary."""
    for column in range(keys.shape[1]):
        if keys[first, column] != keys[second, column]:
            return keys[first, column] < keys[second, column]
    return False


@inlined
def sort_by_keys(rows: np.ndarray, keys: np.ndarray) -> None:
    """Sort row numbers in place. Shell's method needs no memory, and is quick on a sorted list."""
    gap = len(rows)
    while gap > 1:
        gap = max(gap * 5 // 13, 1)
        for place in range(gap, len(rows)):
            row = rows[place]
            while place >= gap and comes_before(keys, row, rows[place - gap]):
                rows[place] = rows[place - gap]
                place -= gap
            rows[place] = row
