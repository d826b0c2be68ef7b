"""The part of a script that the compiled engine holds, so that a long one needs little memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from somebus_sim.rules.scripts import SCRIPTED, Batch

PENDING = -1  # as the time at which a message `arrived`


class ScriptWindow(NamedTuple):
    """Consecutive messages of a script, from the first that is still on its way.

    A message `waits_for` its time and for each pending message that it depends on. Until it is
    sent, `sent` is the earliest cycle that is known so far.

    Attributes:
        start: The number in the script of the first of the `messages`.
        first: For each message, where its `dependents` begin.
        dependents: The places in the window of the messages that wait for each.
    """

    start: int = 0
    messages: np.ndarray = np.zeros(0, SCRIPTED)
    first: np.ndarray = np.zeros(1, np.int64)
    dependents: np.ndarray = np.zeros(0, np.int64)

    def moved_on(self, batches: Iterator[Batch], now: int) -> tuple["ScriptWindow", np.ndarray]:
        """Return a window with further batches, and the finished messages that it has dropped."""
        arrived = self.messages["arrived"]
        done = int(np.append((arrived == PENDING) | (arrived > now), True).argmax())
        start, kept = self.start + done, len(arrived) - done
        parts = []
        for batch in batches:
            parts.append(batch)
            if sum(len(each.messages) for each in parts) > kept:  # so that copying stays linear
                break
        messages = np.concatenate([self.messages[done:], *(each.messages for each in parts)])
        new = messages[kept:]
        new["sent"], new["arrived"], new["waits_for"] = new["time"], PENDING, 1
        before = np.repeat(np.arange(kept), np.diff(self.first[done:]))
        after = self.dependents[self.first[done] :] - done
        for batch in parts:
            is_held = batch.before >= start
            own = _still_waiting(
                messages, batch.before[is_held] - start, batch.after[is_held] - start
            )
            before, after = np.concatenate([before, own[0]]), np.concatenate([after, own[1]])
        first = np.append(0, np.bincount(before, minlength=len(messages)).cumsum())
        window = ScriptWindow(start, messages, first, after[np.argsort(before, kind="stable")])
        return window, self.messages[:done]


def _still_waiting(
    messages: np.ndarray, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the dependencies on messages whose arrival is known, and return the others."""
    is_pending = messages["arrived"][before] == PENDING
    ready = messages["arrived"][before[~is_pending]] + messages["delay"][after[~is_pending]]
    np.maximum.at(messages["sent"], after[~is_pending], ready)
    messages["waits_for"] += np.bincount(after[is_pending], minlength=len(messages))
    return before[is_pending], after[is_pending]
