"""The random numbers of a run.

A draw is a function of the seed, the message, its trip and the draw's purpose. It does not depend
on the order of events, so two designs that are run with one seed have common random numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.names import TRANSFERS
from somebus_sim.rules.traffic import destination, tabulate_traffic
from somebus_sim.support.compilation import inlined, uint64
from somebus_sim.topologies.routes import ARRIVED, Routes

# The purposes of a trip's draws.
SERVICE, DESTINATION, DIRECTION, FIRST_TRANSFER, SECOND_TRANSFER = range(5)
DRAWS_A_TRIP = 5
FIRST_PLACE = 8  # the position in a stream from which the choices of links are drawn

EXPONENTIAL = TRANSFERS.index("exponential")
CONSTANT = TRANSFERS.index("constant")

# Durations are whole ticks, so sums of them are exact and simultaneous events tie exactly.
TICKS_A_CYCLE = 2.0**20

_STRIDE = 0x9E3779B97F4A7C15


def message_keys(seed: int, replication: int, messages: int) -> np.ndarray:
    """Return a 64-bit key for each message, which seeds its own stream of random numbers."""
    sequence = np.random.SeedSequence(seed, spawn_key=(replication,))
    return sequence.generate_state(messages, np.uint64)


@inlined
def derived_key(key: int, position: int) -> int:
    """Return the 64 bits at `position` of the SplitMix64 stream that starts at `key`."""
    bits = uint64(uint64(key) + uint64(position + 1) * uint64(_STRIDE))
    bits = uint64((bits ^ (bits >> 30)) * uint64(0xBF58476D1CE4E5B9))
    bits = uint64((bits ^ (bits >> 27)) * uint64(0x94D049BB133111EB))
    return uint64(bits ^ (bits >> 31))


@inlined
def draw(key: int, position: int) -> float:
    """Return the number in [0, 1) at `position` of the stream that starts at `key`."""
    return (derived_key(key, position) >> 11) * 2.0**-53


@inlined
def next_link(routes: Routes, place: int, target: int, key: int) -> int:
    """Return the link that the message with this key takes from a place, or `ARRIVED`."""
    link = routes.way[uint64(target), uint64(place)]
    if link < ARRIVED:
        pick = int(draw(key, FIRST_PLACE + int(place)) * routes.choices[-link])
        link = routes.choices[1 + pick - link]
    return link


@inlined
def route_key(key: int, trip: int) -> int:
    """Return the key from which one trip of a circulating message draws its links."""
    return derived_key(key, trip * DRAWS_A_TRIP + DIRECTION)


@inlined
def trip_draw(key: int, trip: int, purpose: int) -> float:
    """Return the number in [0, 1) that a message uses for one purpose on one trip."""
    return draw(key, trip * DRAWS_A_TRIP + purpose)


@inlined
def duration(distribution: int, mean: float, quantile: float) -> float:
    """Return a quantile of the distribution `TRANSFERS[distribution]`, in cycles, to a tick."""
    if distribution == EXPONENTIAL:
        cycles = -mean * math.log(1.0 - quantile)
    elif distribution == CONSTANT:
        cycles = mean
    else:
        cycles = 2.0 * mean * quantile
    return int(cycles * TICKS_A_CYCLE + 0.5) / TICKS_A_CYCLE


class Times(NamedTuple):
    """The mean service and transfer times in cycles, and the latter's index in `TRANSFERS`."""

    service: float
    transfer: float
    distribution: int


@inlined
def service_time(times: Times, key: int, trip: int) -> float:
    """Draw the cycles for which a processor serves a message before this trip."""
    return duration(EXPONENTIAL, times.service, trip_draw(key, trip, SERVICE))


@inlined
def transfer_time(times: Times, key: int, trip: int, hop: int) -> float:
    """Draw the cycles for which a message holds a channel on hop 0 or 1 of this trip."""
    return duration(times.distribution, times.transfer, trip_draw(key, trip, FIRST_TRANSFER + hop))


@inlined
def row_first(key: int, trip: int) -> bool:
    """Toss a fair coin for whether this trip takes the row bus before the column bus."""
    return trip_draw(key, trip, DIRECTION) < 0.5


class Chance:
    """The random choices of one replication of one design.

    The keys are dealt out one thread at a time, so adding threads to a design leaves the streams of
    its other messages unchanged.
    """

    def __init__(self, design: Design, seed: int, replication: int) -> None:
        keys = message_keys(seed, replication, design.nodes * design.threads)
        self.keys = keys.reshape(design.threads, design.nodes).T.ravel()
        self.traffic = tabulate_traffic(design)
        distribution = TRANSFERS.index(str(design.transfer))
        self.times = Times(design.service_time, design.transfer_time, distribution)

    def service_time(self, message: int, trip: int) -> float:
        """Draw the cycles for which a processor serves the message before this trip."""
        return service_time(self.times, self.keys.item(message), trip)

    def destination(self, message: int, trip: int, source: int) -> int:
        """Draw the node that this trip goes to from the traffic pattern."""
        draw = trip_draw(self.keys.item(message), trip, DESTINATION)
        return destination(self.traffic, source, draw)

    def row_first(self, message: int, trip: int) -> bool:
        """Draw whether this trip takes the row bus before the column bus."""
        return row_first(self.keys.item(message), trip)

    def transfer_time(self, message: int, trip: int, hop: int) -> float:
        """Draw the cycles for which the message holds a channel on hop 0 or 1 of this trip."""
        return transfer_time(self.times, self.keys.item(message), trip, hop)
