"""Latency against load, up to each network's saturation, with what each network costs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.design.design import Design, Portable, warn_of_unused
from somebus_sim.design.servers import server_name
from somebus_sim.design.units import in_nanoseconds
from somebus_sim.experiments.networks.load_curves_report import render_curves
from somebus_sim.names import MESSAGE_FIELDS, NETWORK_FIELDS, ROUTER_FIELDS
from somebus_sim.runs.saturation import saturation_load
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import InputError, as_list, check_integer, recording_warnings
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.theory.open_network import solve_open

FILES = ("report.html", "curves.csv", "saturation.csv", "run.json")

_Row = dict[str, Any]

# The design fields that the saturation table always has, and those that it has only if they vary.
_MAIN_FIELDS = ("topology", "nodes", "pattern", "message_size", "hop_delay", "broadcast_share")
_NAMED_FIELDS = (*NETWORK_FIELDS, "buffer")  # these it has if any design has them
_OTHER_FIELDS = (
    *_NAMED_FIELDS,
    *ROUTER_FIELDS,
    "receive_limit",
    "hot_size",
    "hot_share",
    "clock",
    "bandwidth",
    "traffic",
    "placement",
    *MESSAGE_FIELDS,
)

# The loads of a curve run from about 5% to 96% of the saturation load. An exponent above 1 puts
# them closer together at the top, where the curve is steep.
_HIGHEST_LOAD_FRACTION = 0.96
_LARGEST_DISTANCE = 0.97
_SPACING_EXPONENT = 1.7

_KNEE_FACTOR = 3  # at the knee, the latency is this many times that of the idle network
_FIRST_PROBE_LOAD = 0.5
_MAX_PROBE_UTILIZATION = 0.8  # a busier link may already be saturated
_GIGABITS_PER_BYTE = 8e-9


@dataclass(frozen=True)
class LoadCurves:
    """The result of `curves`. Loads are flits per node per cycle, and times are cycles.

    Attributes:
        points: A row for each simulated load, as `sweep` gives them. `curve` is a row of
            `saturation`.
        saturation: A row for each design. `saturation_load` is the highest load that it keeps up
            with, and `bound` is the load that would fill its busiest link. At `knee_load` the
            latency is three times `idle_latency`. The other columns give the hardware.
    """

    points: pd.DataFrame
    saturation: pd.DataFrame


@recording_warnings()
def curves(
    designs: Design | Iterable[Design],
    *,
    points: int = 10,
    replications: int | None = None,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> LoadCurves:
    """Find where each design saturates, and simulate it at rising loads up to there.

    Args:
        designs: One or more designs in open mode, whose own `load` is not used.
        points: The number of loads on each curve.
        replications: The runs to average at each load; by default 8.
        out: A folder for `report.html`, `curves.csv`, `saturation.csv` and `run.json`.
        seed: The random seed.
        workers: The number of processes; by default one for each core.
        progress: A progress callback; see `sweep`.
    """
    given = as_list("designs", designs)
    points = check_integer("points", points, 2, 100)
    if not all(design.is_open for design in given):
        raise InputError("curves need designs in open mode")
    # Designs that differ only in their load have the same curve.
    distinct = list(dict.fromkeys(replace(design, load=0) for design in given))
    warn_of_unused(distinct)
    plan = Plan(replications=replications, seed=seed)
    runner = Runner(workers, progress)

    input_files = [path for design in distinct for path in design.files]
    with claim(out, FILES, input_files):
        portable_designs = [Portable.of(design) for design in distinct]
        outcomes = runner.map(
            partial(_simulate_curve, plan, points), portable_designs, "Simulating"
        )

        point_rows = []
        summaries = []
        for curve, (runs, summary) in enumerate(outcomes):
            point_rows += [{"curve": curve} | run for run in runs]
            summaries.append(summary)
        result = LoadCurves(pd.DataFrame(point_rows), _saturation_table(distinct, summaries))

        if out is not None:
            settings = {name: result.points[name].unique().tolist() for name in _MAIN_FIELDS}
            settings |= {"traffic": point_rows[0]["traffic"], "points": points, "seed": plan.seed}
            page = render_curves(result.points, result.saturation, settings)
            record = provenance("curves", settings)
            write_folder(out, FILES, page, result.points, result.saturation, record)
    return result


def _saturation_table(designs: list[Design], summaries: list[_Row]) -> pd.DataFrame:
    """Return a row for each design, with the fields that tell it apart and then its summary."""
    fields = pd.DataFrame(design.to_dict() for design in designs)
    if "receive_limit" in fields:
        fields["receive_limit"] = [design.receive_limit for design in designs]
    other_fields = fields.reindex(columns=_OTHER_FIELDS)
    is_varied = other_fields.nunique(dropna=False) > 1
    is_shown = is_varied | (other_fields.columns.isin(_NAMED_FIELDS) & other_fields.notna().any())
    parts = [fields[list(_MAIN_FIELDS)], other_fields.loc[:, is_shown], pd.DataFrame(summaries)]
    return pd.concat(parts, axis=1)


def _simulate_curve(plan: Plan, points: int, portable: Portable) -> tuple[list[_Row], _Row]:
    """Return a design's runs at rising loads, and a summary of its saturation and hardware."""
    design = portable.unpack()
    theory = solve_open(design)
    limit = saturation_load(design)
    loads = _loads_up_to(limit, points)
    runs = [plan.run(replace(design, load=load)).to_dict() for load in loads]
    latencies = [run["network_latency"] for run in runs]

    summary: _Row = {
        "saturation_load": _simulated_bound(design, plan) if design.is_ideal else limit,
        "bound": theory.saturation_load,
        "knee_load": _knee_load(loads, latencies, theory.idle_latency, limit),
    }
    if design.clock:
        gigabits_at_full_load = design.flit_bytes * design.clock * _GIGABITS_PER_BYTE
        summary["saturation_gbps"] = limit * gigabits_at_full_load
        summary["bound_gbps"] = theory.saturation_load * gigabits_at_full_load
    summary["idle_latency"] = theory.idle_latency
    summary |= in_nanoseconds({"idle_latency": theory.idle_latency}, design.clock)
    summary["bottleneck"] = server_name(design, theory.busiest)
    summary |= design.network.parts._asdict()
    summary["hardware_cost"] = design.hardware_cost
    summary["bisection"] = design.network.bisection
    return runs, summary


