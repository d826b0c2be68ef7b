"""The machine on SimPy: one process for each circulating message."""

import itertools
from collections.abc import Generator

import simpy
from simpy.events import NORMAL, EventPriority

from somebus_sim.design import Design
from somebus_sim.rules.chance import Chance
from somebus_sim.rules.measures import Tally
from somebus_sim.rules.queues import Server, Window, book
from somebus_sim.rules.routing import NO_CHANNEL, channel_count, grid_side, route

Steps = Generator[simpy.Event, None, None]


class Alarm(simpy.Event):
    """A timeout that, among simultaneous ones, fires in order of message number."""

    def __init__(self, env: simpy.Environment, time: float, message: int) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        env.schedule(self, EventPriority(NORMAL + message), time - env.now)


class Machine:
    def __init__(self, design: Design, chance: Chance, window: Window) -> None:
        self.design = design
        self.chance = chance
        self.window = window
        self.side = grid_side(design)
        self.env = simpy.Environment()
        self.processors = [Server() for _ in range(design.nodes)]
        self.channels = [Server() for _ in range(channel_count(design))]
        self.tally = Tally(window, self.processors, self.channels)

    def run(self) -> Tally:
        for message in range(self.design.nodes * self.design.threads):
            self.env.process(self._circulate(message, home=message // self.design.threads))
        self.env.run(until=self.window.closes)
        return self.tally

    def note(self, message: int, event: str, place: int) -> None:
        """Called at every step, with a node or channel number. Override it to trace a run."""

    def _circulate(self, message: int, home: int) -> Steps:
        node = home
        trips = itertools.count()
        for trip in trips:
            yield self._serve(message, trip, node)
            sent = self.env.now
            target = self.chance.destination(message, trip, node)
            yield from self._travel(message, trip, node, target)
            if self.design.mode == "client-server":
                reply = next(trips)
                yield self._serve(message, reply, target)
                yield from self._travel(message, reply, target, node)
            else:
                node = target
            if self.env.now >= self.window.opens:
                self.tally.latency += self.env.now - sent
                self.tally.deliveries += 1

    def _serve(self, message: int, trip: int, node: int) -> Alarm:
        self.note(message, "joins processor", node)
        length = self.chance.service_time(message, trip)
        start = book(self.processors[node], self.env.now, length, self.window)
        return Alarm(self.env, start + length, message)

    def _travel(self, message: int, trip: int, source: int, target: int) -> Steps:
        first, onward = route(self.side, source, target, self.chance.row_first(message, trip))
        start, length = self._transmit(message, trip, first, hop=0)
        if onward != NO_CHANNEL and self.design.bypass:
            # The head reaches the corner as the first transmission starts.
            if start > self.env.now:
                yield Alarm(self.env, start, message)
            if self.channels[onward].free_at <= start:
                self.note(message, "cuts through", onward)
                book(self.channels[onward], start, length, self.window)
                onward = NO_CHANNEL
        yield Alarm(self.env, start + length, message)
        if onward != NO_CHANNEL:
            start, length = self._transmit(message, trip, onward, hop=1)
            yield Alarm(self.env, start + length, message)

    def _transmit(self, message: int, trip: int, channel: int, hop: int) -> tuple[float, float]:
        self.note(message, "joins channel", channel)
        length = self.chance.transfer_time(message, trip, hop)
        return book(self.channels[channel], self.env.now, length, self.window), length
