"""Brown's calendar queue: each message's next event, in order of time and then of number.

A day is about as long as the gap between events and holds a short sorted list, so an operation
costs the same however many messages there are.
"""

import numpy as np

from somebus_sim.compilation import part


@part
def schedule(
    messages: np.ndarray, days: np.ndarray, days_a_cycle: float, number: int, time: float
) -> None:
    """The last of `messages` ends every list; its time is infinite."""
    day = np.uint64(int(time * days_a_cycle) & (len(days) - 1))
    before, after = np.uint32(number), days[day]
    while messages[after].time < time or (messages[after].time == time and after < number):
        before, after = after, messages[after].link
    if before == number:
        days[day] = number
    else:
        messages[before].link = number
    messages[number].time, messages[number].link = time, after


@part
def first_day(messages: np.ndarray, days: np.ndarray, days_a_cycle: float, day: int) -> int:
    """The first day from `day` on that has an event; the event heads that day's list."""
    while messages[days[np.uint64(day & (len(days) - 1))]].time * days_a_cycle >= day + 1:
        day += 1
    return day


@part
def take(messages: np.ndarray, days: np.ndarray, day: int) -> int:
    place = np.uint64(day & (len(days) - 1))
    number = days[place]
    days[place] = messages[number].link
    return number
