"""Independent runs of one design, and the statistics over them."""

import math
import pkgutil
from functools import partial

import numpy as np
from scipy.special import stdtrit

from somebus_sim.designs.design import Design, Portable
from somebus_sim.names import MEASURES
from somebus_sim.rules import measures
from somebus_sim.rules.chance import Chance
from somebus_sim.rules.measures import Tally
from somebus_sim.rules.queues import Window
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import Runner

ENGINES = {"compiled": "compiled", "simpy": "reference"}
_FEWEST_DELIVERIES = 10  # in a replication
_DRIFT, _RUNS_AT_ONCE = 0.01, 64


def half_width(samples: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return the half-width of Student's t confidence interval for the mean of each column."""
    spread = samples.std(axis=0, ddof=1) / math.sqrt(len(samples))
    return stdtrit(len(samples) - 1, (1 + confidence) / 2) * spread


class Replications:
    """A growing set of independent runs of one design, and their pooled counts.

    Attributes:
        servers: Three rows with each server's busy cycles, waiting cycles and visits.
        histogram: The number of latencies in each bin of `latency_bin`.
        corners: The number of messages that reached a corner node and might have cut through it.
        cuts: The number of those that did.
    """

    def __init__(
        self, design: Design, window: Window, seed: int, engine: str, workers: int
    ) -> None:
        self.design, self.window, self._seed = design, window, seed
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
        if (deliveries := whole.totals["deliveries"]) < _FEWEST_DELIVERIES:
            raise InputError(
                f"a run of {whole.now - self.window.opens:,.0f} cycles is too short to measure "
                f"this design: it delivered only {deliveries} messages; raise cycles"
            )
        self._runs.append([found[name] for name in MEASURES])
        first, both = _sums(half), _sums(whole)
        self._drifts.append(2 * (both - 2 * first) / np.maximum(both, 1e-300))
        servers = np.concatenate([whole.processors, whole.channels])
        self.servers = self.servers + [servers[name] for name in ("busy", "waited", "visits")]
        self.histogram += whole.histogram
        self.corners += int(whole.totals["corners"])
        self.cuts += int(whole.totals["cuts"])

    def drifts(self) -> bool:
        """Say whether the window's two halves differ significantly, and by more than 1%."""
        if len(self._drifts) < 2:
            return False
        drifts = np.array(self._drifts)
        threshold = np.maximum(half_width(drifts, 0.9999), _DRIFT)
        return bool((abs(drifts.mean(axis=0)) > threshold).any())


def _run(packed: Portable, window: Window, seed: int, engine: str, number: int) -> list[Tally]:
    """Run one replication, and return its counts halfway through the window and at its end."""
    design, kind = packed.unpack(), pkgutil.resolve_name(f"somebus_sim.engines.{ENGINES[engine]}")
    machine = kind.Machine(design, Chance(design, seed, number), window)
    return [machine.run(sum(window) / 2), machine.run(window.closes)]


def _sums(tally: Tally) -> np.ndarray:
    busy = [tally.busy(servers).sum() for servers in (tally.processors, tally.channels)]
    return np.array([*busy, tally.totals["latency"]])
