"""Brown's calendar queue: each message's next event, in order of time and then of number.

Each day holds a sorted list, and days are so short that few hold more than one event. A bit for
each day says whether it has any. An operation therefore costs the same however many messages there
are, and the processor can predict its branches.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from somebus_sim.support.compilation import inlined

_DAYS_AN_EVENT = 2


class Calendar(NamedTuple):
    first: np.ndarray  # by day: the message that heads its list
    marks: np.ndarray
    days_a_cycle: float


def empty_calendar(messages: int, events_a_cycle: float) -> Calendar:
    """Message number `messages` ends every list, and must have an infinite time."""
    days = max(64, 2 ** math.ceil(math.log2(3 * _DAYS_AN_EVENT * messages)))
    first, marks = np.full(days, messages, np.uint32), np.zeros(days // 64, np.uint64)
    return Calendar(first, marks, _DAYS_AN_EVENT * events_a_cycle)


@inlined
def schedule(calendar: Calendar, messages: np.ndarray, number: int, time: float) -> None:
    day = np.uint64(int(time * calendar.days_a_cycle) & (len(calendar.first) - 1))
    before, after = np.uint32(number), calendar.first[day]
    while messages[after].time < time or (messages[after].time == time and after < number):
        before, after = after, messages[after].link
    if before == number:
        calendar.first[day] = number
    else:
        messages[before].link = number
    messages[number].time, messages[number].link = time, after
    calendar.marks[day >> 6] |= _bit(day)


@inlined
def take(calendar: Calendar, messages: np.ndarray, today: int) -> tuple[int, int]:
    """Remove the first event, which is not before `today`, and return its day and message."""
    while True:
        day = np.uint64(today & (len(calendar.first) - 1))
        ahead = calendar.marks[day >> 6] >> (day & np.uint64(63))
        if not ahead:
            today = (today | 63) + 1
            continue
        gap: Any = trailing_zeros(ahead)  # type: ignore[call-arg]
        today, day = today + int(np.int64(gap)), day + gap
        number = calendar.first[day]
        if messages[number].time * calendar.days_a_cycle < today + 1:  # else it is a later year's
            calendar.first[day] = following = messages[number].link
            calendar.marks[day >> 6] ^= _bit(day) * np.uint64(following == len(messages) - 1)
            return today, number
        today += 1


@inlined
def _bit(day: np.uint64) -> np.uint64:
    return np.uint64(1) << (day & np.uint64(63))
