"""Run a program so that none of its processes outlives the run, or the search that started it."""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from somebus_sim.support.running.pools import is_abandoned

_POLL_SECONDS = 0.5  # between checks that a run is still wanted
_GRACE_SECONDS = 2  # between asking a run to end and killing it

# The watchdog leads the run's process group, and ends that group once its own input closes. That
# happens even if the search is killed.
_WATCHDOG = f"""import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
os.killpg(0, signal.SIGTERM)
time.sleep({_GRACE_SECONDS})
os.killpg(0, signal.SIGKILL)"""


class Ending(NamedTuple):
    """A program's exit status, or else the reason why it has none."""

    status: int | None = None
    failure: str = ""


def run_program(
    words: list[str], out: IO[bytes], errors: IO[bytes], timeout: float | None
) -> Ending:
    """Run a program and its arguments, with its two output streams going to files."""
    deadline = time.monotonic() + (timeout or math.inf)
    try:
        with _in_its_own_group(words, out, errors) as process:
            while time.monotonic() < deadline:
                seconds = min(deadline - time.monotonic(), _POLL_SECONDS)
                with suppress(subprocess.TimeoutExpired):
                    return Ending(status=process.wait(seconds))
                if is_abandoned():
                    return Ending(failure="the search was stopped")
    except (OSError, ValueError) as error:
        return Ending(failure=f"it could not start: {error}")
    return Ending(failure=f"it passed the timeout of {timeout:g} s")


@contextmanager
def _in_its_own_group(
    words: list[str], out: IO[bytes], errors: IO[bytes]
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program in a new process group, all of which ends with the block."""
    watchdog_words = [sys.executable, "-ISc", _WATCHDOG]
    with subprocess.Popen(watchdog_words, stdin=subprocess.PIPE, process_group=0) as watchdog:
        group = watchdog.pid
        process = None
        try:
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=out, stderr=errors, process_group=group
            )
            yield process
        finally:
            _end(group, process)


def _end(group: int, process: subprocess.Popen[bytes] | None) -> None:
    try:
        if process is not None and process.poll() is None:
            os.killpg(group, signal.SIGTERM)  # first gently, so that srun can cancel its job
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
    finally:
        os.killpg(group, signal.SIGKILL)
    if process is not None:
        process.kill()  # in case it has left the group
        process.wait()
