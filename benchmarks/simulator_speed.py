"""Services a second on one core: both engines, a plain SimPy model, and Ciw if it is installed."""

import importlib.util
import sys
import time
from functools import partial
from pathlib import Path

from somebus_sim import Design
from somebus_sim.engines.kernel.servers import Window
from somebus_sim.engines.selection import new_engine
from somebus_sim.workloads.closed.workload import ClosedWorkload

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.plain_model import PlainModel

NODES = 64
THREADS = 6
LARGE_MACHINE = 4096


def best_rate(run):
    """Return the best of three rates. `run` returns the number of things that it did."""
    rates = []
    for _ in range(3):
        started = time.process_time()
        count = run()
        rates.append(count / (time.process_time() - started))
    return max(rates)


def run_engine(engine_name, cycles, topology, nodes=NODES):
    """Run one of our engines, and return its services at processors and channels."""
    design = Design(
        nodes=nodes, threads=THREADS, t_over_r=1, topology=topology, transfer="exponential"
    )
    workload = ClosedWorkload(design, Window(0.0, cycles), seed=0, replication=0)
    engine = new_engine(engine_name, design, workload)
    engine.run(cycles)
    return workload.processor_usage(cycles).visits.sum() + engine.link_usage(cycles).visits.sum()


def run_plain_model(topology):
    model = PlainModel(NODES, THREADS, t_over_r=1, topology=topology)
    model.measure(warmup=1, cycles=5e4)
    return len(model.input_waits) + len(model.channel_waits)


def run_ciw():
    """Run the single bus in Ciw. Its stations are the processors, and then the channels."""
    import ciw

    stations = 2 * NODES
    # Ciw has no closed networks, so the threads arrive at each processor once, at the start.
    arrivals = [ciw.dists.Sequential([1e-9] * THREADS + [1e18]) for _ in range(NODES)]
    to_own_channel = [
        [float(station == NODES + node) for station in range(stations)] for node in range(NODES)
    ]
    to_any_processor = [1 / NODES] * NODES + [0.0] * NODES
    network = ciw.create_network(
        arrival_distributions=arrivals + [None] * NODES,
        service_distributions=[ciw.dists.Exponential(0.01) for _ in range(stations)],
        routing=to_own_channel + [to_any_processor] * NODES,
        number_of_servers=[1] * stations,
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(1e4)
    return len(simulation.get_all_records())


def main():
    for topology in ("1d", "2d"):
        runs = {
            "plain SimPy": partial(run_plain_model, topology),
            "simpy engine": partial(run_engine, "simpy", 5e4, topology),
            "compiled engine": partial(run_engine, "compiled", 1e7, topology),
            "… 4,096 nodes": partial(run_engine, "compiled", 1.5e5, topology, LARGE_MACHINE),
        }
        if topology == "1d" and importlib.util.find_spec("ciw"):
            runs["Ciw"] = run_ciw
        rates = {name: best_rate(run) for name, run in runs.items()}
        for name, rate in rates.items():
            print(f"{topology} {name:16}{rate:12,.0f} {rate / rates['plain SimPy']:8.2f} ×")


if __name__ == "__main__":
    main()
