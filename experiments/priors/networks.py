"""Our own queueing theory and our own simulator, as priors."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
from joblib import delayed

from somebus_sim.booksim.traffic import PLAIN_PATTERNS
from somebus_sim.design.design import Design
from somebus_sim.design.modes import OPEN
from somebus_sim.design.router import DEFAULT_BUFFER
from somebus_sim.experiments.priors.sources import (
    PROCESSOR_UTILIZATION,
    UTILIZATION,
    DesignByDesign,
    Results,
    Row,
    Source,
    rows_of,
)
from somebus_sim.experiments.simulators.attachments import Attachments
from somebus_sim.experiments.simulators.networks import without_left_out
from somebus_sim.names import MEASURES, OPEN_MEASURES
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import InputError, held_warnings
from somebus_sim.support.running.runner import Runner, threads_for
from somebus_sim.theory.analysis import analyze, measures_of
from somebus_sim.theory.approximate import approximate, merged
from somebus_sim.theory.network import network_of

FIELDS = tuple(field.name for field in fields(Design))
# The fields that the theory solves for many values at once, and a valid value of each.
WORKLOAD_FIELDS = {"load": 0, "threads": 1, "t_over_r": 1}

# A run of finite length has a finite latency even at saturation, where theory has none. So a
# heavier load gets the estimate for this utilization, and the model learns the rest.
_MAX_UTILIZATION = 0.97
# An open network is solved at these utilizations, and interpolated between them. They lie
# closer together near the ends, as Chebyshev's nodes do.
_GRID = _MAX_UTILIZATION * np.sin(np.linspace(0, np.pi / 2, 32)) ** 2
_MAX_NETWORKS = 2048  # that the theory remembers
_REPLICATIONS = 2  # an estimate need not be precise
_MISS_TIME = "miss_time"  # a measure of shared memory alone
_SIMULATED = (*MEASURES, _MISS_TIME, "throughput")  # besides the percentiles of the latency
_NEEDS_NODES = "a design needs its nodes, as in `mapping='nodes=side^2'`"

Workloads = dict[str, np.ndarray]


class Theory(Source):
    """Queueing theory: `analyze`, arranged to solve many designs quickly.

    Args:
        attachments: The traffic matrices and placements that the designs name.
    """

    kind = "theory"
    inputs = FIELDS

    def __init__(self, attachments: Mapping[str, Any]) -> None:
        self._attachments = attachments
        self._solvers: dict[str, _Solver] = {}

    @property
    def description(self) -> str:
        """Its name."""
        return "the theory"

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Solve each network once, for all the workloads that the designs put on it."""
        names = [*MEASURES, _MISS_TIME, UTILIZATION, PROCESSOR_UTILIZATION]
        values = np.full((len(designs), len(names)), np.nan)
        workloads = _workloads_of(designs)
        is_valid = _are_valid(workloads, len(designs))
        first_fault = ""
        if not is_valid.all():
            first_fault = "a load and T/R cannot be negative, and there must be a thread"

        def solve(solver: _Solver, rows: np.ndarray) -> str:
            """Fill in the values of some rows, or return why there are none."""
            try:
                solved = solver.solve({name: each[rows] for name, each in workloads.items()})
            except InputError as error:
                return str(error)
            for name, column in solved.items():
                values[rows, names.index(name)] = column
            return ""

        # Building a network holds the GIL, so all are built before the threads start.
        calls = []
        with held_warnings():
            for network_fields, rows in _by_network(designs, is_valid):
                try:
                    solver = self._solver_for(network_fields)
                except InputError as error:
                    first_fault = first_fault or str(error)
                    continue
                if isinstance(solver, _ClosedSolver):
                    calls.append(delayed(solve)(solver, rows))
                else:  # it is no quicker on a thread, and uses the flows that were just found
                    fault = solve(solver, rows)
                    first_fault = first_fault or fault
            for fault in threads_for(len(designs))(calls):
                first_fault = first_fault or fault
        return Results(pd.DataFrame(values, columns=names), first_fault)

    def _solver_for(self, network_fields: Row) -> "_Solver":
        key = repr(sorted(network_fields.items()))
        solver = self._solvers.get(key)
        if solver is None:
            if len(self._solvers) >= _MAX_NETWORKS:
                self._solvers.clear()
            design = _design_of(network_fields, Attachments.from_record(self._attachments))
            solver = self._solvers[key] = _solver_of(design)
        return solver

    def to_record(self) -> dict[str, Any]:
        """Return the attachments."""
        return {"attachments": self._attachments}


class Simulation(DesignByDesign):
    """Short runs of our simulator. A saturated design has no latency.

    Args:
        attachments: The traffic matrices and placements that the designs name.
        seed: The random seed of every run.
    """

    kind = "simulator"
    inputs = FIELDS

    def __init__(self, attachments: Mapping[str, Any], seed: int) -> None:
        super().__init__()
        self._attachments = attachments
        self._seed = seed

    @property
    def description(self) -> str:
        """Its name."""
        return "the simulator"

    @property
    def run(self) -> Callable[[Row], Row]:
        """A function that simulates one design."""
        return functools.partial(_simulated, Attachments.from_record(self._attachments), self._seed)

    def to_record(self) -> dict[str, Any]:
        """Return the attachments and the seed."""
        return {"attachments": self._attachments, "seed": self._seed}


def _simulated(attachments: Attachments, seed: int, row: Row) -> Row:
    with held_warnings():
        design = _design_of(row, attachments)
        result = Plan(replications=_REPLICATIONS, seed=seed).run(design)
    measured = result.to_dict()
    names = [name for name in measured if name in _SIMULATED or "latency_p" in name]
    return {name: measured[name] for name in names}


