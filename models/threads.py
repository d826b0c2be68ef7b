"""Keep a fit on one thread."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit NumPy, scikit-learn and torch to one thread inside the block.

    A sum that is split over threads rounds differently, so results would otherwise depend on the
    number of workers.
    """
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):  # threadpoolctl cannot limit torch's own threads
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield
