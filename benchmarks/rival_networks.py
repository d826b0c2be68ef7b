"""Compare the SOME-Bus with a torus and a crossbar, and write the manual's tables and picture.

The page's text is not generated. This script replaces only what follows its heading `Results`.
"""

import functools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from measure import DATA

from somebus_sim import Design, analyze, collective, read_traffic, saturation_load, simulate
from somebus_sim.support.reports import figures

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "interconnect/rivals.md"
PICTURE = DOCS / "pictures/rivals.svg"
RESULTS_HEADING = "## Results\n"

NODES = 64
CLOCK = 2e9
BANDWIDTH = 256e9  # of the links of `2d`
HOP_DELAY = 4
SIZE = "4KiB"
PORT_FLITS = 32  # what a router's input holds in its 4 virtual channels, and so a bus's receiver
PACKET_FLITS = 16  # of the messages with which a capacity is measured
APPLICATIONS = ("amg", "btmz", "cg", "lulesh")
OPERATIONS = ("broadcast", "barrier", "all-reduce", "all-gather", "all-to-all")
TORUS_ROUTINGS = ("dimension-order", "minimal-adaptive")
SHARING = {
    "few sharers": {"write_share": 0.3, "sharers": 2},
    "many sharers": {"write_share": 0.3, "sharers": 16},
}
TIE = 1.05  # a smaller ratio is no win
# What a network costs in each comparison. A cheaper one gets faster links.
PRICES = {
    "At equal link speed": lambda parts: 1,
    "At equal cost in transmitters and receivers": lambda parts: parts.links + parts.receivers,
    "At equal cost with crosspoints too": lambda parts: (
        parts.links + parts.receivers + parts.crosspoints
    ),
}


class Network(NamedTuple):
    topology: str
    receive_limit: int | str = "unbounded"
    buffer: int | str | None = None  # by default a bus has no limit, and a router 8 flits

    def fields(self, bandwidth):
        """Return what all the designs of this network have in common."""
        links = {"clock": CLOCK, "bandwidth": bandwidth, "hop_delay": HOP_DELAY}
        return {"nodes": NODES, **links, **self._asdict()}

    def idle(self, bandwidth=BANDWIDTH):
        return Design(mode="open", load=0, **self.fields(bandwidth))


LIMITED_BUSES = {"`2d`": Network("2d", 1, PORT_FLITS), "`1d`": Network("1d", 1, PORT_FLITS)}
RIVALS = {"`torus`": Network("torus"), "`crossbar`": Network("crossbar")}
PAPER_BUSES = {"Ideal `2d`": Network("2d"), "Ideal `1d`": Network("1d")}
IDEAL_CROSSBAR = {"Ideal `crossbar`": Network("crossbar", buffer="unbounded")}
NETWORKS = LIMITED_BUSES | RIVALS | PAPER_BUSES | IDEAL_CROSSBAR
# The buses and the rivals of each contest.
CONTESTS = {
    "Real bus, real rivals": (LIMITED_BUSES, RIVALS),
    "Real bus, ideal crossbar": (LIMITED_BUSES, RIVALS | IDEAL_CROSSBAR),
    "Ideal bus, ideal crossbar": (PAPER_BUSES, RIVALS | IDEAL_CROSSBAR),
}
MARKERS = (
    {"color": figures.BLUE, "s": 30, "zorder": 3},
    {"color": "#555", "marker": "|", "s": 110},
    {"facecolors": "none", "edgecolors": figures.RED, "s": 70},
)


def traffic_fields():
    """Return the fields of a design that each kind of traffic sets."""
    fields = {name: {"pattern": name} for name in ("uniform", "transpose", "hot-region")}
    fields["broadcast"] = {"broadcast_share": 1}
    for name in APPLICATIONS:
        fields[name] = {"traffic": read_traffic(DATA / f"traffic/{name}-bytes.csv")}
    return fields


@functools.cache
def capacities(network):
    """Return the saturation load under each traffic, as a share of a link's speed."""
    routings = TORUS_ROUTINGS if network.topology == "torus" else [None]
    loads = {}
    for name, fields in traffic_fields().items():
        design = replace(network.idle(), message_size=PACKET_FLITS, **fields)
        loads[name] = max(saturation_load(replace(design, routing=each)) for each in routings)
    return loads


@functools.cache
def best_collectives(network, bandwidth):
    """Return the row of the quickest algorithm for each operation."""
    table = collective(network.idle(bandwidth), OPERATIONS, sizes=SIZE, replications=1)
    return table[table["best"]].set_index("operation")


