"""The options that describe a SOME-Bus machine and a run of it, and how measures are shown."""

from pathlib import Path
from typing import Annotated

from typer import Option

from somebus_sim.names import UTILIZATIONS, label

THREADS = "Messages that each node starts with."
T_OVER_R = "Mean transfer time T over mean service time R."
SERVICE_TIME = "R, in cycles."
HOT_SIZE = "The hot region's share of the nodes."
HOT_SHARE = "The share of the messages that aim at it."
PATTERNS = (
    "uniform, hot-region, bit-reverse, perfect-shuffle, bit-complement, transpose, tornado or "
    "neighbor."
)

Nodes = Annotated[int | None, Option(help="Processors; a square number in 2d.", show_default="64")]
Pattern = Annotated[str, Option(help=PATTERNS)]
Mode = Annotated[str, Option(help="asynchronous or client-server.")]
Topology = Annotated[str, Option(help="2d or 1d.")]
Preset = Annotated[str, Option(help="architecture, or opnet to imitate the published runs.")]
Transfer = Annotated[
    str | None,
    Option(help="Transfer times: uniform, exponential or constant.", show_default="the preset's"),
]
Bypass = Annotated[bool, Option(help="Let messages cut through the corner node.")]
Traffic = Annotated[
    Path | None, Option(help="A matrix of weights, a row a source, in place of a pattern.")
]

Cycles = Annotated[int | None, Option(help="Cycles to measure.", show_default="by design")]
Warmup = Annotated[int | None, Option(help="Cycles to run first.", show_default="by design")]
Replications = Annotated[int | None, Option(help="Independent runs to average.", show_default="8")]
Precision = Annotated[
    str | None, Option(help="Add replications until every interval is this tight, as in 1%.")
]
MaxReplications = Annotated[
    int | None, Option(help="The budget of --precision.", show_default="500")
]
Engine = Annotated[str, Option(help="compiled, or simpy for the slow reference.")]


def measure_label(name: str) -> str:
    return label(name) if name in UTILIZATIONS else f"{label(name)}, cycles"


def measure_text(name: str, value: float) -> str:
    if 0 < value < 0.001:
        return f"{value:.2g}"
    return f"{value:.4f}" if name in UTILIZATIONS or 0 < value < 1 else f"{value:,.2f}"
