"""Scripts: the given messages of a trace or a collective, which may depend on one another.

A script is a sequence of batches. Its messages are numbered from 0, their times never fall, and
each depends only on messages with lower numbers. A message is sent at its `time`, or `delay` cycles
after the last message that it depends on has arrived, whichever is later.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

SCRIPTED = np.dtype(
    [
        ("id", "i8"),  # what the trace calls the message
        ("time", "i8"),
        ("sent", "i8"),  # filled in by the run
        ("arrived", "i8"),  # filled in by the run
        ("size", "i4"),  # in flits
        ("delay", "i4"),
        ("waits_for", "i4"),  # in the run, how many of its conditions for being sent are still open
        ("source", "i2"),
        ("target", "i2"),  # a node, `EVERY_NODE` or `SAME_NODE`
    ]
)
EVERY_NODE = -1  # the target of a broadcast
SAME_NODE = -2  # the target of a message between two ranks on one node, which arrives at once
MAX_TIME = 10**15  # floats hold whole numbers exactly up to 9 times this


class Batch(NamedTuple):
    """Consecutive messages of a script.

    Attributes:
        messages: Records of the type `SCRIPTED`.
        before: For each dependency of these messages, the number of the one that must arrive first.
        after: For each dependency, the number of the message that waits. These never fall.
    """

    messages: np.ndarray
    before: np.ndarray
    after: np.ndarray


class Script(NamedTuple):
    """A script to run.

    Attributes:
        batches: Its messages.
        has_broadcasts: Whether any of them goes to `EVERY_NODE`.
        on_finished: Is called with the messages that have arrived, in order and many at a time.
    """

    batches: Iterable[Batch]
    has_broadcasts: bool
    on_finished: Callable[[np.ndarray], None]


def scripted(count: int, **fields: object) -> np.ndarray:
    """Return so many messages with the given fields, and zero in the others."""
    messages = np.zeros(count, SCRIPTED)
    for name, values in fields.items():
        messages[name] = values
    return messages


def joined(batches: Iterable[Batch]) -> Batch:
    """Return consecutive batches as one."""
    messages, before, after = zip(*batches, strict=True)
    # NumPy joins records field by field, which takes several times as long as joining their bytes.
    message_bytes = np.concatenate([part.view(np.uint8) for part in messages])
    return Batch(message_bytes.view(SCRIPTED), np.concatenate(before), np.concatenate(after))
