"""Runs in open mode: how long they last, their replications, and their `Result`."""

import math
import pkgutil
from functools import partial
from typing import Any

import numpy as np

from somebus_sim.designs.design import Design, Portable
from somebus_sim.names import OPEN_MEASURES
from somebus_sim.rules.open_load import Counts, load_of, node_loads, percentiles
from somebus_sim.rules.routing import server_name
from somebus_sim.runs.replications import ENGINES, check_deliveries, drifts, half_width
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner
from somebus_sim.theory.open_network import solve_open
from somebus_sim.theory.spans import MAX_CYCLES, rounded_up

_MESSAGES = 40_000  # the fewest that a replication measures by default
_MOST_VISITS = 20_000_000  # to links, by default, unless crossing the network takes more
_LARGEST_BACKLOG = 2_000_000  # messages, in a saturated run
_RUNS_AT_ONCE = 64


def open_spans(design: Design) -> tuple[int, int]:
    """Return the default warm-up and the default cycles to measure."""
    offered = node_loads(design).sum()
    if offered * MAX_CYCLES < 100 * design.message_size:
        raise InputError(f"a load of {design.load:g} gives too few messages to measure; raise it")
    solved, rate = solve_open(design), offered / design.message_size
    crossing = solved.idle_latency
    affordable = max(_MOST_VISITS / solved.link_visits / rate, 15 * crossing)
    settling = 5 * crossing + (0 if solved.is_saturated else 4 * solved.relaxation)
    cycles = max(_MESSAGES / rate, 4 * settling)
    return rounded_up(min(settling, affordable / 3)), rounded_up(min(cycles, 2 * affordable / 3))


def new_machine(design: Design, engine: str, counts: Counts, *draws: Any) -> Any:
    """Return an engine's machine for a design. `draws` are the other arguments of `load_of`."""
    kind = pkgutil.resolve_name(f"somebus_sim.engines.open_{ENGINES[engine]}")
    return kind.Machine(design.network.routes, load_of(design, *draws), counts)


class OpenReplications:
    """A growing set of independent runs of an open design, and their pooled counts."""

    measures = OPEN_MEASURES

    def __init__(
        self,
        design: Design,
        warmup: int | None,
        cycles: int | None,
        seed: int,
        engine: str,
        workers: int,
    ) -> None:
        self.design, self._solved, usual = design, solve_open(design), open_spans(design)
        opens, cycles = usual[0] if warmup is None else warmup, cycles or usual[1]
        if self._solved.is_saturated:  # the queues grow for as long as the run lasts
            growth = (self._solved.utilization - 1).clip(0).sum() / design.message_size
            longest = max(_LARGEST_BACKLOG / max(growth, 1e-9), 3 * self._solved.idle_latency)
            opens = min(opens, math.ceil(longest / 3))
            cycles = min(cycles, math.ceil(longest - opens))
        self.window = (opens, opens + cycles)
        self._work = partial(_run, Portable.of(design), self.window, seed, engine)
        self._runner = Runner(workers)
        self._runs: list[list[float]] = []
        self._halves: list[np.ndarray] = []
        self._links: Any = 0
        self._histogram: Any = 0

    @property
    def has_latency(self) -> bool:
        """Whether the run is so long that its latency is the network's, not the run's own."""
        return self.window[1] >= 2 * self._solved.relaxation + 3 * self._solved.idle_latency

    @property
    def samples(self) -> np.ndarray:
        """The measures, with a row for each run. Those that it cannot know are NaN."""
        return np.array(self._runs) * ([1, 1, 1] if self.has_latency else [1, np.nan, np.nan])

    @property
    def settling(self) -> float:
        """A warm-up that is long enough."""
        return 4 * self._solved.relaxation + 5 * self._solved.idle_latency

    def extend(self, count: int) -> None:
        """Run further replications until there are `count` in all."""
        cycles = self.window[1] - self.window[0]
        for first in range(len(self._runs), count, _RUNS_AT_ONCE):
            numbers = range(first, count)[:_RUNS_AT_ONCE]
            for links, halves, histogram in self._runner.map(self._work, numbers, ""):
                if not self._solved.is_saturated:
                    check_deliveries(halves["messages"].sum(), cycles)
                (busy, waited, visits), messages = links.sum(axis=1), halves["messages"].sum()
                latency = halves["latency"].sum() / max(messages, 1)
                self._runs.append(
                    [busy / links.shape[1] / cycles, waited / max(visits, 1), latency]
                )
                self._halves.append(halves)
                self._links, self._histogram = self._links + links, self._histogram + histogram

    def is_settled(self) -> bool:
        """Say whether the warm-up suffices in theory, and the latency shows no drift."""
        opens, closes = self.window
        if not self.has_latency or opens + 0.05 * (closes - opens) < 0.25 * self.settling:
            return False
        halves = np.array(self._halves)
        early, late = (halves["latency"] / np.maximum(halves["messages"], 1)).T
        return not drifts((2 * (late - early) / (late + early))[:, None])

    def summary(self) -> dict[str, Any]:
        """Return the fields of the `Result` that the runs decide."""
        design, solved, samples = self.design, self._solved, self.samples
        cycles, halves = len(samples) * (self.window[1] - self.window[0]), np.array(self._halves)
        known = 1 if self.has_latency else math.nan
        servers = self._links / [[cycles], [known], [1]]
        busiest = solved.busiest if solved.is_saturated else servers[0].argmax()
        widths = half_width(samples).tolist() if len(samples) > 1 else []
        broadcasts = halves["broadcasts"].sum() or math.nan
        return {
            **dict(zip(OPEN_MEASURES, samples.mean(axis=0).tolist(), strict=True)),
            **dict.fromkeys(
                ("processor_utilization", "input_waiting_time", "cut_through_share"), math.nan
            ),
            **{name: known * value for name, value in percentiles(self._histogram).items()},
            "half_widths": dict(zip(OPEN_MEASURES, widths, strict=False)),
            "throughput": float(
                halves["messages"].sum() * design.message_size / design.nodes / cycles
            ),
            "broadcast_latency": float(known * halves["broadcast_latency"].sum() / broadcasts),
            "saturated": solved.is_saturated,
            "saturation_load": solved.saturation_load,
            "bottleneck": server_name(design, busiest),
            "bottleneck_utilization": float(servers[0, busiest]),
            "_servers": servers,
        }


def _run(
    packed: Portable, window: tuple[int, int], seed: int, engine: str, number: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run one replication, and return its use of the links, its arrivals and their histogram."""
    design, (opens, closes) = packed.unpack(), window
    machine = new_machine(design, engine, counts := Counts.empty(design, *window), seed, number)
    machine.run(opens)
    before = counts.link_use(opens)
    machine.run(closes)
    return counts.link_use(closes) - before, counts.halves, counts.histogram
