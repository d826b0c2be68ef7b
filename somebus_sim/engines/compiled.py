"""The fast engine: one event loop compiled by Numba. Its results equal those of `reference`."""

from typing import Any, NamedTuple

import numpy as np

from somebus_sim.designs.design import Design
from somebus_sim.designs.modes import GOALS
from somebus_sim.engines import calendar_queue
from somebus_sim.engines.calendar_queue import Calendar, empty_calendar, schedule, take
from somebus_sim.rules import chance, measures, queues, routing, traffic
from somebus_sim.rules.chance import Chance, Times, next_link, route_key, trip_draw
from somebus_sim.rules.measures import Tally
from somebus_sim.rules.queues import Window, book
from somebus_sim.rules.routing import NO_CHANNEL
from somebus_sim.support import compilation
from somebus_sim.support.compilation import compiled, inlined
from somebus_sim.topologies.routes import ARRIVED, Routes

# What a message does at its next event.
_ARRIVES, _LEAVES, _REACHES_CORNER, _IS_STORED, _REACHES_LINK = range(5)
_BY_PATTERN, _HOME = GOALS.index("pattern"), GOALS.index("home")
_MESSAGE = np.dtype(
    [
        *((name, "f8") for name in ("time", "sent", "length")),
        *(("key", "u8"), ("trip", "i8")),
        ("link", "u4"),
        *((name, "i4") for name in ("node", "source", "home", "onward")),
        *(("phase", "i2"), ("leg", "i2")),  # `leg` counts the trips within a round
    ]
)
# The loop returns to Python after a burst of events, to allow Ctrl-C and to resize the calendar.
_FIRST_BURST, _LONGEST_BURST = 4096, 2**21


class _Rules(NamedTuple):
    side: int
    latency_side: int
    goals: np.ndarray  # where each trip of a round goes
    bypass: bool
    hop_delay: float
    latency_unit: float
    times: Times
    window: Window


class Machine:
    """One replication of a design, simulated by the compiled event loop.

    Attributes:
        events: The number of events processed so far.
    """

    def __init__(self, design: Design, chance: Chance, window: Window) -> None:
        self._rules = _Rules(
            routing.grid_side(design),
            routing.latency_side(design),
            np.array([GOALS.index(goal) for goal in design.protocol.trips]),
            design.bypass,
            float(design.hop_delay),
            measures.latency_unit(design),
            chance.times,
            window,
        )
        self._traffic = chance.traffic
        self._routes = None if design.network.is_bus else design.network.routes
        self._processors = np.zeros(design.nodes, queues.SERVER)
        self._channels = np.zeros(routing.channel_count(design), queues.SERVER)
        self._totals = np.zeros(1, measures.TOTALS)
        self._histogram = np.zeros(measures.LATENCY_BINS, np.int64)
        count = len(chance.keys)
        self._messages = np.zeros(count + 1, _MESSAGE)
        self._messages["key"][:count] = chance.keys
        self._messages["home"] = self._messages["node"] = np.arange(count + 1) // design.threads
        self._messages["time"][count] = np.inf
        _load(self._messages, self._processors, self._rules)
        self._now, self.events = 0.0, 0
        self._resize_calendar(design.nodes / design.service_time)

    def run(self, until: float) -> Tally:
        """Simulate up to the clock cycle `until`, and return the counts so far."""
        while self._now < until:
            burst = min(_FIRST_BURST + 3 * self.events, _LONGEST_BURST)
            now, events = _run_events(
                self._messages,
                self._calendar,
                self._processors,
                self._channels,
                self._totals,
                self._histogram,
                self._traffic,
                self._routes,
                self._rules,
                self._now,
                until,
                burst,
            )
            rate = events / max(now - self._now, 1e-6)
            self._now, self.events = now, self.events + events
            if events == burst and not 0.7 < rate / self._event_rate < 1.4:
                self._resize_calendar(min(rate, 8 * self._event_rate))
        servers = (self._processors.copy(), self._channels.copy())
        counts = (self._totals[0].copy(), self._histogram.copy())
        return Tally(self._rules.window, until, *servers, *counts)

    def _resize_calendar(self, events_a_cycle: float) -> None:
        self._event_rate = events_a_cycle
        self._calendar = empty_calendar(len(self._messages) - 1, events_a_cycle)
        _fill(self._calendar, self._messages)


