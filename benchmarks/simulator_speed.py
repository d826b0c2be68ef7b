"""Services a second on one core: both engines, a plain SimPy model, and Ciw if it is installed."""

import importlib.util
import sys
import time
from pathlib import Path

from somebus_sim import Design
from somebus_sim.engines import compiled, reference
from somebus_sim.rules.chance import Chance
from somebus_sim.rules.queues import Window

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.plain_model import PlainModel


def timed(run):
    """The best of three rates; `run` returns what it counted."""
    rates = []
    for _ in range(3):
        started = time.process_time()
        rates.append(run() / (time.process_time() - started))
    return max(rates)


def ours(engine, cycles, topology, nodes=64, events=False):
    design = Design(nodes=nodes, threads=6, t_over_r=1, topology=topology, transfer="exponential")
    machine = engine.Machine(design, Chance(design, 0, 0), Window(0.0, cycles))
    tally = machine.run(cycles)
    return (
        machine.events
        if events
        else sum(each["visits"].sum() for each in (tally.processors, tally.channels))
    )


def plain(topology):
    model = PlainModel(64, 6, 1, topology)
    model.measure(1, 5e4)
    return len(model.input_waits) + len(model.channel_waits)


def with_ciw():
    import ciw

    # Ciw has no closed networks, so six customers arrive at each processor once.
    first = [ciw.dists.Sequential([1e-9] * 6 + [1e18]) for _ in range(64)]
    sends = [[float(to == 64 + node) for to in range(128)] for node in range(64)]
    network = ciw.create_network(
        arrival_distributions=[*first, *[None] * 64],
        service_distributions=[ciw.dists.Exponential(0.01) for _ in range(128)],
        routing=sends + [[1 / 64] * 64 + [0.0] * 64] * 64,
        number_of_servers=[1] * 128,
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(1e4)
    return len(simulation.get_all_records())


for topology in ("1d", "2d"):
    rates = {
        "plain SimPy": timed(lambda t=topology: plain(t)),
        "simpy engine": timed(lambda t=topology: ours(reference, 5e4, t)),
        "compiled engine": timed(lambda t=topology: ours(compiled, 1e7, t)),
    }
    if topology == "1d" and importlib.util.find_spec("ciw"):
        rates["Ciw"] = timed(with_ciw)
    for name, rate in rates.items():
        print(f"{topology} {name:16}{rate:12,.0f} {rate / rates['plain SimPy']:8.2f} ×")
    small, large = (
        timed(lambda n=nodes, t=topology: ours(compiled, 6e8 / n, t, n, True))
        for nodes in (64, 4096)
    )
    print(f"{topology} an event: {1e9 / small:.0f} ns at 64 nodes, {1e9 / large:.0f} ns at 4,096")
