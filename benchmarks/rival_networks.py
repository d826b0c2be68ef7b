"""Write the manual's page that compares the SOME-Bus with a torus and a crossbar."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from measure import DATA

from somebus_sim import Design, analyze, collective, read_traffic, simulate

PAGE = Path(__file__).parents[1] / "docs/interconnect/rivals.md"
BUSES, RIVALS = ["2d", "1d"], ["torus", "crossbar"]
APPLICATIONS = ("amg", "btmz", "cg", "lulesh")
NODES, CLOCK, BANDWIDTH, SIZE, HOP_DELAY, TIE = 64, 2e9, 256e9, "4KiB", 4, 1.05
PRICES = {
    "At equal link speed": lambda parts: 1,
    "At equal cost in transmitters and receivers": lambda parts: parts.links + parts.receivers,
    "At equal cost with crosspoints too": lambda parts: sum(parts) - parts.ports,
}
OPENING = """# The SOME-Bus against a torus and a crossbar

The SOME-Bus literature says that it matches or beats a crossbar and a torus under message passing.
This page tests that claim on 64 nodes. `make rivals` writes it.

## Where it wins and loses

Each case compares the better SOME-Bus with the better rival, and a gap under 5% is a tie.

{verdicts}

So the claim holds at equal link speed. The bus gains most where one transmission serves many nodes,
and where many nodes send to one, because each sender has its own receiver there. `2d` does poorly
under `transpose`, which crowds a few corner nodes. At equal cost the answer for messages to single
nodes depends on whether a crosspoint is about as dear as a receiver.

## Method

The clock is 2 GHz, a router takes 4 cycles, and messages have 4 KiB unless a case says otherwise.
At equal speed every link carries 256 Gb/s. At equal cost `2d` keeps that speed, and each other
network's links are as much faster as it has fewer parts. The true prices of these parts are not
known here, so there are two counts. The first leaves a crossbar's switch free.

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


def idle(topology):
    links = {"clock": CLOCK, "bandwidth": BANDWIDTH, "hop_delay": HOP_DELAY}
    return Design(topology=topology, nodes=NODES, mode="open", load=0, message_size=SIZE, **links)


def cases(design):
    """Return the design's figures. A name that ends in Gb/s is better when higher."""
    speed = design.bandwidth / 1e9
    patterns = {name: {"pattern": name} for name in ("uniform", "transpose", "hot-region")}
    patterns["broadcast"] = {"broadcast_share": 1}
    for name in APPLICATIONS:
        patterns[name] = {"traffic": read_traffic(DATA / f"traffic/{name}-bytes.csv")}
    found = {
        f"{name} capacity, Gb/s": speed * analyze(replace(design, **traffic)).saturation_load
        for name, traffic in patterns.items()
    }
    for name, size in (("uniform", "64B"), *((n, SIZE) for n in ("uniform", *APPLICATIONS))):
        run = simulate(replace(design, load=10 / speed, message_size=size, **patterns[name]))
        found[f"{name}{' 64 B' * (size != SIZE)} latency, ns"] = run.to_dict()["network_latency_ns"]
    best = (
        collective(design, sizes=SIZE).groupby("operation", sort=False)["completion_time_ns"].min()
    )
    return found | {f"{operation} time, ns": time for operation, time in best.items()}


def verdict(title, table):
    merit = table.apply(lambda row: row if row.name.endswith("Gb/s") else 1 / row, axis=1)
    ratios = merit[BUSES].max(axis=1) / merit[RIVALS].max(axis=1)
    groups = {"wins": ratios[ratios > TIE], "loses": 1 / ratios[ratios < 1 / TIE]}
    lines = [f"**{title}**, of {len(ratios)} cases:", ""]
    for verb, own in groups.items():
        names = [f"{name.split(',')[0]} ({ratio:.1f} ×)" for name, ratio in own.items()]
        lines.append(
            f"- It {verb} {len(own)}: {', '.join(names)}." if names else f"- It {verb} none."
        )
    return "\n".join([*lines, f"- It ties {len(ratios) - sum(map(len, groups.values()))}."])


def markdown(table):
    rows = [["", *(f"`{name}`" for name in table)], ["---", *["--:"] * len(table.columns)]]
    for name, row in table.iterrows():
        rows.append([name, *(f"{v:,.0f}" if v >= 100 or v % 1 == 0 else f"{v:.3g}" for v in row)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    designs = {name: idle(name) for name in (*BUSES, *RIVALS)}
    parts = {name: design.network.parts for name, design in designs.items()}
    hardware, tables = pd.DataFrame({name: own._asdict() for name, own in parts.items()}), {}
    for title, price in PRICES.items():
        speeds = {name: BANDWIDTH * price(parts["2d"]) / price(parts[name]) for name in designs}
        found = {name: cases(replace(designs[name], bandwidth=speeds[name])) for name in designs}
        tables[title] = pd.DataFrame(found), pd.DataFrame(speeds, ["link speed, Gb/s"]) / 1e9
    verdicts = "\n\n".join(verdict(title, table) for title, (table, _) in tables.items())
    sections = [f"\n## {t}\n\n{markdown(pd.concat(own[::-1]))}\n" for t, own in tables.items()]
    PAGE.write_text(
        OPENING.format(verdicts=verdicts, hardware=markdown(hardware)) + "".join(sections)
    )


if __name__ == "__main__":
    main()