@compiled(chance, queues, compilation)
def _load(messages: np.ndarray, processors: np.ndarray, rules: _Rules) -> None:
    """Queue every message at its home processor at time zero."""
    for message in messages[:-1]:
        length = chance.service_time(rules.times, message.key, 0)
        message.time = book(processors[message.node], 0.0, length, rules.window) + length
        message.phase = _LEAVES


@compiled(calendar_queue)
def _fill(calendar: Calendar, messages: np.ndarray) -> None:
    for number in range(len(messages) - 1):
        schedule(calendar, messages, number, messages[number].time)


@compiled(calendar_queue, chance, measures, queues, routing, traffic, compilation, allocates=False)
def _run_events(
    messages: np.ndarray,
    calendar: Calendar,
    processors: np.ndarray,
    channels: np.ndarray,
    totals: np.ndarray,
    histogram: np.ndarray,
    pattern: traffic.Traffic,
    routes: Routes | None,
    rules: _Rules,
    now: float,
    until: float,
    burst: int,
) -> tuple[float, int]:
    """Process up to `burst` events before `until`. Return the time reached and their count.

    A bus has no `routes`. Numba then compiles a loop without the branches for switched networks.
    """
    window, times, total = rules.window, rules.times, totals[0]
    day = int(now * calendar.days_a_cycle)
    for event in range(burst):
        day, number = take(calendar, messages, day)
        message = messages[number]
        now, key, trip, phase = message.time, message.key, message.trip, message.phase
        if now >= until:
            schedule(calendar, messages, number, now)
            return until, event
        if phase == _ARRIVES:
            ends_round = message.leg == len(rules.goals) - 1
            message.leg = 0 if ends_round else message.leg + 1
            if ends_round and now >= window.opens:
                buses = routing.buses_between(rules.latency_side, message.source, message.node)
                latency = (now - message.sent) * buses
                total.latency += latency
                total.deliveries += 1
                histogram[np.uint64(measures.latency_bin(latency, rules.latency_unit))] += 1
            message.trip, message.phase = trip + 1, _LEAVES
            length = chance.service_time(times, key, trip + 1)
            due = book(processors[np.uint32(message.node)], now, length, window) + length
        elif phase == _IS_STORED:
            length = chance.transfer_time(times, key, trip, 1)
            due = book(channels[np.uint32(message.onward)], now, length, window) + length
            message.phase = _ARRIVES
        elif routes is not None and phase == _REACHES_LINK:
            due = _cross_link(message, channels, routes, rules)
        else:
            due = now
            if phase == _LEAVES:
                source = message.node
                if message.leg == 0:
                    goal, message.sent = _BY_PATTERN, now
                else:
                    goal = rules.goals[np.uint16(message.leg)]
                if goal == _BY_PATTERN:
                    draw = trip_draw(key, trip, chance.DESTINATION)
                    message.node = traffic.destination(pattern, source, draw)
                else:
                    message.node = message.home if goal == _HOME else message.source
                message.source = source
                message.length = chance.transfer_time(times, key, trip, 0)
                if routes is not None:
                    message.onward = next_link(routes, source, message.node, route_key(key, trip))
                    schedule(
                        calendar, messages, number, _cross_link(message, channels, routes, rules)
                    )
                    continue
                row_first = rules.side > 0 and chance.row_first(key, trip)
                first, message.onward = routing.route(rules.side, source, message.node, row_first)
                due = book(channels[np.uint64(first)], now, message.length, window)
            if message.onward == NO_CHANNEL:
                due, message.phase = due + message.length, _ARRIVES
            elif not rules.bypass:
                due, message.phase = due + message.length, _IS_STORED
            elif due > now:
                message.phase = _REACHES_CORNER
            else:
                onward = channels[np.uint32(message.onward)]
                cuts = onward.free_at <= now
                if cuts:
                    book(onward, now, message.length, window)
                if now >= window.opens:
                    total.corners += 1
                    total.cuts += cuts
                due, message.phase = now + message.length, _ARRIVES if cuts else _IS_STORED
        schedule(calendar, messages, number, due)
    return now, burst


@inlined
def _cross_link(message: Any, channels: np.ndarray, routes: Routes, rules: _Rules) -> float:
    """Queue a message for its next link of a switched network. Return its next event's time."""
    start = book(channels[message.onward], message.time, message.length, rules.window)
    place, key = routes.leads_to[message.onward], route_key(message.key, message.trip)
    message.onward = next_link(routes, place, message.node, key)
    message.phase = _ARRIVES if message.onward == ARRIVED else _REACHES_LINK
    return start + (message.length if message.onward == ARRIVED else rules.hop_delay)
