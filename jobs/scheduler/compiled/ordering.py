"""Keep things in order without allocating memory: items by their times, and rows by their keys."""

from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined


class Agenda(NamedTuple):
    """Numbered items, each with a time. Of equal times, the one that was added first is due first.

    The first `size[0]` entries are in use. The soonest comes last, where it is cheap to take off.
    """

    size: np.ndarray
    times: np.ndarray
    items: np.ndarray


def new_agenda(capacity: int) -> Agenda:
    """Return an empty agenda with room for this many items."""
    return Agenda(np.zeros(1, np.int64), np.empty(capacity), np.empty(capacity, np.int64))


@inlined
def soonest(agenda: Agenda) -> float:
    """Return the earliest time, which is infinite if the agenda is empty."""
    size = agenda.size[0]
    return agenda.times[size - 1] if size else np.inf


@inlined
def pop(agenda: Agenda) -> int:
    """Take off the item with the earliest time, and return it."""
    agenda.size[0] -= 1
    return agenda.items[agenda.size[0]]


@inlined
def add(agenda: Agenda, time: float, item: int) -> None:
    """Add an item."""
    position = agenda.size[0]
    while position and agenda.times[position - 1] <= time:
        agenda.times[position] = agenda.times[position - 1]
        agenda.items[position] = agenda.items[position - 1]
        position -= 1
    agenda.times[position] = time
    agenda.items[position] = item
    agenda.size[0] += 1


@inlined
def remove(agenda: Agenda, item: int) -> None:
    """Take off an item, wherever it is."""
    last = agenda.size[0] - 1
    position = last
    while agenda.items[position] != item:
        position -= 1
    for later in range(position, last):
        agenda.times[later] = agenda.times[later + 1]
        agenda.items[later] = agenda.items[later + 1]
    agenda.size[0] = last


@inlined
def copy_agenda(source: Agenda, target: Agenda) -> None:
    """Replace the entries of `target` with those of `source`."""
    size = source.size[0]
    for position in range(size):
        target.times[position] = source.times[position]
    for position in range(size):
        target.items[position] = source.items[position]
    target.size[0] = size


@inlined
def comes_before(keys: np.ndarray, first: int, second: int) -> bool:
    """Compare two rows of `keys`, as words are compared in a dictionary."""
    for column in range(keys.shape[1]):
        if keys[first, column] != keys[second, column]:
            return keys[first, column] < keys[second, column]
    return False


@inlined
def sort_by_keys(rows: np.ndarray, keys: np.ndarray) -> None:
    """Sort row numbers in place, by Shellsort, which is quick on a list that is nearly sorted."""
    gap = len(rows)
    while gap > 1:
        gap = max(gap * 5 // 13, 1)
        for unsorted in range(gap, len(rows)):
            row = rows[unsorted]
            position = unsorted
            while position >= gap and comes_before(keys, row, rows[position - gap]):
                rows[position] = rows[position - gap]
                position -= gap
            rows[position] = row
