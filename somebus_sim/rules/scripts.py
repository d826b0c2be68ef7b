"""Scripted messages: those of a trace or a collective, which may depend on one another.

A script is a sequence of batches. Its messages are numbered from 0, their times never fall, and
each depends only on messages with lower numbers.
"""

from typing import NamedTuple

import numpy as np

SCRIPTED = np.dtype(
    [
        *((name, "i8") for name in ("id", "time", "sent", "arrived")),
        *((name, "i4") for name in ("size", "delay", "waits_for")),
        *((name, "i2") for name in ("source", "target")),
    ]
)
"""A message is `sent` at its `time`, or `delay` cycles after the last message that it depends on
has `arrived`, whichever is later. `size` is in flits. The engine fills in `sent` and `arrived`."""

MAX_TIME = 10**15
STAYS = -2  # the target of a message between two ranks on one node, which arrives at once


class Batch(NamedTuple):
    """Consecutive messages of a script.

    Attributes:
        messages: Rows of the type `SCRIPTED`.
        before: For each dependency of these messages, the number of the one that must arrive first.
        after: For each dependency, the number of the message that waits. These never fall.
    """

    messages: np.ndarray
    before: np.ndarray
    after: np.ndarray


def scripted(count: int, **columns: object) -> np.ndarray:
    """Return so many messages with the given fields, and zero in the others."""
    messages = np.zeros(count, SCRIPTED)
    for name, values in columns.items():
        messages[name] = values
    return messages
