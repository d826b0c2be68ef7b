"""The default warm-up and run length of a design, estimated by queueing theory."""

import math
from typing import NamedTuple

import numpy as np

from somebus_sim.designs.design import Design, cached
from somebus_sim.theory.analysis import approximate_one
from somebus_sim.theory.network import network_of

MAX_CYCLES = 1_000_000_000  # times stay exact up to 2**33 cycles
_SERVICES, _ROUNDS = 80_000, 30  # the least to measure: services in all, and rounds per message
_LONGEST_WARMUP = 3_000_000  # services


class Spans(NamedTuple):
    """The time scales of a design, in clock cycles.

    Attributes:
        warmup: The default warm-up.
        cycles: The default time to measure.
        settling: The estimated time to reach the steady state. Unlike `warmup`, it is not capped.
        round_time: The mean time from one service of a message to its next.
    """

    warmup: int
    cycles: int
    settling: float
    round_time: float


@cached(4)
def default_spans(design: Design) -> Spans:
    """Estimate how long a design takes to reach its steady state, and how long to measure it.

    Equally loaded servers even out their queues by a random walk, whose duration grows as the
    square of the queue length. A lone bottleneck that holds nearly all the messages has nothing to
    even out. Modes in which messages return home settle sooner.
    """
    network = network_of(design)
    solution = approximate_one(network, design)
    flow, wait, utilization = solution.flow[0], solution.wait[0], solution.utilization[0]
    services = flow[~network.is_channel].sum() / design.service_time
    round_time = design.nodes * design.threads / services
    service = np.where(network.is_channel, design.transfer_time, design.service_time)
    queue = flow * wait / network.servers + utilization
    elsewhere = np.clip(1 - queue / (design.nodes * design.threads), 0, 1)
    walk = service * (queue + 1) ** 2 * elsewhere**2
    settling = 12 * round_time + walk.max() * (0.25 if design.protocol.returns_home else 1)
    if design.rules.services:
        return Spans(
            0, rounded_up(design.rules.services * design.service_time), settling, round_time
        )
    warmup = min(settling, max(_LONGEST_WARMUP / services, 12 * round_time))
    cycles = max(_SERVICES / services, _ROUNDS * round_time)
    return Spans(rounded_up(warmup), rounded_up(cycles), settling, round_time)


def rounded_up(cycles: float) -> int:
    """Round up to two significant digits, but to no more than `MAX_CYCLES`."""
    unit = 10 ** max(0, math.floor(math.log10(cycles)) - 1)
    return min(math.ceil(cycles / unit - 1e-6) * unit, MAX_CYCLES)
