"""A calendar queue (Brown, 1988): the priority queue that holds each message's next event.

Time is cut into short intervals, called days, which map onto a ring of buckets, called a year. Each
bucket is a linked list sorted by time and then by message number, and few hold more than one event.
A bitmap marks the buckets that are not empty. An operation therefore costs the same however many
messages there are, and the CPU predicts its branches well.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from somebus_sim.support.compilation import inlined

_DAYS_AN_EVENT = 2


class Calendar(NamedTuple):
    """The buckets of the queue. The events' times and links are stored in the messages.

    Attributes:
        first: For each day, the number of the message at the head of its list.
        marks: One bit for each day, which is set if the day has an event.
        days_a_cycle: The number of days in one clock cycle.
    """

    first: np.ndarray
    marks: np.ndarray
    days_a_cycle: float


def empty_calendar(messages: int, events_a_cycle: float) -> Calendar:
    """Return an empty calendar, sized for this many messages and this rate of events.

    The message numbered `messages` is a sentinel that ends every list. Its time must be infinite.
    """
    days = max(64, 2 ** math.ceil(math.log2(3 * _DAYS_AN_EVENT * messages)))
    first, marks = np.full(days, messages, np.uint32), np.zeros(days // 64, np.uint64)
    return Calendar(first, marks, _DAYS_AN_EVENT * events_a_cycle)


@inlined
def schedule(calendar: Calendar, messages: np.ndarray, number: int, time: float) -> None:
    """Insert the next event of message `number`, which is due at `time` in clock cycles."""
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
    """Remove the earliest event, searching from the day `today`. Return its day and message."""
    while True:
        day = np.uint64(today & (len(calendar.first) - 1))
        ahead = calendar.marks[day >> 6] >> (day & np.uint64(63))
        if not ahead:
            today = (today | 63) + 1
            continue
        gap: Any = trailing_zeros(ahead)  # type: ignore[call-arg]
        today, day = today + int(np.int64(gap)), day + gap
        number = calendar.first[day]
        if messages[number].time * calendar.days_a_cycle < today + 1:  # else a later year's event
            calendar.first[day] = following = messages[number].link
            calendar.marks[day >> 6] ^= _bit(day) * np.uint64(following == len(messages) - 1)
            return today, number
        today += 1


@inlined
def _bit(day: np.uint64) -> np.uint64:
    return np.uint64(1) << (day & np.uint64(63))
