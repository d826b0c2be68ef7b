"""The readable reference engine, on SimPy, with one process for each circulating message."""

import itertools
from collections.abc import Generator
from dataclasses import astuple

import numpy as np
import simpy
from simpy.events import NORMAL, EventPriority

from somebus_sim.designs.design import Design
from somebus_sim.rules import routing
from somebus_sim.rules.chance import Chance, next_link, route_key
from somebus_sim.rules.measures import LATENCY_BINS, TOTALS, Tally, latency_bin, latency_unit
from somebus_sim.rules.queues import SERVER, Server, Window, book
from somebus_sim.rules.routing import NO_CHANNEL, route
from somebus_sim.topologies.routes import ARRIVED

Steps = Generator[simpy.Event, None, None]


class Alarm(simpy.Event):
    """A timeout at an absolute time. Simultaneous ones fire in order of message number."""

    def __init__(self, env: simpy.Environment, time: float, message: int) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        env.schedule(self, EventPriority(NORMAL + message), time - env.now)


class Machine:
    """One replication of a design, simulated by SimPy."""

    def __init__(self, design: Design, chance: Chance, window: Window) -> None:
        self.design = design
        self.chance = chance
        self.window = window
        self.side = routing.grid_side(design)
        self.env = simpy.Environment()
        self.processors = [Server() for _ in range(design.nodes)]
        self.channels = [Server() for _ in range(routing.channel_count(design))]
        self.totals = np.zeros(1, TOTALS)[0]
        self.histogram = np.zeros(LATENCY_BINS, np.int64)
        for message in range(design.nodes * design.threads):
            self.env.process(self._circulate(message, home=message // design.threads))

    def run(self, until: float) -> Tally:
        """Simulate up to the clock cycle `until`, and return the counts so far."""
        self.env.run(until=until)
        processors, channels = (
            np.array([astuple(server) for server in servers], SERVER)
            for servers in (self.processors, self.channels)
        )
        counted = self.totals.copy(), self.histogram.copy()
        return Tally(self.window, until, processors, channels, *counted)

    def note(self, message: int, event: str, place: int) -> None:
        """Do nothing. Override this to trace a run; `place` is a node or channel number."""

    def _circulate(self, message: int, home: int) -> Steps:
        node = source = home
        trips = itertools.count()
        travel = self._take_buses if self.design.network.is_bus else self._take_links
        while True:
            for leg, goal in enumerate(self.design.protocol.trips):
                yield self._serve(message, trip := next(trips), node)
                if leg == 0:
                    sent = self.env.now
                if goal == "pattern":
                    target = self.chance.destination(message, trip, node)
                else:
                    target = home if goal == "home" else source
                source, node = node, target
                yield from travel(message, trip, source, target)
            if self.env.now >= self.window.opens:
                buses = routing.buses_between(routing.latency_side(self.design), source, node)
                latency = (self.env.now - sent) * buses
                self.totals["latency"] += latency
                self.totals["deliveries"] += 1
                self.histogram[latency_bin(latency, latency_unit(self.design))] += 1

    def _serve(self, message: int, trip: int, node: int) -> Alarm:
        self.note(message, "joins processor", node)
        length = self.chance.service_time(message, trip)
        start = book(self.processors[node], self.env.now, length, self.window)
        return Alarm(self.env, start + length, message)

    def _take_links(self, message: int, trip: int, source: int, target: int) -> Steps:
        routes, key = self.design.network.routes, route_key(self.chance.keys.item(message), trip)
        link = next_link(routes, source, target, key)
        while link != ARRIVED:
            start, length = self._transmit(message, trip, link, hop=0)
            link = next_link(routes, routes.leads_to.item(link), target, key)
            passing = length if link == ARRIVED else self.design.hop_delay
            yield Alarm(self.env, start + passing, message)

    def _take_buses(self, message: int, trip: int, source: int, target: int) -> Steps:
        first, onward = route(self.side, source, target, self.chance.row_first(message, trip))
        start, length = self._transmit(message, trip, first, hop=0)
        if onward != NO_CHANNEL and self.design.bypass:
            # The head reaches the corner as the first transmission starts.
            if start > self.env.now:
                yield Alarm(self.env, start, message)
            cuts = self.channels[onward].free_at <= start
            if start >= self.window.opens:
                self.totals["corners"] += 1
                self.totals["cuts"] += cuts
            if cuts:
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