@functools.cache
def miss_time(network, bandwidth, sharing):
    """Return the mean nanoseconds of a miss in shared memory."""
    workload = {"mode": "shared-memory", "threads": 4, "service_time": 50, **SHARING[sharing]}
    design = Design(**workload, **network.fields(bandwidth))
    result = simulate(design, cycles=20_000, warmup=5000, replications=2)
    return result.miss_time / CLOCK * 1e9


def cases(network, bandwidth):
    """Return a network's figures. One whose name ends in Gb/s is better when higher."""
    results = {}
    for name, load in capacities(network).items():
        results[f"{name} capacity, Gb/s"] = load * bandwidth / 1e9
    for name, size in {"64 B": "64B", "4 KiB": SIZE}.items():
        design = replace(network.idle(bandwidth), message_size=size)
        results[f"{name} latency, ns"] = analyze(design).idle_latency / CLOCK * 1e9
    for operation, time in best_collectives(network, bandwidth)["completion_time_ns"].items():
        results[f"{operation} time, ns"] = time
    for sharing in SHARING:
        results[f"miss with {sharing}, ns"] = miss_time(network, bandwidth, sharing)
    return results


def link_speeds(price):
    budget = BANDWIDTH * price(Network("2d").idle().network.parts)
    return {name: budget / price(each.idle().network.parts) for name, each in NETWORKS.items()}


def advantages(table):
    """Return how many times better the better bus is than the better rival, in each case."""
    is_rate = table.index.str.endswith("Gb/s")
    merit = table.copy()
    merit[~is_rate] = 1 / table[~is_rate]
    ratios = {}
    for contest, (buses, rivals) in CONTESTS.items():
        ratios[contest] = merit[list(buses)].max(axis=1) / merit[list(rivals)].max(axis=1)
    return pd.DataFrame(ratios).rename(index=lambda name: name.split(",")[0])


def tally(ratios):
    wins = (ratios > TIE).sum()
    losses = (ratios < 1 / TIE).sum()
    return f"{wins} won, {len(ratios) - wins - losses} tied, {losses} lost"


def draw(advantages_by_price):
    mpl.rcParams["svg.hashsalt"] = "somebus"  # the same file on every run
    titles = [title.replace("cost ", "cost\n") for title in advantages_by_price]
    figure = Figure(figsize=(10.5, 5.4), layout="constrained")
    panels = figure.subplots(ncols=len(titles))
    ticks = {1 / 16: "1/16", 1 / 4: "1/4", 1: "1", 4: "4", 16: "16", 64: "64"}
    for panel, title, ratios in zip(panels, titles, advantages_by_price.values(), strict=True):
        panel.set_title(title, fontsize=11)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
        panel.axvline(1, color="#555", linewidth=0.8)
        for contest, marker in zip(CONTESTS, MARKERS, strict=True):
            panel.scatter(ratios[contest], ratios.index, label=contest, **marker)
        panel.set(xscale="log", xlim=(1 / 40, 130), xlabel="Times as good as the better rival")
        panel.set_xticks(list(ticks), list(ticks.values()))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.invert_yaxis()
        panel.tick_params(labelleft=panel is panels[0])
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(PICTURE, metadata={"Date": None})


def cell_text(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 or value % 1 == 0 else f"{value:.3g}"


def markdown(table):
    header = ["", *table.columns]
    alignments = ["---", *("--:" for _ in table)]
    body = [[name, *map(cell_text, row)] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *body])


def main():
    sections = {}
    advantages_by_price = {}
    for title, price in PRICES.items():
        speeds = link_speeds(price)
        table = pd.DataFrame({name: cases(NETWORKS[name], speed) for name, speed in speeds.items()})
        advantages_by_price[title] = advantages(table)
        speed_row = pd.DataFrame(speeds, index=["link speed, Gb/s"]) / 1e9
        sections[title] = pd.concat([speed_row, table])

    algorithms = {}
    parts = {}
    for name, network in NETWORKS.items():
        algorithms[name] = best_collectives(network, BANDWIDTH)["algorithm"]
        if name in LIMITED_BUSES | RIVALS:
            parts[name] = network.idle().network.parts._asdict()
    sections["The best algorithms, at equal link speed"] = pd.DataFrame(algorithms)
    sections["The parts that are counted"] = pd.DataFrame(parts)

    tallies = {title: ratios.apply(tally) for title, ratios in advantages_by_price.items()}
    text = PAGE.read_text("utf-8").partition(RESULTS_HEADING)[0]
    text += f"{RESULTS_HEADING}\n{markdown(pd.DataFrame(tallies).T)}\n"
    for title, table in sections.items():
        text += f"\n### {title}\n\n{markdown(table)}\n"
    PAGE.write_text(text, "utf-8")
    draw(advantages_by_price)


if __name__ == "__main__":
    main()
