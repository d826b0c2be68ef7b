"""First-come, first-served servers, and what is counted at them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from somebus_sim.support.compilation import inlined


class Window(NamedTuple):
    """The measured part of a run, in clock cycles. It includes its start but not its end."""

    opens: float
    closes: float


@dataclass(slots=True)
class Server:
    """A processor or a channel, with its counts. Times are clock cycles.

    Service is first come, first served, so the time at which the server is next free is all that
    needs to be known of its queue.
    """

    free_at: float = 0.0
    busy: float = 0.0
    waited: float = 0.0
    visits: int = 0


SERVER = np.dtype([("free_at", "f8"), ("busy", "f8"), ("waited", "f8"), ("visits", "i8")])


@inlined
def book(server: Server, now: float, length: float, window: Window) -> float:
    """Join the server's queue for a service of `length`, and return when that service starts.

    A visit counts if its service starts inside the window; busy time is clipped to the window.
    """
    start = max(now, server.free_at)
    server.free_at = start + length
    if start < window.closes:
        server.busy += max(0.0, min(server.free_at, window.closes) - max(start, window.opens))
        if start >= window.opens:
            server.waited += start - now
            server.visits += 1
    return start