def _loads_up_to(limit: float, count: int) -> list[float]:
    """Return the rising loads of a curve, each rounded to three significant digits."""
    distances = np.linspace(_LARGEST_DISTANCE, 0, count)  # from the highest load
    fractions = _HIGHEST_LOAD_FRACTION * (1 - distances**_SPACING_EXPONENT)
    return [float(f"{load:.3g}") for load in fractions * limit]


def _knee_load(
    loads: list[float], latencies: list[float], idle_latency: float, limit: float
) -> float:
    """Interpolate the load at which the latency is `_KNEE_FACTOR` times the idle latency.

    It is interpolated in -1 / latency, which rises almost in a straight line to 0 at saturation.
    """
    all_loads = np.array([0, *loads, limit])
    heights = -1 / np.array([idle_latency, *latencies, np.inf])
    knee_height = heights[0] / _KNEE_FACTOR

    is_known = ~np.isnan(heights)  # a run that saturated has no latency
    rising_heights = np.maximum.accumulate(heights[is_known])  # noise may make the curve dip
    return float(np.interp(knee_height, rising_heights, all_loads[is_known]))


def _simulated_bound(design: Design, plan: Plan) -> float:
    """Find by simulation the load at which the busiest link of an ideal network is full.

    Below saturation a link's utilization is proportional to the load, so it is measured at one
    such load and scaled up.
    """
    load = _FIRST_PROBE_LOAD
    result = plan.run(replace(design, load=load))
    while result.bottleneck_utilization > _MAX_PROBE_UTILIZATION:
        load /= 2
        result = plan.run(replace(design, load=load))
    busiest = result.servers()["utilization"].argmax()

    # Among equally loaded links, the busiest of a run is the one with the most upward noise. A
    # run with another seed measures it without that bias.
    other_plan = replace(plan, seed=plan.seed ^ 1)
    other_result = other_plan.run(replace(design, load=load))
    utilization = other_result.servers()["utilization"][busiest]
    return float(load / utilization)
