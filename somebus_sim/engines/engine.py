"""What all engines have in common."""

from abc import ABC, abstractmethod
from pathlib import Path

import simpy

from somebus_sim.design.design import Design
from somebus_sim.design.servers import link_count
from somebus_sim.engines.kernel.events import NEVER
from somebus_sim.engines.kernel.servers import Server, Usage, server_records
from somebus_sim.engines.seam import Journey, Message, State, Workload

_PACKAGE = Path(__file__).parents[1]
INLINED_CODE = (_PACKAGE / "engines", _PACKAGE / "workloads")
"""The folders whose code is compiled into an engine's loop. Numba's cache must watch them."""


class Engine(ABC):
    """One replication of a workload on a network."""

    @abstractmethod
    def run(self, until: float = NEVER) -> None:
        """Simulate up to the cycle `until`, or by default to the end of the workload."""

    @abstractmethod
    def link_usage(self, now: float) -> Usage:
        """Return how the links were used, from the opening of the window up to `now`."""

    def corner_counts(self) -> tuple[int, int]:
        """Return how many measured messages could have cut through a corner, and how many did."""
        return 0, 0


class CompiledEngine(Engine):
    """An engine whose loop Numba compiles, and whose links are first-come, first-served."""

    def __init__(self, design: Design, workload: Workload) -> None:
        self.design = design
        self.workload = workload
        self.window = workload.window
        self.links = server_records(link_count(design), workload.window)

    @abstractmethod
    def run_burst(self, state: State, until: float) -> None:
        """Process events until the workload needs upkeep, or none is left before `until`."""

    def run(self, until: float = NEVER) -> None:
        """Run one burst after another."""
        for state in self.workload.bursts(until):
            self.run_burst(state, until)

    def link_usage(self, now: float) -> Usage:
        """Return the links' usage."""
        return Usage.of(self.links, self.window, now)


class SimpyEngine(Engine):
    """An engine on SimPy, whose links are first-come, first-served."""

    def __init__(self, design: Design, workload: Workload) -> None:
        self.design = design
        self.window = workload.window
        self.links = [Server() for _ in range(link_count(design))]
        self.env = simpy.Environment()
        self._workload_end = workload.start_processes(self.env, self)

    @abstractmethod
    def carry(self, message: Message) -> Journey:
        """Carry a message, and return when it starts on its last link and when it has arrived."""

    def run(self, until: float = NEVER) -> None:
        """Run SimPy's environment."""
        if until == NEVER:
            self.env.run(self._workload_end)
        elif until > self.env.now:
            self.env.run(until)

    def link_usage(self, now: float) -> Usage:
        """Return the links' usage."""
        return Usage.of(self.links, self.window, now)
