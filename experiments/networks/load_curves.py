"""Latency against load, up to each network's saturation, with what each network costs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from somebus_sim.designs.design import Design, Portable, warn_of_unused
from somebus_sim.designs.units import in_nanoseconds
from somebus_sim.names import label
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import InputError, as_list, check_integer
from somebus_sim.support.outputs import StrPath, claim, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.theory.open_network import solve_open

FILES = ("report.html", "curves.csv", "saturation.csv", "run.json")
_HIGHEST, _KNEE = 0.96, 3  # as a share of the saturation load, and a multiple of the idle latency
_KEYS = ("topology", "nodes", "pattern", "message_size", "hop_delay", "broadcast_share")
_RARER_KEYS = ("hot_size", "hot_share", "clock", "bandwidth", "traffic", "placement")


@dataclass(frozen=True)
class LoadCurves:
    """The result of `curves`. Loads are flits a node a cycle, and times are cycles.

    Attributes:
        points: A row for each simulated load, as `sweep` gives them. `curve` is a row of
            `saturation`.
        saturation: A row for each design. `saturation_load` is the simulated load at which its
            busiest link is full, and `bound` is that load in theory. At `knee_load` the latency is
            three times `idle_latency`. The other columns give the hardware.
    """

    points: pd.DataFrame
    saturation: pd.DataFrame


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
    chosen, points = as_list("designs", designs), check_integer("points", points, 2, 100)
    if not all(design.is_open for design in chosen):
        raise InputError("curves need designs in open mode")
    chosen = list(dict.fromkeys(replace(design, load=0) for design in chosen))
    warn_of_unused(chosen)
    plan, runner = Plan(replications=replications, seed=seed), Runner(workers, progress)
    with claim(out, FILES, [path for design in chosen for path in design.files]):
        found = runner.map(partial(_curve, plan, points), [*map(Portable.of, chosen)], "Simulating")
        rows = [{"curve": n} | row for n, (own, _) in enumerate(found) for row in own]
        table = pd.DataFrame(summary for _, summary in found)
        fields = pd.DataFrame(design.to_dict() for design in chosen).reindex(columns=_RARER_KEYS)
        varied = fields.loc[:, fields.nunique(dropna=False) > 1]
        table = pd.concat([table[list(_KEYS)], varied, table.drop(columns=list(_KEYS))], axis=1)
        result = LoadCurves(pd.DataFrame(rows), table)
        if out is not None:
            settings = {name: result.points[name].unique().tolist() for name in _KEYS}
            settings |= {"traffic": rows[0]["traffic"], "points": points, "seed": plan.seed}
            page, record = _page(result, settings), provenance("curves", settings)
            write_folder(out, FILES, page, result.points, result.saturation, record)
    return result


def _curve(
    plan: Plan, points: int, packed: Portable
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    design = packed.unpack()
    solved, simulated = solve_open(design), _saturation_load(design, plan)
    shares = _HIGHEST * (1 - np.linspace(0.97, 0, points) ** 1.7)  # closer where the curve is steep
    loads = [float(f"{each:.3g}") for each in shares * solved.saturation_load]
    rows = [plan.run(replace(design, load=load)).to_dict() for load in loads]
    # The inverse of the latency is nearly straight, and reaches 0 at saturation.
    inverses = np.array([1 / solved.idle_latency, *(1 / row["network_latency"] for row in rows), 0])
    known, idle = ~np.isnan(inverses), {"idle_latency": solved.idle_latency}
    along = np.array([0, *loads, solved.saturation_load])[known]
    knee = np.interp(-inverses[0] / _KNEE, np.maximum.accumulate(-inverses[known]), along)
    return rows, {
        **{name: rows[0][name] for name in _KEYS},
        **{"saturation_load": simulated, "bound": solved.saturation_load, "knee_load": float(knee)},
        **(
            {"bound_gbps": solved.saturation_load * design.flit_bytes * design.clock * 8e-9}
            if design.clock
            else {}
        ),
        **idle,
        **in_nanoseconds(idle, design.clock),
        "bottleneck": design.network.link_name(solved.busiest),
        **design.network.parts._asdict(),
        **{"hardware_cost": design.hardware_cost, "bisection": design.network.bisection},
    }


def _saturation_load(design: Design, plan: Plan) -> float:
    """Find by simulation the load at which the busiest link is full.

    Below saturation a link's use is proportional to the load. Among equally loaded links the
    busiest of one run is just the luckiest, so a run with another seed measures it.
    """
    load = 0.5
    while (result := plan.run(replace(design, load=load))).bottleneck_utilization > 0.8:
        load /= 2
    busiest = result.servers()["utilization"].argmax()
    again = replace(plan, seed=plan.seed ^ 1).run(replace(design, load=load))
    return float(load / again.servers()["utilization"][busiest])


def _page(result: LoadCurves, settings: dict[str, Any]) -> str:
    table, page = result.saturation, Page("Latency against load", settings)
    varying = [
        name
        for name in table.loc[:, :"saturation_load"].columns[:-1]
        if table[name].nunique(dropna=False) > 1
    ]
    names = _names(table, [n for n in varying if n != "pattern"] or ["topology"])
    has_rates = "bound_gbps" in table and table["bound_gbps"].notna().all()
    findings, (bound, unit) = [], ("bound_gbps", " Gb/s a node") if has_rates else ("bound", "")
    for pattern, own in table.groupby("pattern", sort=False):
        best = names[own.index[own[bound] >= 0.999 * own[bound].max()]]
        findings.append(
            f"Under {pattern} traffic the most load, {own[bound].max():.3g}{unit}, is carried by "
            f"{' and '.join(best)}."
        )
    page.open_with(
        " ".join(findings),
        _figure(result, names),
        "The mean latency. A dashed line marks each network's theoretical bound.",
    )
    if missing := result.points["network_latency"].isna().sum():
        page.notice(f"{missing} points near saturation are left out, as their runs were too short.")
    page.heading("Saturation")
    shown = [
        *dict.fromkeys(["topology", "pattern", *varying]),
        *table.loc[:, "saturation_load":"bottleneck"],
    ]
    page.table(
        table[shown].rename(columns=label),
        "Loads are flits a node a cycle. The saturation load is simulated, and the bound is exact. "
        "At the knee, the latency is three times that of the idle network. Buffers are unbounded, "
        "so a real router saturates earlier.",
    )
    page.heading("Cost")
    costs = table[["topology", "nodes", *table.loc[:, "links":]]].drop_duplicates()
    page.table(
        costs.rename(columns=label),
        "Links are one-way, and include those of the nodes. The hardware cost is transmitters plus "
        "receivers. The bisection is the links from the lower-numbered half to the rest.",
    )
    return page.render()


def _names(table: pd.DataFrame, keys: list[str]) -> pd.Series:
    def name(row: pd.Series) -> str:
        return ", ".join(
            row[k] if isinstance(row[k], str) else f"{k.replace('_', ' ')} {row[k] or 0:g}"
            for k in keys
        )

    return table.apply(name, axis=1)


def _figure(result: LoadCurves, names: pd.Series) -> Figure:
    patterns, palette = result.saturation.groupby("pattern", sort=False), figures.colours(names)
    markers = dict(zip(palette, "os^Dv" * math.ceil(len(palette) / 5), strict=False))
    figure, axes = figures.panels([pattern for pattern, _ in patterns], 2)
    end, unit = ("_ns", "ns") if "idle_latency_ns" in result.saturation else ("", "cycles")
    for panel, (_, own) in zip(axes, patterns, strict=True):
        for curve, bound in own["bound"].items():
            rows, name = result.points[result.points["curve"] == curve], names[curve]
            style: dict[str, Any] = {
                "marker": markers[name],
                "markersize": 3,
                "color": palette[name],
            }
            panel.plot(
                rows["load"], rows[f"network_latency{end}"], label=figures.literal(name), **style
            )
            panel.axvline(bound, color=palette[name], linestyle="--", linewidth=0.8)
        panel.set(xlabel="Load, flits a node a cycle", ylabel=f"Latency, {unit}", xlim=(0, None))
        panel.set_ylim(0, 4 * own[f"idle_latency{end}"].max())
    figures.add_legend(figure)
    return figure
