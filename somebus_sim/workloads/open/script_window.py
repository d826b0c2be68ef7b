"""The part of a script that a compiled run holds, so that a long script needs little memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somebus_sim.workloads.scripts import SCRIPTED, Batch

_UNKNOWN = -1  # as the time at which a message `arrived`


class ScriptWindow(NamedTuple):
    """Consecutive messages of a script, from the first that is still on its way.

    A message `waits_for` its time, and for each message that it depends on whose arrival is not yet
    known. Until it is sent, its field `sent` holds the earliest cycle that is known so far.

    Attributes:
        start: The number in the script of the first of the `messages`.
        messages: The messages. A row is an index into these.
        first_dependent: For each row, where its `dependents` begin, and then where the last end.
        dependents: For one row after another, the rows that wait for it.
    """

    start: int = 0
    messages: np.ndarray = np.zeros(0, SCRIPTED)
    first_dependent: np.ndarray = np.zeros(1, np.int64)
    dependents: np.ndarray = np.zeros(0, np.int64)


def finished_rows(window: ScriptWindow, now: int) -> int:
    """Return how many of the window's first messages have all arrived by now."""
    arrived = window.messages["arrived"]
    on_their_way = np.flatnonzero((arrived == _UNKNOWN) | (arrived > now))
    return int(on_their_way[0]) if len(on_their_way) else len(arrived)


def moved_on(window: ScriptWindow, dropped: int, batches: Iterator[Batch]) -> ScriptWindow:
    """Return the window without its first `dropped` messages, and with further batches."""
    start = window.start + dropped
    kept = window.messages[dropped:]
    # Reading more than is kept makes the copying linear in the length of the script.
    new_batches = _read_more_than(len(kept), batches)
    messages = np.concatenate([kept, *(batch.messages for batch in new_batches)])
    new_messages = messages[len(kept) :]
    new_messages["sent"] = new_messages["time"]
    new_messages["arrived"] = _UNKNOWN
    new_messages["waits_for"] = 1  # its time

    # Each dependency is a row that must arrive `before`, and a row that is sent `after`.
    before = np.repeat(np.arange(len(kept)), np.diff(window.first_dependent[dropped:]))
    after = window.dependents[window.first_dependent[dropped] :] - dropped
    for batch in new_batches:
        is_in_window = batch.before >= start
        new_before = batch.before[is_in_window] - start
        new_after = batch.after[is_in_window] - start
        is_open = _apply_dependencies(messages, new_before, new_after)
        before = np.concatenate([before, new_before[is_open]])
        after = np.concatenate([after, new_after[is_open]])

    dependent_counts = np.bincount(before, minlength=len(messages))
    return ScriptWindow(
        start=start,
        messages=messages,
        first_dependent=np.append(0, dependent_counts.cumsum()),
        dependents=after[np.argsort(before, kind="stable")],
    )


def _read_more_than(count: int, batches: Iterator[Batch]) -> list[Batch]:
    """Return the next batches, until they have more than `count` messages or the script ends."""
    taken = []
    messages = 0
    for batch in batches:
        taken.append(batch)
        messages += len(batch.messages)
        if messages > count:
            break
    return taken


def _apply_dependencies(messages: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Make the rows `after` wait for the rows `before`. Say which arrivals are not yet known."""
    is_open = messages["arrived"][before] == _UNKNOWN
    is_known = ~is_open
    earliest = messages["arrived"][before[is_known]] + messages["delay"][after[is_known]]
    np.maximum.at(messages["sent"], after[is_known], earliest)
    messages["waits_for"] += np.bincount(after[is_open], minlength=len(messages))
    return is_open
