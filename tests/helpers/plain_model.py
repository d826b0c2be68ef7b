"""The machine as a SimPy textbook would write it. It shares no code with the simulator."""

import math
import random
from statistics import fmean

import simpy


class PlainModel:
    """Uniform traffic and exponential times: a `Resource` a queue, and a process a message."""

    def __init__(self, nodes, threads, t_over_r, topology, replies=False, bypass=True):
        self.env, self.random = simpy.Environment(), random.Random(1)
        self.nodes, self.transfer = nodes, 100 * t_over_r
        self.replies, self.bypass = replies, bypass
        self.side = math.isqrt(nodes) if topology == "2d" else None
        self.processors = [simpy.Resource(self.env) for _ in range(nodes)]
        buses = ("row", "column") if self.side else ("row",)
        self.channels = {(n, bus): simpy.Resource(self.env) for n in range(nodes) for bus in buses}
        self.forget()
        for message in range(nodes * threads):
            self.env.process(self.live(message // threads))

    def forget(self):
        self.input_waits, self.channel_waits, self.latencies = [], [], []
        self.served = self.carried = 0.0

    def measure(self, warmup, cycles):
        self.env.run(warmup)
        self.forget()
        self.env.run(warmup + cycles)
        return {
            "channel_utilization": self.carried / cycles / len(self.channels),
            "channel_waiting_time": fmean(self.channel_waits),
            "network_latency": fmean(self.latencies),
            "processor_utilization": self.served / cycles / self.nodes,
            "input_waiting_time": fmean(self.input_waits),
        }

    def live(self, node):
        while True:
            yield from self.serve(node)
            sent, target = self.env.now, self.random.randrange(self.nodes)
            yield from self.send(node, target)
            if self.replies:
                yield from self.serve(target)
                yield from self.send(target, node)
            else:
                node = target
            self.latencies.append(self.env.now - sent)

    def serve(self, node):
        arrived = self.env.now
        with self.processors[node].request() as turn:
            yield turn
            self.input_waits.append(self.env.now - arrived)
            length = self.random.expovariate(1 / 100)
            self.served += length
            yield self.env.timeout(length)

    def path(self, source, target):
        if not self.side:
            return [(source, "row")]
        (row, column), (to_row, to_column) = divmod(source, self.side), divmod(target, self.side)
        by_row = [(source, "row"), (row * self.side + to_column, "column")]
        by_column = [(source, "column"), (to_row * self.side + column, "row")]
        if source == target:
            return self.random.choice([by_row, by_column])[:1]
        if row == to_row or column == to_column:
            return (by_row if row == to_row else by_column)[:1]
        return self.random.choice([by_row, by_column])

    def send(self, source, target):
        path = [self.channels[hop] for hop in self.path(source, target)]
        while path:
            arrived = self.env.now
            with path.pop(0).request() as turn:
                yield turn
                self.channel_waits.append(self.env.now - arrived)
                length = self.random.expovariate(1 / self.transfer)
                self.carried += length
                if path and self.bypass and not (path[0].count or path[0].queue):
                    with path.pop().request():
                        self.channel_waits.append(0.0)
                        self.carried += length
                        yield self.env.timeout(length)
                else:
                    yield self.env.timeout(length)
