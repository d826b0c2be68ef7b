"""Independent runs of a design in a closed mode, and the statistics over them."""

import math
import pkgutil
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from somebus_sim.designs.design import Design, Portable
from somebus_sim.designs.patterns import is_regular
from somebus_sim.names import MEASURES
from somebus_sim.rules import measures
from somebus_sim.rules.chance import Chance
from somebus_sim.rules.measures import Tally
from somebus_sim.rules.queues import Window
from somebus_sim.rules.routing import server_name
from somebus_sim.support.errors import InputError, counted
from somebus_sim.support.running.runner import Runner
from somebus_sim.theory.analysis import utilization_bound
from somebus_sim.theory.network import network_of
from somebus_sim.theory.spans import default_spans

ENGINES = {"compiled": "compiled", "simpy": "reference"}
_FEWEST_DELIVERIES = 10  # in a replication
_DRIFT, _RUNS_AT_ONCE = 0.01, 64


def half_width(samples: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return the half-width of Student's t confidence interval for the mean of each column."""
    spread = samples.std(axis=0, ddof=1) / math.sqrt(len(samples))
    return stdtrit(len(samples) - 1, (1 + confidence) / 2) * spread


def drifts(changes: np.ndarray) -> bool:
    """Say whether the runs' relative changes between two halves are significant, and above 1%."""
    if len(changes) < 2:
        return False
    threshold = np.maximum(half_width(changes, 0.9999), _DRIFT)
    return bool((abs(changes.mean(axis=0)) > threshold).any())


def check_deliveries(deliveries: float, cycles: float) -> None:
    """Raise `InputError` if a replication delivered too few messages to be measured."""
    if deliveries < _FEWEST_DELIVERIES:
        raise InputError(
            f"a run of {cycles:,.0f} cycles is too short to measure this design: it delivered "
            f"only {deliveries:.0f} messages; raise cycles"
        )


class Replications:
    """A growing set of independent runs of one design, and their pooled counts.

    Attributes:
        servers: Three rows with each server's busy cycles, waiting cycles and visits.
        histogram: The number of latencies in each bin of `latency_bin`.
        corners: The number of messages that reached a corner node and might have cut through it.
        cuts: The number of those that did.
    """

    measures = MEASURES

    def __init__(
        self,
        design: Design,
        warmup: int | None,
        cycles: int | None,
        seed: int,
        engine: str,
        workers: int,
    ) -> None:
        spans = default_spans(design)
        warmup, measured = spans.warmup if warmup is None else warmup, cycles or spans.cycles
        if measured < 2 * spans.round_time and (cycles or not design.rules.services):
            raise InputError(
                f"a run of {counted(measured, 'cycle')} is too short to measure this design, "
                f"whose messages take {spans.round_time:,.0f} to go round; raise cycles"
            )
        self.design, self.window = design, Window(float(warmup), float(warmup + measured))
        self.settling, self._seed = spans.settling, seed
        self._engine, self._runner = engine, Runner(workers)
        self._runs: list[list[float]] = []
        self._drifts: list[np.ndarray] = []
        self.servers: np.ndarray = np.zeros((3, 1))
        self.histogram = np.zeros(measures.LATENCY_BINS, np.int64)
        self.corners = self.cuts = 0

    @property
    def samples(self) -> np.ndarray:
        """The measures, with a row for each run and a column for each of `MEASURES`."""
        return np.array(self._runs)

    def extend(self, count: int) -> None:
        """Run further replications until there are `count` in all."""
        work = partial(_run, Portable.of(self.design), self.window, self._seed, self._engine)
        for first in range(len(self._runs), count, _RUNS_AT_ONCE):
            for tallies in self._runner.map(work, range(first, count)[:_RUNS_AT_ONCE], ""):
                self._add(*tallies)

    def _add(self, half: Tally, whole: Tally) -> None:
        found = measures.measure(whole, self.design.rules.waits_by_node)
        check_deliveries(whole.totals["deliveries"], whole.now - self.window.opens)
        self._runs.append([found[name] for name in MEASURES])
        first, both = _sums(half), _sums(whole)
        self._drifts.append(2 * (both - 2 * first) / np.maximum(both, 1e-300))
        servers = np.concatenate([whole.processors, whole.channels])
        self.servers = self.servers + [servers[name] for name in ("busy", "waited", "visits")]
        self.histogram += whole.histogram
        self.corners += int(whole.totals["corners"])
        self.cuts += int(whole.totals["cuts"])

    def is_settled(self) -> bool:
        """Say whether the runs appear to have reached the steady state.

        A slow transient shows no drift within a short window. So the warm-up must also be long
        enough by queueing theory, and the utilization must respect its theoretical bound.
        """
        design, (opens, closes) = self.design, self.window
        if opens + 0.05 * (closes - opens) < 0.3 * self.settling:
            return False
        if not is_regular(design):  # messages may leak slowly from one part to another
            busy = self.samples[:, MEASURES.index("processor_utilization")].mean()
            if busy > 1.05 * utilization_bound(network_of(design), design):
                return False
        return not drifts(np.array(self._drifts))

    def summary(self) -> dict[str, Any]:
        """Return the fields of the `Result` that the runs decide."""
        design, samples, cycles = self.design, self.samples, self.window.closes - self.window.opens
        servers, unit = (
            self.servers / [[cycles * len(samples)], [1], [1]],
            measures.latency_unit(design),
        )
        widths = half_width(samples).tolist() if len(samples) > 1 else []
        return {
            **dict(zip(MEASURES, samples.mean(axis=0).tolist(), strict=True)),
            **{
                f"latency_p{percent}": measures.latency_percentile(
                    self.histogram, unit, percent / 100
                )
                for percent in (50, 90, 95, 99)
            },
            "half_widths": dict(zip(MEASURES, widths, strict=False)),
            "throughput": float(servers[2, : design.nodes].sum() / len(samples) / cycles),
            "cut_through_share": self.cuts / max(self.corners, 1),
            "bottleneck": server_name(design, servers[0].argmax()),
            "bottleneck_utilization": float(servers[0].max()),
            "_servers": servers,
        }


def _run(packed: Portable, window: Window, seed: int, engine: str, number: int) -> list[Tally]:
    """Run one replication, and return its counts halfway through the window and at its end."""
    design, kind = packed.unpack(), pkgutil.resolve_name(f"somebus_sim.engines.{ENGINES[engine]}")
    machine = kind.Machine(design, Chance(design, seed, number), window)
    return [machine.run(sum(window) / 2), machine.run(window.closes)]


def _sums(tally: Tally) -> np.ndarray:
    busy = [tally.busy(servers).sum() for servers in (tally.processors, tally.channels)]
    return np.array([*busy, tally.totals["latency"]])
