"""The closed modes for SimPy, with one process for each circulating message."""

from functools import partial

import simpy

from somebus_sim.design.modes import GOALS
from somebus_sim.engines.kernel.events import Alarm, Process
from somebus_sim.engines.kernel.servers import Server, book
from somebus_sim.engines.seam import Message, Network
from somebus_sim.workloads.closed.rules import (
    Counts,
    Rules,
    count_round,
    destination,
    route_key,
    service_time,
    transfer_time,
    transfer_time_from_corner,
)


def circulate(
    env: simpy.Environment,
    network: Network,
    processors: list[Server],
    rules: Rules,
    counts: Counts,
    number: int,
    stream: int,
) -> Process:
    """Send the message with this number and random stream on round after round."""
    goals = [GOALS[goal] for goal in rules.goals]
    home = number // rules.threads
    node = home
    previous_node = home
    trip = 0
    while True:
        for leg, goal in enumerate(goals):
            service = service_time(rules, stream, trip)
            start = book(processors[node], env.now, service, rules.window)
            yield Alarm(env, start + service, priority=number)
            if leg == 0:
                round_began = env.now

            if goal == "pattern":
                target = destination(rules, stream, trip, node)
            elif goal == "home":
                target = home
            else:
                target = previous_node
            message = Message(
                source=node,
                target=target,
                size=transfer_time(rules, stream, trip),
                key=route_key(stream, trip),
                priority=number,
                resent_size=partial(transfer_time_from_corner, rules, stream, trip),
            )
            _, arrival = yield from network.carry(message)
            yield Alarm(env, arrival, priority=number)

            previous_node = node
            node = target
            trip += 1
        count_round(rules, counts, round_began, env.now, previous_node, node)