def _design_of(row: Row, attachments: Attachments) -> Design:
    """Build a design. One that has a load and no mode is in open mode."""
    if "nodes" not in row and "shape" not in row:
        raise InputError(_NEEDS_NODES)
    given = {name: value for name, value in row.items() if not pd.isna(value)}
    if given.get("pattern") in PLAIN_PATTERNS:  # BookSim2's name for it
        given["pattern"] = PLAIN_PATTERNS[given["pattern"]]
    if "load" in given:
        given.setdefault("mode", OPEN)
    return Design(**without_left_out(attachments.resolve(given)))


def _workloads_of(designs: pd.DataFrame) -> Workloads:
    """Return those of the `WORKLOAD_FIELDS` that the designs have, with NaN for a blank."""
    workloads = {}
    for name in WORKLOAD_FIELDS:
        if name in designs:
            try:
                workloads[name] = designs[name].to_numpy(float)
            except ValueError:
                word = next(each for each in designs[name] if isinstance(each, str))
                raise InputError(f"{name} must be a number, not {word!r}") from None
    return workloads


def _are_valid(workloads: Workloads, count: int) -> np.ndarray:
    is_valid = np.ones(count, bool)
    for name, values in workloads.items():
        least = 1 if name == "threads" else 0
        is_valid &= ~np.isinf(values) & ~(values < least)
    return is_valid


def _by_network(designs: pd.DataFrame, is_valid: np.ndarray) -> Iterator[tuple[Row, np.ndarray]]:
    """Yield the fields and the rows of each group of valid designs that differ only in workload."""
    if designs.columns.empty:
        raise InputError(_NEEDS_NODES)
    positions = np.flatnonzero(is_valid)
    networks = designs.iloc[positions].copy()
    for name, stand_in in WORKLOAD_FIELDS.items():
        if name in networks:
            networks[name] = np.where(networks[name].isna(), np.nan, stand_in)
    if "buffer" in networks.select_dtypes("number"):  # the theory is the same for any size
        networks["buffer"] = np.where(networks["buffer"].isna(), np.nan, DEFAULT_BUFFER)
    # The theory remembers the flows of the last few shapes, so like ones should follow each other.
    names = sorted(networks, key=lambda name: name in ("message_size", "hop_delay"))
    groups = list(networks.groupby(names, dropna=False).indices.values())
    first_rows = networks.iloc[[rows[0] for rows in groups]]
    for network_fields, rows in zip(rows_of(first_rows), groups, strict=True):
        yield network_fields, positions[rows]


class _Solver(Protocol):
    """The theory of one network."""

    def solve(self, workloads: Workloads) -> dict[str, np.ndarray]:
        """Return the results for each of some workloads."""


def _solver_of(design: Design) -> _Solver:
    if design.is_open:
        return _OpenSolver(design)
    if design.is_shared_memory:
        return _SharedMemorySolver(design)
    return _ClosedSolver(design)


class _ClosedSolver:
    """Approximate mean value analysis, with like stations merged."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._network = merged(network_of(design), design)

    def solve(self, workloads: Workloads) -> dict[str, np.ndarray]:
        design = self._design
        network = self._network
        threads = workloads["threads"]
        if design.message_size is None:
            t_over_r = workloads["t_over_r"]
        else:
            t_over_r = np.full(len(threads), design.t_over_r)
        solution = approximate(network, design, threads, t_over_r)
        solved = measures_of(network, design, solution, threads)
        solved[UTILIZATION] = solution.utilization[:, network.is_channel].max(axis=1)
        solved[PROCESSOR_UTILIZATION] = solution.utilization[:, ~network.is_channel].max(axis=1)
        return solved


class _SharedMemorySolver:
    """An analysis for each number of threads."""

    def __init__(self, design: Design) -> None:
        self._design = design

    def solve(self, workloads: Workloads) -> dict[str, np.ndarray]:
        counts, count_of = np.unique(workloads["threads"], return_inverse=True)
        analyses = [analyze(replace(self._design, threads=int(count))) for count in counts]
        solved = {}
        for name in (*MEASURES, _MISS_TIME):
            solved[name] = np.array([getattr(analysis, name) for analysis in analyses])[count_of]
        return solved


class _OpenSolver:
    """An interpolation between analyses, which are made when they are first needed."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._saturation_load = analyze(design).saturation_load
        self._on_grid = np.zeros((len(_GRID), len(OPEN_MEASURES)))
        self._is_solved = np.zeros(len(_GRID), bool)

    def solve(self, workloads: Workloads) -> dict[str, np.ndarray]:
        utilization = workloads["load"] / self._saturation_load
        capped = utilization.clip(max=_MAX_UTILIZATION)
        above = np.searchsorted(_GRID, capped).clip(1, len(_GRID) - 1)
        for knot in np.union1d(above - 1, above):
            if not self._is_solved[knot]:
                self._solve_at(knot)

        solved = {UTILIZATION: utilization}
        for name, values in zip(OPEN_MEASURES, self._on_grid.T, strict=True):
            if name == "channel_utilization":
                solved[name] = np.interp(capped, _GRID, values)
            else:  # a wait grows as 1 / (1 − utilization), so this product is nearly straight
                solved[name] = np.interp(capped, _GRID, values * (1 - _GRID)) / (1 - capped)
        return solved

    def _solve_at(self, knot: int) -> None:
        load = float(_GRID[knot] * self._saturation_load)
        analysis = analyze(replace(self._design, load=load))
        self._on_grid[knot] = [getattr(analysis, name) for name in OPEN_MEASURES]
        self._is_solved[knot] = True
