"""A calendar of the times at which running jobs will release their processors.

The calendar is a Fenwick tree (Fenwick, 1994) of processor counts in short slots of time, so a
query costs the same however many jobs are running. Entry i of the tree holds the sum of the last
`i & -i` slots up to slot i. The slots form a ring, which spans enough time to hold both the most
overdue job and the one that is expected to end last.
"""

import numpy as np

from somebus_sim.jobs.logs.log import LONGEST_STAY
from somebus_sim.support.compilation import inlined

_SLOT = 30.0  # seconds
_SLOTS = 2**19  # 182 days, which is over three times `LONGEST_STAY`
_LOOK_BACK = 2.0 * LONGEST_STAY  # the ring starts so long before now; the rest of it is the future


def new_calendar() -> np.ndarray:
    """Return a calendar with no running jobs."""
    return np.zeros(_SLOTS + 1)  # the tree counts from 1


@inlined
def book(calendar: np.ndarray, start: float, length: float, processors: float) -> None:
    """Record that `processors` will be released `length` seconds after `start`.

    A negative number of processors cancels an earlier booking.
    """
    end = start + min(length, LONGEST_STAY)
    entry = int(end // _SLOT) % _SLOTS + 1
    while entry <= _SLOTS:
        calendar[entry] += processors
        entry += entry & -entry


@inlined
def time_until(calendar: np.ndarray, now: float, processors: float) -> float:
    """Return the seconds from `now` until this many processors have been released.

    If the running jobs hold fewer than that, return the seconds until the last of them ends.
    """
    total = calendar[_SLOTS]
    wanted = min(processors, total)
    if wanted <= 0:
        return 0.0

    # The tree sums from slot 0, but the ring's earliest time lies at `origin`.
    origin = int((now - _LOOK_BACK) // _SLOT)
    wanted += _sum_before(calendar, origin % _SLOTS)
    if wanted > total:
        wanted -= total
    slots_after_origin = (_slot_that_reaches(calendar, wanted) - origin) % _SLOTS
    release = (origin + slots_after_origin + 1) * _SLOT
    # At least one slot, because a job that is overdue has not released its processors yet.
    return max(release - now, _SLOT)


@inlined
def _sum_before(calendar: np.ndarray, slot: int) -> float:
    total = 0.0
    while slot:
        total += calendar[slot]
        slot -= slot & -slot
    return total


@inlined
def _slot_that_reaches(calendar: np.ndarray, wanted: float) -> int:
    """Return the first slot at which the running sum reaches `wanted`, by binary search."""
    slot = 0
    step = _SLOTS // 2
    while step:
        if calendar[slot + step] < wanted:
            slot += step
            wanted -= calendar[slot]
        step //= 2
    return slot
