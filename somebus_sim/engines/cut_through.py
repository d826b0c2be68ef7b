"""Virtual cut-through with unbounded buffers (Kermani and Kleinrock, 1979), on any topology.

Each link serves whole messages in the order in which their heads reach it. A head reaches the next
link a hop delay after it started on this one. A message has arrived when its tail leaves the last
link, and that time is known as soon as it joins that link's queue.
"""

from typing import Any

import numpy as np

from somebus_sim.engines.engine import INLINED_CODE, CompiledEngine, SimpyEngine
from somebus_sim.engines.kernel.events import NO_EVENT, Alarm
from somebus_sim.engines.kernel.routing import next_link
from somebus_sim.engines.kernel.servers import Window, book
from somebus_sim.engines.seam import (
    Journey,
    Message,
    State,
    current_time,
    deliver,
    key_of,
    needs_upkeep,
    next_event,
    schedule,
    wake,
)
from somebus_sim.support.compilation import compiled
from somebus_sim.topologies.routes import ARRIVED, Routes


class SimpyCutThrough(SimpyEngine):
    """The reference."""

    def carry(self, message: Message) -> Journey:
        """Take one link after another."""
        routes = self.design.network.routes
        link = next_link(routes, message.source, message.target, message.key)
        while True:
            start = book(self.links[link], self.env.now, message.size, self.window)
            link = next_link(routes, routes.leads_to.item(link), message.target, message.key)
            if link == ARRIVED:
                return start, start + message.size
            yield Alarm(self.env, start + self.design.hop_delay, message.priority)


class CompiledCutThrough(CompiledEngine):
    """The fast engine, in which a message has one event at each link."""

    def run_burst(self, state: State, until: float) -> None:
        """Call the compiled loop."""
        routes = self.design.network.routes
        _run_burst(state, until, self.links, routes, self.design.hop_delay, self.window)


@compiled(*INLINED_CODE, allocates=False)
def _run_burst(
    state: State, until: Any, links: np.ndarray, routes: Routes, hop_delay: int, window: Window
) -> None:
    """Run the loop. The field `link` of a message in the network is the link that it takes next."""
    while not needs_upkeep(state):
        number = next_event(state, until)
        if number == NO_EVENT:
            break
        message = state.messages[number]
        if message.link == ARRIVED:
            if not wake(state, number):
                continue
            message.link = next_link(routes, message.source, message.target, key_of(state, number))

        link = np.uint32(message.link)
        start = book(links[link], current_time(state), message.size, window)
        place = routes.leads_to[link]
        message.link = next_link(routes, place, message.target, key_of(state, number))
        if message.link == ARRIVED:
            deliver(state, number, start, start + message.size)
        else:
            schedule(state, number, start + hop_delay)
