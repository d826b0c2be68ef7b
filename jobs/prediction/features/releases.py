"""A calendar of the times at which running jobs will release their processors.

The calendar is a Fenwick tree of processor counts in 30-second slots, so a query costs the same
however many jobs are running. It is circular, and spans enough time to hold both the most overdue
job and the one that is expected to end last.
"""

import numpy as np

from somebus_sim.jobs.logs.log import LONGEST_STAY
from somebus_sim.support.compilation import inlined

_SLOT = 30.0
_SLOTS = 2**19  # 182 days
_LOOK_BACK = 2.0 * LONGEST_STAY


def new_calendar() -> np.ndarray:
    """Return a calendar with no running jobs."""
    return np.zeros(_SLOTS + 1)


@inlined
def book(calendar: np.ndarray, start: float, length: float, processors: float) -> None:
    """Record that `processors` will be released `length` seconds after `start`.

    A negative number of processors cancels an earlier booking.
    """
    slot = int((start + min(length, LONGEST_STAY)) // _SLOT) % _SLOTS + 1
    while slot <= _SLOTS:
        calendar[slot] += processors
        slot += slot & -slot


@inlined
def time_until(calendar: np.ndarray, now: float, processors: float) -> float:
    """Return the seconds from `now` until this many processors have been released.

    If the running jobs hold fewer than that, return the seconds until the last of them ends.
    """
    total = calendar[_SLOTS]
    if min(processors, total) <= 0:
        return 0.0
    origin = int((now - _LOOK_BACK) // _SLOT)
    wanted, slot = min(processors, total), origin % _SLOTS
    while slot:
        wanted += calendar[slot]
        slot -= slot & -slot
    if wanted > total:
        wanted -= total
    step = _SLOTS // 2
    while step:
        if calendar[slot + step] < wanted:
            slot += step
            wanted -= calendar[slot]
        step //= 2
    # At least one slot, because a job that is overdue has not released its processors yet.
    return max((origin + (slot - origin) % _SLOTS + 1) * _SLOT - now, _SLOT)
