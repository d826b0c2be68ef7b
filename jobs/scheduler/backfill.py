"""Backfill rules, which choose the waiting job that starts ahead of its turn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somebus_sim.support.registries import Registry


class Candidates(NamedTuple):
    """The jobs that could start now without delaying the head of the queue, in order of arrival.

    Attributes:
        waited: The seconds for which each has waited.
        estimate: The run time that the scheduler expects of each, in seconds.
        processors: The processors that each needs.
    """

    waited: np.ndarray
    estimate: np.ndarray
    processors: np.ndarray


def never(candidates: Candidates) -> None:
    """Start no job out of turn."""


def earliest(candidates: Candidates) -> int:
    """Start the job that arrived first, as EASY backfilling does."""
    return 0


def shortest(candidates: Candidates) -> int:
    """Start the job with the shortest estimate."""
    return int(candidates.estimate.argmin())


# A rule returns the position of the job to start, or None. It is asked again after each start.
Rule = Callable[[Candidates], int | None]
BACKFILLS: Registry[Rule] = Registry(
    "BACKFILLS",
    "a function that takes the candidates and returns the position of one, or None",
    callable,
    {"none": never, "fcfs": earliest, "shortest": shortest},
)
