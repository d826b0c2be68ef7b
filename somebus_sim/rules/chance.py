"""Every random choice of a run.

A draw is a function of the seed, the message, its trip and the draw's purpose, not of the order
of events. So two designs run with one seed share their random numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.names import TRANSFERS
from somebus_sim.rules.traffic import destination, tabulate_traffic
from somebus_sim.support.compilation import inlined, uint64

# The purposes of a trip's draws.
SERVICE, DESTINATION, DIRECTION, FIRST_TRANSFER, SECOND_TRANSFER = range(5)
DRAWS_A_TRIP = 5

EXPONENTIAL = TRANSFERS.index("exponential")
CONSTANT = TRANSFERS.index("constant")

# Durations are whole ticks, so sums of them are exact and simultaneous events tie exactly.
TICKS_A_CYCLE = 2.0**20

_STRIDE = 0x9E3779B97F4A7C15


def message_keys(seed: int, replication: int, messages: int) -> np.ndarray:
    """Where each message's stream of random numbers starts."""
    return np.random.SeedSequence(seed, spawn_key=(replication,)).generate_state(
        messages, np.uint64
    )


@inlined
def draw(key: int, position: int) -> float:
    """The number in [0, 1) at `position` of the SplitMix64 stream that starts at `key`."""
    bits = uint64(uint64(key) + uint64(position + 1) * uint64(_STRIDE))
    bits = uint64((bits ^ (bits >> 30)) * uint64(0xBF58476D1CE4E5B9))
    bits = uint64((bits ^ (bits >> 27)) * uint64(0x94D049BB133111EB))
    return ((bits ^ (bits >> 31)) >> 11) * 2.0**-53


@inlined
def trip_draw(key: int, trip: int, purpose: int) -> float:
    return draw(key, trip * DRAWS_A_TRIP + purpose)


@inlined
def duration(distribution: int, mean: float, quantile: float) -> float:
    """The quantile of a distribution, numbered as in `TRANSFERS`, rounded to a tick."""
    if distribution == EXPONENTIAL:
        cycles = -mean * math.log(1.0 - quantile)
    elif distribution == CONSTANT:
        cycles = mean
    else:
        cycles = 2.0 * mean * quantile
    return int(cycles * TICKS_A_CYCLE + 0.5) / TICKS_A_CYCLE


class Times(NamedTuple):
    service: float
    transfer: float
    distribution: int


@inlined
def service_time(times: Times, key: int, trip: int) -> float:
    return duration(EXPONENTIAL, times.service, trip_draw(key, trip, SERVICE))


@inlined
def transfer_time(times: Times, key: int, trip: int, hop: int) -> float:
    return duration(times.distribution, times.transfer, trip_draw(key, trip, FIRST_TRANSFER + hop))


@inlined
def row_first(key: int, trip: int) -> bool:
    return trip_draw(key, trip, DIRECTION) < 0.5


class Chance:
    """The random choices of one replication of one design."""

    def __init__(self, design: Design, seed: int, replication: int) -> None:
        # Keyed by node and thread, so that designs with more threads keep the earlier streams.
        keys = message_keys(seed, replication, design.nodes * design.threads)
        self.keys = keys.reshape(design.threads, design.nodes).T.ravel()
        self.traffic = tabulate_traffic(design)
        distribution = TRANSFERS.index(str(design.transfer))
        self.times = Times(design.service_time, design.transfer_time, distribution)

    def service_time(self, message: int, trip: int) -> float:
        return service_time(self.times, self.keys.item(message), trip)

    def destination(self, message: int, trip: int, source: int) -> int:
        draw = trip_draw(self.keys.item(message), trip, DESTINATION)
        return destination(self.traffic, source, draw)

    def row_first(self, message: int, trip: int) -> bool:
        return row_first(self.keys.item(message), trip)

    def transfer_time(self, message: int, trip: int, hop: int) -> float:
        return transfer_time(self.times, self.keys.item(message), trip, hop)
