"""Interrupt Python code that takes too long."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from somebus_sim.support.errors import InputError


class _Interruption(BaseException):
    """It is no `Exception`, so that the interrupted code does not catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Interrupt the block after so many seconds, and raise `InputError`.

    There is no limit where the alarm signal cannot be had: on Windows, outside the main thread, and
    while the program has set an alarm of its own.
    """
    if not _is_alarm_free():
        yield
        return
    handler = signal.signal(signal.SIGALRM, _interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Interruption:
        raise InputError(f"it gave no answer in {seconds:.3g} seconds") from None
    finally:
        signal.signal(signal.SIGALRM, handler)


def _is_alarm_free() -> bool:
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        return False
    remaining_seconds, _ = signal.getitimer(signal.ITIMER_REAL)
    # A handler that was not set from Python could not be put back.
    return remaining_seconds == 0 and signal.getsignal(signal.SIGALRM) is not None


def _interrupt(number: int, frame: object) -> None:
    raise _Interruption
