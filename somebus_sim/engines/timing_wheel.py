"""A timing wheel (Varghese and Lauck, 1987): the queue of events at whole clock cycles.

Each of the next `SPAN` cycles has a list of its events, so adding and taking one needs no
comparison. Later events wait in a heap until they come within that span. Events of one cycle are
taken in the order in which they were added.

An event is a number from `SPAN` upwards. The lower numbers are the heads of the lists.
"""

from typing import Any, NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined

SPAN = 512
NO_EVENT = 0
_CLOCK = np.dtype([(name, "i8") for name in ("now", "near", "far", "added")])


class Wheel(NamedTuple):
    """The queue.

    Attributes:
        clock: One record with the present cycle, the events in the lists and in the heap, and how
            many have ever been added to the heap.
        following: For each head or event, the next event in its list.
        last: For each list, its last event, or its head if it is empty.
        heap: Rows of a cycle, an order of adding, and an event.
    """

    clock: np.ndarray
    following: np.ndarray
    last: np.ndarray
    heap: np.ndarray

    @classmethod
    def empty(cls) -> "Wheel":
        """Return a wheel at cycle 0, without room for any event."""
        heads = np.arange(SPAN, dtype=np.uint32)
        return cls(np.zeros(1, _CLOCK), heads.copy(), heads, np.zeros((0, 3), np.int64))

    def grown(self, events: int) -> "Wheel":
        """Return the same queue, with room for the events below this number."""
        heap, used = np.zeros((events, 3), np.int64), self.clock["far"][0]
        heap[:used] = self.heap[:used]
        following = np.pad(self.following, (0, events - len(self.following)))
        return self._replace(following=following, heap=heap)


@inlined
def add(wheel: Wheel, event: int, time: int) -> None:
    """Add an event that is due at the cycle `time`, which must not be past."""
    clock = wheel.clock[0]
    if time - clock.now < SPAN:
        _append(wheel, event, time)
        return
    heap, place = wheel.heap, clock.far
    while place and heap[(place - 1) // 2, 0] > time:
        _move(heap, (place - 1) // 2, place)
        place = (place - 1) // 2
    heap[place, 0], heap[place, 1], heap[place, 2] = time, clock.added, event
    clock.far += 1
    clock.added += 1


@inlined
def take(wheel: Wheel, until: int) -> Any:
    """Move the clock to the next event and remove it. Stop at `until`, and return `NO_EVENT`."""
    clock = wheel.clock[0]
    head = np.uint32(clock.now & (SPAN - 1))
    while wheel.last[head] == head:
        upcoming = clock.now + 1 if clock.near else wheel.heap[0, 0] if clock.far else until
        clock.now = min(upcoming, until)
        while clock.far and wheel.heap[0, 0] - clock.now < SPAN:
            _append(wheel, wheel.heap[0, 2], wheel.heap[0, 0])
            _drop_first(wheel)
        if clock.now == until:
            return np.uint32(NO_EVENT)
        head = np.uint32(clock.now & (SPAN - 1))
    event = wheel.following[head]
    wheel.following[head] = wheel.following[event]
    if wheel.last[head] == event:
        wheel.last[head] = head
    clock.near -= 1
    return event


@inlined
def _append(wheel: Wheel, event: int, time: int) -> None:
    head = np.uint32(time & (SPAN - 1))
    wheel.following[wheel.last[head]] = event
    wheel.last[head] = event
    wheel.clock[0].near += 1


@inlined
def _drop_first(wheel: Wheel) -> None:
    wheel.clock[0].far -= 1
    heap, size, place = wheel.heap, wheel.clock[0].far, 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _is_earlier(heap, child + 1, child):
            child += 1
        if not _is_earlier(heap, child, size):
            break
        _move(heap, child, place)
        place = child
    _move(heap, size, place)


@inlined
def _is_earlier(heap: np.ndarray, one: int, other: int) -> bool:
    return (heap[one, 0], heap[one, 1]) < (heap[other, 0], heap[other, 1])


@inlined
def _move(heap: np.ndarray, source: int, target: int) -> None:
    for column in range(3):
        heap[target, column] = heap[source, column]
