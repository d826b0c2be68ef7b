"""The page that `curves` writes."""

import itertools
from typing import Any

import pandas as pd

from somebus_sim.names import LAYOUT_FIELDS, ROUTER_FIELDS, label
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_TIE_FRACTION = 0.98  # a measured load that reaches this fraction of the best is as good as it
_MARKERS = ("o", "s", "^", "D", "v")
_TOP_IN_IDLE_LATENCIES = 4  # the plots end a little above the knee


def render_curves(points: pd.DataFrame, saturation: pd.DataFrame, settings: dict[str, Any]) -> str:
    """Return the report on the two tables of a `LoadCurves` as HTML."""
    # The design fields are the columns before the first result.
    fields = saturation.columns[: saturation.columns.get_loc("saturation_load")]
    varied_fields = [name for name in fields if saturation[name].nunique(dropna=False) > 1]
    names = _curve_names(saturation, varied_fields)

    page = Page("Latency against load", settings)
    page.summarize(
        question="How much load does each network carry?",
        finding=_finding(saturation, names),
        caveat="The traffic is synthetic.",
        trust="The results are simulated.",
    )
    page.figure(
        _figure(points, saturation, names),
        "The mean latency. A dashed line marks the load at which each network saturates.",
    )
    missing_count = points["network_latency"].isna().sum()
    if missing_count:
        page.notice(
            f"{missing_count} points near saturation are left out, as their runs were too short."
        )

    page.heading("Saturation")
    shown_fields = dict.fromkeys(["topology", "pattern", *varied_fields])
    results = saturation.loc[:, "saturation_load":"bottleneck"].columns
    page.table(
        saturation[[*shown_fields, *results]].rename(columns=label),
        "Loads are flits a node a cycle. The bound is the load that would fill the busiest link, "
        "which only a network with unbounded buffers reaches. At the knee, the latency is three "
        "times that of the idle network.",
    )

    page.heading("Cost")
    hardware = saturation.loc[:, "links":].columns
    parameters = [name for name in LAYOUT_FIELDS if name in saturation]
    costs = saturation[["topology", "nodes", *parameters, *hardware]].drop_duplicates()
    page.table(
        costs.rename(columns=label),
        "Links are one-way, and include those of the nodes. The hardware cost is transmitters plus "
        "receivers. The bisection is the fewest links from one half of the nodes to the other.",
    )
    return page.render()


def _curve_names(saturation: pd.DataFrame, varied_fields: list[str]) -> pd.Series:
    """Name each curve by the fields that vary, such as `mesh, nodes 64`."""
    # Each pattern has a panel of its own, so it is no part of a name.
    fields = [name for name in varied_fields if name != "pattern"] or ["topology"]
    optional = [name for name in fields if name in ("routing", "buffer", *ROUTER_FIELDS)]
    for name in optional:
        if saturation.groupby("topology")[name].nunique(dropna=False).max() == 1:
            fields.remove(name)  # the topology says it already
    names = []
    for row in saturation.to_dict("records"):
        own_fields = [field for field in fields if field not in optional or pd.notna(row[field])]
        names.append(", ".join(_describe_field(field, row[field]) for field in own_fields))
    return pd.Series(names, saturation.index)


def _describe_field(name: str, value: Any) -> str:
    if name == "receive_limit":
        return f"receive limit {value}"
    if isinstance(value, str):
        return value
    return f"{name.replace('_', ' ')} {value or 0:g}"


def _finding(saturation: pd.DataFrame, names: pd.Series) -> str:
    """Return a sentence for each pattern, which says what carries the most load."""
    if "saturation_gbps" in saturation and saturation["saturation_gbps"].notna().all():
        column = "saturation_gbps"
        unit = " Gb/s a node"
    else:
        column = "saturation_load"
        unit = ""

    sentences = []
    for pattern, loads in saturation.groupby("pattern", sort=False)[column]:
        best_curves = loads.index[loads >= _TIE_FRACTION * loads.max()]
        sentences.append(
            f"Under {pattern} traffic the most load, {loads.max():.3g}{unit}, is carried by "
            f"{' and '.join(names[best_curves])}."
        )
    return " ".join(sentences)


def _figure(points: pd.DataFrame, saturation: pd.DataFrame, names: pd.Series) -> figures.Chart:
    """Plot latency against load, in a panel for each pattern."""
    if "idle_latency_ns" in saturation:
        suffix = "_ns"
        unit = "ns"
    else:
        suffix = ""
        unit = "cycles"
    palette = figures.styles(names)
    markers = dict(zip(palette, itertools.cycle(_MARKERS)))

    patterns = saturation["pattern"].unique().tolist()
    figure, panels = figures.panels(patterns)
    for panel, pattern in zip(panels, patterns, strict=True):
        designs = saturation[saturation["pattern"] == pattern]
        for curve, limit in designs["saturation_load"].items():
            name = names[curve]
            runs = points[points["curve"] == curve]
            panel.plot(
                runs["load"],
                runs[f"network_latency{suffix}"],
                label=name,
                marker=markers[name],
                markersize=3,
                color=palette[name].colour,
            )
            panel.axvline(limit, color=palette[name].colour, linestyle="--", linewidth=0.8)
        panel.set(xlabel="Load, flits a node a cycle", ylabel=f"Latency, {unit}", xlim=(0, None))
        panel.set_ylim(0, _TOP_IN_IDLE_LATENCIES * designs[f"idle_latency{suffix}"].max())
    return figure
