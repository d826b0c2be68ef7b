"""Write the manual's page that compares the SOME-Bus with a torus and a crossbar."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from measure import DATA

from somebus_sim import Design, analyze, collective, read_traffic, simulate

PAGE = Path(__file__).parents[1] / "docs/interconnect/rivals.md"
BUSES = ["2d", "1d"]
RIVALS = ["torus", "crossbar"]
APPLICATIONS = ("amg", "btmz", "cg", "lulesh")
NODES = 64
CLOCK = 2e9
BANDWIDTH = 256e9  # of the links of `2d`
HOP_DELAY = 4
SIZE = "4KiB"
LATENCY_LOAD = 10  # Gb/s a node, which every network carries with ease
TIE = 1.05  # a smaller ratio is no win
# What a network costs in each comparison. A cheaper one gets faster links.
PRICES = {
    "At equal link speed": lambda parts: 1,
    "At equal cost in transmitters and receivers": lambda parts: parts.links + parts.receivers,
    "At equal cost with crosspoints too": lambda parts: (
        parts.links + parts.receivers + parts.crosspoints
    ),
}
OPENING = """# The SOME-Bus against a torus and a crossbar

The SOME-Bus literature says that it matches or beats a crossbar and a torus under message passing.
This page tests that claim on 64 nodes, and `make rivals` writes it. You can make such a comparison
for your own machine:

```sh
somebus collective broadcast --topology 2d,1d,torus,crossbar --message-size 4KiB --hop-delay 4
```

## Where it wins and loses

Each case compares the better SOME-Bus with the better rival. The factor in brackets says how much
better the winner is, and a gap under 5% is a tie.

{verdicts}

So the claim holds at equal link speed. The bus gains most where one transmission serves many nodes,
and where many nodes send to one, because each sender has its own receiver there. `2d` does poorly
under `transpose`, which crowds a few corner nodes. At equal cost the answer for messages to single
nodes depends on whether a crosspoint is about as dear as a receiver.

## Method

The clock is 2 GHz, a router takes 4 cycles, and messages have 4 KiB unless a case says otherwise.
At equal speed every link carries 256 Gb/s. At equal cost `2d` keeps that speed, and each other
network's links are as much faster as it has fewer parts. The true prices of these parts are not
known here, so the cost is counted in two ways. The first treats a crossbar's switch as free.

{hardware}

- A capacity is the load at which the busiest link is full, in Gb/s a node.
- A latency is the simulated mean at 10 Gb/s a node. A collective is the time of each network's
  best algorithm when idle.
- The applications are the byte matrices of four MPI programs from MapLib (MIT licence), with rank
  n on node n.

Every network has unbounded buffers, which
[flatters the switched ones](networks.md#against-booksim2). The bus has no limit on what a node
receives, and its rivals have no multicast in hardware; both flatter the bus.
"""


def idle(topology, bandwidth=BANDWIDTH):
    return Design(
        topology=topology,
        nodes=NODES,
        mode="open",
        load=0,
        message_size=SIZE,
        clock=CLOCK,
        bandwidth=bandwidth,
        hop_delay=HOP_DELAY,
    )


def workloads():
    """Return the fields of a design that each workload sets."""
    fields = {name: {"pattern": name} for name in ("uniform", "transpose", "hot-region")}
    fields["broadcast"] = {"broadcast_share": 1}
    for name in APPLICATIONS:
        fields[name] = {"traffic": read_traffic(DATA / f"traffic/{name}-bytes.csv")}
    return fields


def cases(design):
    """Return the design's figures. One whose name ends in Gb/s is better when higher."""
    link_speed = design.bandwidth / 1e9
    designs = {name: replace(design, **fields) for name, fields in workloads().items()}
    figures = {}
    for name, loaded in designs.items():
        figures[f"{name} capacity, Gb/s"] = link_speed * analyze(loaded).saturation_load

    designs["uniform 64 B"] = replace(design, message_size="64B")
    for name in ("uniform 64 B", "uniform", *APPLICATIONS):
        result = simulate(replace(designs[name], load=LATENCY_LOAD / link_speed))
        figures[f"{name} latency, ns"] = result.to_dict()["network_latency_ns"]

    for operation, rows in collective(design, sizes=SIZE).groupby("operation", sort=False):
        figures[f"{operation} time, ns"] = rows["completion_time_ns"].min()
    return figures


def verdict(title, table):
    """Return a paragraph that lists the cases which the better bus wins, and those it loses."""
    merit = table.apply(lambda row: row if row.name.endswith("Gb/s") else 1 / row, axis=1)
    ratios = merit[BUSES].max(axis=1) / merit[RIVALS].max(axis=1)
    wins = ratios[ratios > TIE]
    losses = 1 / ratios[ratios < 1 / TIE]
    ties = len(ratios) - len(wins) - len(losses)
    lines = [
        f"**{title}**, of {len(ratios)} cases:",
        "",
        f"- It wins {listed(wins)}.",
        f"- It loses {listed(losses)}.",
        f"- It ties {ties or 'none'}.",
    ]
    return "\n".join(lines)


def listed(ratios):
    if ratios.empty:
        return "none"
    names = [f"{name.split(',')[0]} ({ratio:.1f} ×)" for name, ratio in ratios.items()]
    return f"{len(names)}: {', '.join(names)}"


def number_text(value):
    return f"{value:,.0f}" if value >= 100 or value % 1 == 0 else f"{value:.3g}"


def markdown(table):
    header = ["", *(f"`{name}`" for name in table)]
    alignments = ["---", *("--:" for _ in table)]
    body = [[name, *map(number_text, row)] for name, row in table.iterrows()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *body])


def main():
    parts = {topology: idle(topology).network.parts for topology in BUSES + RIVALS}
    hardware = pd.DataFrame({topology: counts._asdict() for topology, counts in parts.items()})
    verdicts = []
    sections = []
    for title, price in PRICES.items():
        speeds = {name: BANDWIDTH * price(parts["2d"]) / price(parts[name]) for name in parts}
        table = pd.DataFrame({name: cases(idle(name, speed)) for name, speed in speeds.items()})
        speed_row = pd.DataFrame(speeds, index=["link speed, Gb/s"]) / 1e9
        verdicts.append(verdict(title, table))
        sections.append(f"\n## {title}\n\n{markdown(pd.concat([speed_row, table]))}\n")
    opening = OPENING.format(verdicts="\n\n".join(verdicts), hardware=markdown(hardware))
    PAGE.write_text(opening + "".join(sections))


if __name__ == "__main__":
    main()
