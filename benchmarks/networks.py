"""The switched networks beside BookSim2, and the time and memory of large runs.

Usage: networks.py [accuracy | others | speed | sizes]... `others` and `speed` need the program
`booksim` on the PATH.
"""

import itertools
import math
import multiprocessing
import re
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATA, run_parts, somebus

from somebus_sim import Design, analyze, simulate

OUT = Path(tempfile.mkdtemp())
SMALL_BUFFERS = "num_vcs=4 vc_buf_size=8 input_speedup=1 hold_switch_for_packet=0"


def _booksim(design, more=""):
    """Return BookSim2's latency less one cycle, the cycles that it ran, and its seconds."""
    side, bits = math.isqrt(design.nodes), design.nodes.bit_length() - 1
    network = {
        "mesh": f"mesh k={side} n=2 routing_function=dim_order",
        "torus": f"torus k={side} n=2 routing_function=dim_order",
        "hypercube": f"mesh k=2 n={bits} routing_function=dim_order",
        "flattened-butterfly": f"flatfly k={side} n=2 c=1 x={side} y={side} xr=1 yr=1 "
        "routing_function=ran_min",
        "fat-tree": f"fattree k=4 n={bits // 2} routing_function=nca",
        "crossbar": f"fly k={design.nodes} n=1 routing_function=dest_tag",
    }[design.topology]
    pattern = {"bit-complement": "bitcomp", "perfect-shuffle": "shuffle"}.get(design.pattern)
    options = (
        f"topology={network} traffic={pattern or design.pattern} "
        f"packet_size={design.message_size} injection_rate={design.load} {more}"
    )
    started, command = time.perf_counter(), ["booksim", DATA / "booksim/reference.cfg"]
    text = subprocess.run([*command, *options.split()], capture_output=True, text=True).stdout
    latency = float(re.findall(r"Packet latency average = (\S+)", text)[-1]) - 1
    return latency, int(re.search(r"Time taken is (\d+)", text)[1]), time.perf_counter() - started


def _errors(name, ours, theirs):
    errors = (100 * abs(ours / theirs - 1)).dropna()
    print(
        f"{name}, {len(errors)} rows: median {errors.median():.2f}%, 90th percentile "
        f"{errors.quantile(0.9):.1f}%, worst {errors.max():.1f}%"
    )


def accuracy():
    rows = pd.read_csv(DATA / "booksim/reference.csv")
    designs = [
        Design(mode="open", hop_delay=4, **d) for d in rows.loc[:, :"load"].to_dict("records")
    ]
    ours, theory = (pd.Series(f(d).network_latency for d in designs) for f in (simulate, analyze))
    _errors("Generous routers", ours, rows["network_latency"])
    _errors("Small buffers", ours, rows["latency_small_buffers"])
    _errors("Theory against our simulation", theory, ours)
    shares = pd.Series(d.load / analyze(d).saturation_load for d in designs)
    for level, own in rows.groupby(pd.cut(shares, [0, 0.25, 0.55, 1]), observed=True):
        small = own["latency_small_buffers"]
        _errors(f"Small buffers at {level} of saturation", ours[own.index], small)
    print((rows["latency_small_buffers"] / ours).groupby(rows["topology"]).max().round(1))


def others():
    """Sizes, patterns and loads that the reference table lacks, on the program itself."""
    topologies = ("mesh", "torus", "hypercube", "flattened-butterfly", "fat-tree", "crossbar")
    patterns, rows = ("uniform", "bit-complement", "perfect-shuffle", "tornado", "neighbor"), []
    for topology, pattern, (nodes, size, share) in itertools.product(
        topologies, patterns, ((16, 8, 0.6), (256, 2, 0.3))
    ):
        options = {"topology": topology, "nodes": nodes, "pattern": pattern, "message_size": size}
        bound = analyze(Design(mode="open", load=0, **options)).saturation_load
        design = Design(mode="open", load=round(share * bound, 3), hop_delay=4, **options)
        theirs = _booksim(design, "sample_period=500" if nodes > 16 else "")[0]
        rows.append(options | {"ours": simulate(design).network_latency, "theirs": theirs})
    table = pd.DataFrame(rows).eval("error = abs(ours / theirs - 1)")
    _errors("Other designs", table["ours"], table["theirs"])
    print(table.nlargest(6, "error"))


def speed():
    for size, (name, more) in itertools.product(
        (4, 16), {"generous": "", "small": SMALL_BUFFERS}.items()
    ):
        design = Design(
            topology="mesh", nodes=64, mode="open", load=0.35, message_size=size, hop_delay=4
        )
        _, cycles, theirs = _booksim(design, f"{more} sample_period=10000")
        times = []
        for _ in range(6):  # the first loads the compiled code
            started = time.perf_counter()
            simulate(design, cycles=cycles - 10_000, warmup=10_000, replications=1)
            times.append(time.perf_counter() - started)
        ours = np.median(times[1:])
        print(
            f"{size} flits, {name} buffers, {cycles:,} cycles: BookSim2 {theirs:.1f} s, ours "
            f"{1000 * ours:.0f} ms, {theirs / ours:.0f} times as fast"
        )


def _write_traces():
    draw = np.random.default_rng(0)
    for count in (10**6, 10**7):
        packets = np.zeros(count, "u8,u4,u4,u1,u1,u1,u1,u1,u4")
        numbers, ends = np.arange(count), draw.integers(0, 64, (2, count))
        for name, values in zip(
            packets.dtype.names, (numbers, numbers, 0, 2, *ends, 0, 1, numbers + 5000), strict=True
        ):
            packets[name] = values
        head = struct.pack("<If30sBxQQII8x", 0x484A5455, 1, b"random", 64, count, count, 0, 0)
        (OUT / f"{count}.tra").write_bytes(head + packets.tobytes())
    table = pd.DataFrame(
        {"id": numbers, "time": numbers, "source": ends[0], "destination": ends[1]}
    )
    table = table[: 10**6].assign(bytes=72, after=table["id"].shift(5000).astype("Int64"))
    table.to_csv(OUT / "1000000.csv", index=False)


def sizes():
    # A child starts with its parent's peak memory, so the traces are made elsewhere.
    (writer := multiprocessing.get_context("fork").Process(target=_write_traces)).start()
    writer.join()
    for command in (
        *(
            f"trace {OUT}/{name} --topology mesh"
            for name in ("1000000.tra", "10000000.tra", "1000000.csv")
        ),
        "simulate --topology torus --nodes 4096 --mode open --load 0.08",
        "simulate --topology torus --nodes 4096 --mode open --load 1 --replications 2",
        "simulate --topology torus --nodes 4096 --mode client-server --t-over-r 0.05",
    ):
        print("{}: {:.1f} s, {:.2f} GB".format(command, *somebus(*command.split())))


if __name__ == "__main__":
    run_parts(accuracy, others, speed, sizes)
