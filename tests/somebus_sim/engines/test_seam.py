"""A new kind of engine runs every workload, and no workload knows of it.

This one works cycle by cycle and keeps the messages in its own arrays, as a model of flits does. In
each cycle it moves one flit of every message, so no message ever waits.
"""

import math

import numpy as np
import pandas as pd
import pytest

from somebus_sim import Design, collective, replay_trace, simulate
from somebus_sim.engines import selection
from somebus_sim.engines.engine import INLINED_CODE, CompiledEngine, SimpyEngine
from somebus_sim.engines.kernel.events import NO_EVENT, Alarm
from somebus_sim.engines.kernel.servers import book
from somebus_sim.engines.seam import current_time, deliver, needs_upkeep, next_event, wake
from somebus_sim.support.compilation import compiled

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
OUTSIDE = -1  # as the flits that a message has left to move


class SimpyFlits(SimpyEngine):
    def carry(self, message):
        book(self.links[message.source], self.env.now, 0, self.window)
        for _ in range(math.ceil(message.size)):
            yield Alarm(self.env, math.floor(self.env.now) + 1, priority=-1)
        return self.env.now, self.env.now


class CompiledFlits(CompiledEngine):
    def __init__(self, design, workload):
        super().__init__(design, workload)
        self.flits_left = np.zeros(0, int)

    def run_burst(self, state, until):
        new_messages = len(state.messages) - len(self.flits_left)
        self.flits_left = np.pad(self.flits_left, (0, new_messages), constant_values=OUTSIDE)
        run_cycles(state, until, self.flits_left, self.links, self.window)


@compiled(*INLINED_CODE)
def run_cycles(state, until, flits_left, links, window):
    while not needs_upkeep(state):
        now = current_time(state)
        arrived = np.flatnonzero(flits_left == 0)
        if len(arrived):
            flits_left[arrived[0]] = OUTSIDE
            deliver(state, np.uint32(arrived[0]), now, now)
            continue
        if now == until:
            break
        end_of_cycle = int(now) + 1
        number = next_event(state, min(end_of_cycle, until))
        if number == NO_EVENT:
            if current_time(state) == end_of_cycle:
                flits_left -= flits_left > 0
        elif wake(state, number):
            message = state.messages[number]
            book(links[message.source], current_time(state), 0, window)
            flits_left[number] = math.ceil(message.size)


@pytest.fixture(params=selection.ENGINES)
def engine(request, monkeypatch):
    monkeypatch.setitem(selection._CUT_THROUGH, "compiled", CompiledFlits)
    monkeypatch.setitem(selection._CUT_THROUGH, "simpy", SimpyFlits)
    return request.param


def mesh(**options):
    return Design(topology="mesh", nodes=16, **options)


def test_a_closed_mode(engine):
    design = mesh(threads=2, t_over_r=0.05, transfer="constant")
    result = simulate(design, cycles=5000, warmup=500, replications=1, engine=engine)
    # A message of 5 flits leaves, on average, half way through its first cycle.
    assert result.network_latency == pytest.approx(4.5, abs=0.05)


def test_open_load_with_broadcasts(engine):
    design = mesh(mode="open", load=0.05, message_size=3, broadcast_share=0.1)
    result = simulate(design, cycles=2000, warmup=200, replications=1, engine=engine)
    assert result.latency_p50 == 3
    assert result.broadcast_latency == 4 * 3  # the depth of the binomial tree


def test_a_collective(engine):
    idle = mesh(mode="open", load=0)
    table = collective(idle, "all-gather", sizes=2, algorithms="ring", engine=engine)
    assert table["completion_time"].item() == 15 * 2


def test_a_trace(engine):
    request = {"id": "request", "time": 3, "source": 0, "destination": 9, "flits": 2, "delay": 0}
    reply = request | {"id": "reply", "source": 9, "flits": 20, "after": "request", "delay": 7}
    result = replay_trace(pd.DataFrame([request, reply]), topology="mesh", engine=engine)
    assert result.completion_time == 3 + 2 + 7 + 20
