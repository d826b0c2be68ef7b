"""Our own queueing theory and our own simulator, as priors."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.design import Design, cached
from somebus_sim.design.modes import OPEN, SHARED_MEMORY
from somebus_sim.experiments.priors.sources import (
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
from somebus_sim.support.running.runner import Runner
from somebus_sim.theory.analysis import analyze, measures_of
from somebus_sim.theory.approximate import approximate, merged
from somebus_sim.theory.network import Network, network_of

FIELDS = tuple(field.name for field in fields(Design))
# The fields that the theory solves for many values at once, and a valid value of each.
WORKLOAD_FIELDS = {"load": 0, "threads": 1, "t_over_r": 1}

# A run of finite length has a finite latency even at saturation, where theory has none. So a
# heavier load gets the estimate for this utilization, and the model learns the rest.
_MAX_UTILIZATION = 0.97
_EXACT_LOADS = 24  # a design with more loads is solved at so many, and interpolated between them
_REPLICATIONS = 2  # an estimate need not be precise


class Theory(Source):
    """Queueing theory: `analyze`, arranged to solve many designs quickly.

    Args:
        attachments: The traffic matrices and placements that the designs name.
    """

    kind = "theory"
    inputs = FIELDS

    def __init__(self, attachments: Mapping[str, Any]) -> None:
        self._attachments = attachments

    @property
    def description(self) -> str:
        """Its name."""
        return "the theory"

    def results(self, designs: pd.DataFrame, runner: Runner) -> Results:
        """Solve each network once, for all the workloads that the designs put on it."""
        attachments = Attachments.from_record(self._attachments)
        names = [*MEASURES, UTILIZATION]
        values = np.full((len(designs), len(names)), np.nan)
        first_fault = ""
        for network_fields, rows in _by_network(designs):
            try:
                with held_warnings():
                    design = _design_of(network_fields, attachments)
                    solved = _solved(design, designs, rows)
            except InputError as error:
                first_fault = first_fault or str(error)
                continue
            for name, column in solved.items():
                values[rows, names.index(name)] = column
        return Results(pd.DataFrame(values, columns=names), first_fault)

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
    names = [name for name in measured if name in (*MEASURES, "throughput") or "latency_p" in name]
    return {name: measured[name] for name in names}


def _design_of(row: Row, attachments: Attachments) -> Design:
    """Build a design. One that has a load and no mode is in open mode."""
    if "nodes" not in row and "shape" not in row:
        raise InputError("a design needs its nodes, as in `mapping='nodes=side^2'`")
    given = {name: value for name, value in row.items() if not pd.isna(value)}
    if "load" in given:
        given.setdefault("mode", OPEN)
    return Design(**without_left_out(attachments.resolve(given)))


def _by_network(designs: pd.DataFrame) -> Iterator[tuple[Row, np.ndarray]]:
    """Yield the fields and the rows of each group of designs that differ only in workload."""
    workload = {name: value for name, value in WORKLOAD_FIELDS.items() if name in designs}
    networks = designs.assign(**workload)
    # The theory remembers the flows of the last few shapes, so like ones should follow each other.
    names = sorted(networks, key=lambda name: name not in ("topology", "nodes", "pattern"))
    groups = list(networks.groupby(names, dropna=False).indices.values())
    first_rows = networks.iloc[[rows[0] for rows in groups]]
    yield from zip(rows_of(first_rows), groups, strict=True)


def _solved(design: Design, designs: pd.DataFrame, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the measures of `design` under the workloads of some rows."""
    if design.is_open:
        return _solved_open(design, designs["load"].to_numpy(float)[rows])
    threads = designs["threads"].to_numpy(float)[rows]
    if design.mode == SHARED_MEMORY:
        return _solved_one_by_one(design, threads)
    t_over_r = designs["t_over_r"].to_numpy(float)[rows]
    network = _merged_network(design)
    solution = approximate(network, design, threads, t_over_r)
    busiest_channel = solution.utilization[:, network.is_channel].max(axis=1)
    return measures_of(network, design, solution, threads) | {UTILIZATION: busiest_channel}


def _solved_one_by_one(design: Design, threads: np.ndarray) -> dict[str, np.ndarray]:
    counts, count_of = np.unique(threads, return_inverse=True)
    analyses = [analyze(replace(design, threads=int(count))) for count in counts]
    solved = {}
    for name in MEASURES:
        solved[name] = np.array([getattr(analysis, name) for analysis in analyses])[count_of]
    return solved


@cached(256)
def _merged_network(design: Design) -> Network:
    return merged(network_of(design), design)


def _solved_open(design: Design, loads: np.ndarray) -> dict[str, np.ndarray]:
    saturation_load = analyze(design).saturation_load
    utilization = loads / saturation_load
    capped = utilization.clip(max=_MAX_UTILIZATION)
    knots = np.unique(capped)
    if len(knots) > _EXACT_LOADS:
        # They lie closer together near the ends, as Chebyshev's nodes do.
        knots = _MAX_UTILIZATION * np.sin(np.linspace(0, np.pi / 2, _EXACT_LOADS)) ** 2
    analyses = [analyze(replace(design, load=float(knot * saturation_load))) for knot in knots]

    solved = {UTILIZATION: utilization}
    for name in OPEN_MEASURES:
        values = np.array([getattr(analysis, name) for analysis in analyses])
        # A wait grows as 1 / (1 − utilization), so this product is nearly a straight line.
        solved[name] = np.interp(capped, knots, values * (1 - knots)) / (1 - capped)
    return solved
