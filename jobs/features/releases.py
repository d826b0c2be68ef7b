"""When running jobs will give their processors back.

Processors are counted by time of release in a Fenwick tree, so a query costs the same however many
jobs run. Time wraps round the tree, which spans more than any job is overdue plus any is expected.
"""

import numpy as np

from somebus_sim.jobs.logs.log import LONGEST_STAY
from somebus_sim.support.compilation import inlined

_SLOT = 30.0
_SLOTS = 2**19  # 182 days
_LOOK_BACK = 2.0 * LONGEST_STAY


def new_calendar() -> np.ndarray:
    return np.zeros(_SLOTS + 1)


@inlined
def book(calendar: np.ndarray, start: float, length: float, processors: float) -> None:
    """Negative `processors` take a booking back."""
    slot = int((start + min(length, LONGEST_STAY)) // _SLOT) % _SLOTS + 1
    while slot <= _SLOTS:
        calendar[slot] += processors
        slot += slot & -slot


@inlined
def time_until(calendar: np.ndarray, now: float, processors: float) -> float:
    """Seconds until this many more are released; past all that run, until the last is."""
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
    # An overdue job holds its processors for a while yet.
    return max((origin + (slot - origin) % _SLOTS + 1) * _SLOT - now, _SLOT)
