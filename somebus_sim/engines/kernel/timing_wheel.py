"""A timing wheel (Varghese and Lauck, 1987): a queue of events at whole clock cycles.

Each of the next `SLOTS` cycles has a linked list of its events, so adding and taking one needs no
comparison. Later events wait in a binary heap until they come within reach of the wheel. Events of
one cycle are taken in the order in which they were added.

An event is a number from `SLOTS` upwards. The lower numbers are the heads of the slots' lists.
"""

from typing import Any, NamedTuple

import numpy as np

from somebus_sim.engines.kernel.events import NO_EVENT
from somebus_sim.support.compilation import inlined

SLOTS = 512  # a power of two
_CLOCK = np.dtype(
    [
        ("now", "i8"),
        ("on_wheel", "i8"),  # the number of events in the lists
        ("in_heap", "i8"),
        ("ever_in_heap", "i8"),
    ]
)
# `order` says which of two simultaneous events was added first.
_HEAP_ENTRY = np.dtype([("time", "i8"), ("order", "i8"), ("event", "i8")])


class Wheel(NamedTuple):
    """The queue.

    Attributes:
        clock: One record with the present cycle, `now`, and the counts of events.
        following: For each head or event, the next event in its list.
        last: For each slot, its last event, or its head if it has none.
        heap: The events that are too far ahead for the wheel.
    """

    clock: np.ndarray
    following: np.ndarray
    last: np.ndarray
    heap: np.ndarray


def empty_wheel() -> Wheel:
    """Return a wheel at cycle 0, without room for any event."""
    return Wheel(
        clock=np.zeros(1, _CLOCK),
        following=np.arange(SLOTS, dtype=np.uint32),
        last=np.arange(SLOTS, dtype=np.uint32),
        heap=np.zeros(0, _HEAP_ENTRY),
    )


def grown(wheel: Wheel, events: int) -> Wheel:
    """Return the same queue, with room for the events below this number."""
    in_heap = wheel.clock["in_heap"][0]
    heap = np.zeros(events, _HEAP_ENTRY)
    heap[:in_heap] = wheel.heap[:in_heap]
    following = np.pad(wheel.following, (0, events - len(wheel.following)))
    return wheel._replace(following=following, heap=heap)


@inlined
def add(wheel: Wheel, event: int, time: int) -> None:
    """Add an event that is due at the cycle `time`, which must not be past."""
    if time - wheel.clock[0].now < SLOTS:
        _add_to_wheel(wheel, event, time)
    else:
        _add_to_heap(wheel, event, time)


@inlined
def take(wheel: Wheel, until: int) -> Any:
    """Remove the earliest event, move the clock to it, and return it.

    If no event is due before `until`, move the clock there and return `NO_EVENT`. The clock must
    be before `until` at the start.
    """
    clock = wheel.clock[0]
    slot = _slot_of(clock.now)
    while wheel.last[slot] == slot:  # this cycle has no more events
        _advance(wheel, until)
        if clock.now == until:
            return NO_EVENT
        slot = _slot_of(clock.now)
    event = wheel.following[slot]
    wheel.following[slot] = wheel.following[event]
    if wheel.last[slot] == event:
        wheel.last[slot] = slot
    clock.on_wheel -= 1
    return event


@inlined
def _advance(wheel: Wheel, until: int) -> None:
    """Go to the next cycle that may have an event, and put on the wheel what is now in reach."""
    clock = wheel.clock[0]
    if clock.on_wheel:
        clock.now = min(clock.now + 1, until)
    elif clock.in_heap:
        clock.now = min(wheel.heap[0].time, until)
    else:
        clock.now = until
    while clock.in_heap and wheel.heap[0].time - clock.now < SLOTS:
        _add_to_wheel(wheel, wheel.heap[0].event, wheel.heap[0].time)
        _remove_heap_top(wheel)


@inlined
def _slot_of(time: int) -> np.uint32:
    return np.uint32(time & (SLOTS - 1))


@inlined
def _add_to_wheel(wheel: Wheel, event: int, time: int) -> None:
    slot = _slot_of(time)
    wheel.following[wheel.last[slot]] = event
    wheel.last[slot] = event
    wheel.clock[0].on_wheel += 1


@inlined
def _add_to_heap(wheel: Wheel, event: int, time: int) -> None:
    clock = wheel.clock[0]
    heap = wheel.heap
    index = clock.in_heap
    while index > 0:
        parent = (index - 1) // 2
        if heap[parent].time <= time:
            break
        heap[index] = heap[parent]
        index = parent
    heap[index].time = time
    heap[index].order = clock.ever_in_heap
    heap[index].event = event
    clock.in_heap += 1
    clock.ever_in_heap += 1


@inlined
def _remove_heap_top(wheel: Wheel) -> None:
    """Remove the heap's earliest entry, and sift its last entry down from the top."""
    wheel.clock[0].in_heap -= 1
    heap = wheel.heap
    last = wheel.clock[0].in_heap
    index = 0
    while 2 * index + 1 < last:
        child = 2 * index + 1
        if child + 1 < last and _is_earlier(heap[child + 1], heap[child]):
            child += 1
        if not _is_earlier(heap[child], heap[last]):
            break
        heap[index] = heap[child]
        index = child
    heap[index] = heap[last]


@inlined
def _is_earlier(entry: Any, other: Any) -> bool:
    return (entry.time, entry.order) < (other.time, other.order)
