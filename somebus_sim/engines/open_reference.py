"""The readable engine for open load and scripts, on SimPy, with a process for each message."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

import numpy as np
import simpy

from somebus_sim.rules import open_load
from somebus_sim.rules.chance import derived_key, next_link
from somebus_sim.rules.open_load import EVERY_NODE, Counts, Load
from somebus_sim.rules.scripts import STAYS, Batch
from somebus_sim.topologies.routes import ARRIVED, Routes

Steps = Generator[simpy.Event, None, None]
OnArrival = Callable[[int], None]  # is told the cycle of an arrival, as soon as that is known


class Machine:
    """One replication of a network, simulated by SimPy."""

    def __init__(self, routes: Routes, load: Load, counts: Counts) -> None:
        self.routes, self.load, self.counts = routes, load, counts
        self.env = simpy.Environment()
        for source, key in enumerate(load.keys.tolist()):
            self._make_later(source, key, -1)

    def run(self, until: int) -> None:
        """Simulate up to the clock cycle `until`."""
        if until > self.env.now:
            self.env.run(until=until)

    def play(self, batches: Iterable[Batch]) -> Iterator[np.ndarray]:
        """Run until a script's messages have all arrived, and yield them. All are held at once."""
        messages, before, after = map(np.concatenate, zip(*batches, strict=True))
        dependents, unfinished = defaultdict(list), set(range(len(messages)))
        for earlier, later in zip(before.tolist(), after.tolist(), strict=True):
            dependents[earlier].append(later)
        messages["waits_for"] = 1 + np.bincount(after, minlength=len(messages))

        def satisfy(number: int, time: int) -> None:
            row = messages[number]
            row["sent"], row["waits_for"] = max(row["sent"], time), row["waits_for"] - 1
            if not row["waits_for"]:
                key = derived_key(int(self.load.script_key), number)
                node, target, size = (int(row[name]) for name in ("source", "target", "size"))
                self._at(row["sent"], self._send(node, target, size, key, partial(arrive, number)))

        def arrive(number: int, time: int) -> None:
            messages["arrived"][number] = time
            unfinished.remove(number)
            for later in dependents[number]:
                satisfy(later, time + int(messages["delay"][later]))

        def read() -> Steps:
            for number, time in enumerate(messages["time"].tolist()):
                yield self._alarm(time)
                satisfy(number, time)

        self.env.process(read())
        while unfinished:
            self.env.step()
        yield messages

    def _alarm(self, time: int) -> simpy.Event:
        return self.env.timeout(int(time) - self.env.now)

    def _at(self, time: int, steps: Steps) -> None:
        """Start a process at a given cycle. Its place among that cycle's events is fixed now."""

        def delayed(alarm: simpy.Event) -> Steps:
            yield alarm
            yield from steps

        self.env.process(delayed(self._alarm(time)))

    def _make_later(self, source: int, key: int, now: int) -> None:
        time = now + open_load.gap_before(self.load, source, key)
        self._at(time, self._make(source, key, time))

    def _make(self, source: int, key: int, now: int) -> Steps:
        self._make_later(source, open_load.successor_key(key), now)
        node = int(self.load.nodes[source])
        target = open_load.target_of(self.load, node, key)
        count = partial(
            open_load.count_arrival, self.counts, now, is_broadcast=target == EVERY_NODE
        )
        yield from self._send(node, target, self.load.size, key, count)

    def _send(self, node: int, target: int, size: int, key: int, on_arrival: OnArrival) -> Steps:
        now = int(self.env.now)
        if target == EVERY_NODE:
            return self._broadcast(node, size, key, on_arrival)
        if target == STAYS:
            return on_arrival(now)
        link = next_link(self.routes, node, target, key)
        while True:
            start = int(open_load.join(self.counts.links[link], now, size))
            link = next_link(self.routes, int(self.routes.leads_to[link]), target, key)
            if link == ARRIVED:
                return on_arrival(start + size)
            yield self._alarm(now := start + self.load.hop_delay)

    def _broadcast(self, root: int, size: int, key: int, on_arrival: OnArrival) -> None:
        trees, tree, arrivals = self.load.trees, open_load.tree_of(self.load, root, key), []

        def send_steps(after: int, time: int) -> None:
            for step in range(trees.first[after + 1], trees.first[after + 2]):
                node, target = trees.sources.item(tree, step), trees.targets.item(tree, step)
                own_key = open_load.step_key(key, step)
                self._at(time, self._send(node, target, size, own_key, partial(arrive, step)))

        def arrive(step: int, time: int) -> None:
            send_steps(step, time - size + self.load.hop_delay if trees.cuts_through else time)
            arrivals.append(time)
            if len(arrivals) == trees.sources.shape[1]:
                on_arrival(max(arrivals))

        send_steps(-1, int(self.env.now))
