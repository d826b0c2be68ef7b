"""Keep a fit on one thread."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums split over threads round differently, which would tie results to the workers."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # its linear algebra is out of threadpoolctl's reach
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield
