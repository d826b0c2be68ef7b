"""Every random choice of a run.

A draw is a function of the seed, the message, its trip and the draw's purpose, not of the order
of events. So two designs run with one seed share their random numbers.
"""

import math

import numpy as np

from somebus_sim.design import SERVICE_TIME, Design
from somebus_sim.names import TRANSFERS
from somebus_sim.rules.traffic import destination, tabulate_traffic

# The purposes of a trip's draws.
SERVICE, DESTINATION, DIRECTION, FIRST_TRANSFER, SECOND_TRANSFER = range(5)
DRAWS_A_TRIP = 5

EXPONENTIAL = TRANSFERS.index("exponential")
CONSTANT = TRANSFERS.index("constant")

# Durations are whole ticks, so sums of them are exact and simultaneous events tie exactly.
TICKS_A_CYCLE = 2.0**20

_WORD = 2**64 - 1
_STRIDE = 0x9E3779B97F4A7C15


def message_keys(seed: int, replication: int, messages: int) -> np.ndarray:
    """Where each message's stream of random numbers starts."""
    return np.random.SeedSequence(seed, spawn_key=(replication,)).generate_state(
        messages, np.uint64
    )


def draw(key: int, position: int) -> float:
    """The number in [0, 1) at `position` of the SplitMix64 stream that starts at `key`."""
    bits = (key + position * _STRIDE + _STRIDE) & _WORD
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _WORD
    return ((bits ^ (bits >> 31)) >> 11) * 2.0**-53


def duration(distribution: int, mean: float, quantile: float) -> float:
    """The quantile of a distribution, numbered as in `TRANSFERS`, rounded to a tick."""
    if distribution == EXPONENTIAL:
        cycles = -mean * math.log(1.0 - quantile)
    elif distribution == CONSTANT:
        cycles = mean
    else:
        cycles = 2.0 * mean * quantile
    return int(cycles * TICKS_A_CYCLE + 0.5) / TICKS_A_CYCLE


class Chance:
    """The random choices of one replication of one design."""

    def __init__(self, design: Design, seed: int, replication: int) -> None:
        self._keys = message_keys(seed, replication, design.nodes * design.threads).tolist()
        self._traffic = tabulate_traffic(design)
        self._transfer = TRANSFERS.index(design.transfer)
        self._transfer_mean = design.t_over_r * SERVICE_TIME

    def service_time(self, message: int, trip: int) -> float:
        return duration(EXPONENTIAL, SERVICE_TIME, self._draw(message, trip, SERVICE))

    def destination(self, message: int, trip: int, source: int) -> int:
        return destination(self._traffic, source, self._draw(message, trip, DESTINATION))

    def row_first(self, message: int, trip: int) -> bool:
        return self._draw(message, trip, DIRECTION) < 0.5

    def transfer_time(self, message: int, trip: int, hop: int) -> float:
        quantile = self._draw(message, trip, FIRST_TRANSFER + hop)
        return duration(self._transfer, self._transfer_mean, quantile)

    def _draw(self, message: int, trip: int, purpose: int) -> float:
        return draw(self._keys[message], trip * DRAWS_A_TRIP + purpose)
