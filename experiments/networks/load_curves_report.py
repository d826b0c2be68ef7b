"""The page that `curves` writes."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.names import LAYOUT_FIELDS, ROUTER_FIELDS, label
from somebus_sim.support.errors import counted
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

_TIE_FRACTION = 0.98  # a measured load that reaches this fraction of the best is as good as it
_TOP_IN_IDLE_LATENCIES = 4  # the plots end a little above the knee
_CONTESTS_NAMED = 3  # in the opening sentence
_LOAD_UNIT = "flits per node per cycle"
_PRICES = {"crosspoints": "{:,.0f} crosspoints", "hardware_cost": "a hardware cost of {:,.0f}"}
_TERMS = {
    "saturation load": "the highest load that a network keeps up with; beyond it, queues grow.",
    "hardware cost": "the number of transmitters plus receivers. It leaves out the switches.",
    "crosspoint": "a connection from an input to an output inside a switch.",
    "bound": "the load that would fill the busiest link. Only unbounded buffers reach it.",
    "knee load": "the load at which the latency is three times that of the idle network.",
    "bisection": "the fewest links from one half of the nodes to the other.",
}


def render_curves(points: pd.DataFrame, saturation: pd.DataFrame, settings: dict[str, Any]) -> str:
    """Return the report on the two tables of a `LoadCurves` as HTML."""
    # The design fields are the columns before the first result.
    fields = saturation.columns[: saturation.columns.get_loc("saturation_load")]
    varied_fields = [name for name in fields if saturation[name].nunique(dropna=False) > 1]
    names = _curve_names(saturation, varied_fields)

    page = Page("Latency against load", settings, _TERMS)
    contests = _contests(saturation)
    rival_names = names
    if all(designs["nodes"].nunique() == 1 for designs in contests.values()):
        rival_names = _curve_names(saturation, [name for name in varied_fields if name != "nodes"])
    page.summarize(
        question=_question(saturation, varied_fields),
        finding=_finding(contests, rival_names),
        caveat=_caveat(contests, rival_names),
        trust=_trust(points),
    )
    missing_count = points["network_latency"].isna().sum()
    if missing_count:
        missing = counted(missing_count, "point")
        page.warning(f"The curves lack {missing} near saturation, where the runs were too short.")
    page.figure(
        _figure(points, saturation, names),
        "The mean latency. A thin upright line marks each network's saturation load.",
    )

    page.heading("Saturation")
    results = saturation.loc[:, "saturation_load":"bottleneck"].rename(columns=label)
    results.insert(0, "Network", names)
    results.insert(1, "Pattern", saturation["pattern"])
    page.table(results, f"Loads are {_LOAD_UNIT}, and times are cycles unless they say otherwise.")

    page.heading("Cost")
    hardware = saturation.loc[:, "links":].columns
    parameters = [name for name in (*LAYOUT_FIELDS, "buffer", *ROUTER_FIELDS) if name in saturation]
    costs = saturation[["topology", "nodes", *parameters, *hardware]].drop_duplicates()
    caption = "Links are one-way, and include those of the nodes."
    page.table(costs.rename(columns=label), caption)
    return page.render()


def _curve_names(saturation: pd.DataFrame, varied_fields: list[str]) -> pd.Series:
    """Name each curve by the fields that vary, such as `mesh (64 nodes)`."""
    # Each pattern has a panel of its own, so it is no part of a name.
    fields = [name for name in varied_fields if name != "pattern"] or ["topology"]
    optional = [name for name in fields if name in ("routing", "buffer", *ROUTER_FIELDS)]
    for name in optional:
        if saturation.groupby("topology")[name].nunique(dropna=False).max() == 1:
            fields.remove(name)  # the topology says it already
    names = []
    for row in saturation.to_dict("records"):
        own_fields = [field for field in fields if field not in optional or pd.notna(row[field])]
        first, *details = [_describe_field(field, row[field]) for field in own_fields] or [
            "default"
        ]
        names.append(f"{first} ({', '.join(details)})" if details else first)
    return pd.Series(names, saturation.index)


def _describe_field(name: str, value: Any) -> str:
    if name == "receive_limit":
        return f"receive limit {value}"
    if name == "nodes":
        return counted(value, "node")
    if isinstance(value, str):
        return value
    return f"{name.replace('_', ' ')} {value or 0:g}"


def _question(saturation: pd.DataFrame, varied_fields: list[str]) -> str:
    topologies = listed(saturation["topology"].unique())
    nodes = listed(saturation["nodes"].unique())
    patterns = listed(saturation["pattern"].unique())
    text = f"How much load can {topologies} carry, on {nodes} nodes under {patterns} traffic"
    others = [name for name in varied_fields if name not in ("topology", "nodes", "pattern")]
    by_topology = saturation.groupby("topology")
    others = [name for name in others if by_topology[name].nunique(dropna=False).max() > 1]
    if others:
        text += f", for each {listed(label(name).lower() for name in others)}"
    return f"{text}?"


def _contests(saturation: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Group the designs that can fairly be compared, under words for what they share."""
    by_size = saturation.groupby(["pattern", "nodes"], sort=False)
    contests = {}
    if saturation["nodes"].nunique() > 1 and by_size.size().max() > 1:
        has_patterns = saturation["pattern"].nunique() > 1
        for (pattern, nodes), designs in by_size:
            traffic = f" under {pattern} traffic" if has_patterns else ""
            contests[f"On {nodes:,} nodes{traffic}"] = designs
    else:
        for pattern, designs in saturation.groupby("pattern", sort=False):
            contests[f"Under {pattern} traffic"] = designs
    return contests


def _loads(designs: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return the saturation loads and their unit, which is Gb/s if every design has a clock."""
    if "saturation_gbps" in designs and designs["saturation_gbps"].notna().all():
        return designs["saturation_gbps"], "Gb/s per node"
    return designs["saturation_load"], _LOAD_UNIT


def _finding(contests: dict[str, pd.DataFrame], names: pd.Series) -> str:
    """Return a sentence for each of the first contests, which says what carries the most load."""
    sentences = []
    for place, designs in list(contests.items())[:_CONTESTS_NAMED]:
        loads, unit = _loads(designs)
        most = f"{loads.max():.3g} {unit}"
        if len(designs) == 1:
            sentences.append(f"{place}, it carries up to {most}.")
        else:
            sentences.append(f"{place}, {_ranking_text(loads, names, most)}.")
    if len(contests) > _CONTESTS_NAMED:
        sentences.append(f"The table has all {len(contests)} cases.")
    return " ".join(sentences)


def _are_best(loads: pd.Series) -> pd.Series:
    """Say which designs carry the most load, or tie with the one that does."""
    return loads >= _TIE_FRACTION * loads.max()


def _ranking_text(loads: pd.Series, names: pd.Series, most: str) -> str:
    """Name the designs that carry the `most` load, and the best of the others."""
    wins = _are_best(loads)
    verb = "carries" if wins.sum() == 1 else "carry"
    text = f"{listed(names[loads.index[wins]], 4)} {verb} the most load, {most}"
    if wins.all():
        return text
    runner_up = loads[~wins].idxmax()
    return f"{text}, against {loads[runner_up]:.3g} for {names[runner_up]}"


def _caveat(contests: dict[str, pd.DataFrame], names: pd.Series) -> str:
    """Say what each winner costs, if the runner-up is cheaper."""
    sentences = []
    for place, designs in list(contests.items())[:_CONTESTS_NAMED]:
        price = _price_text(designs, names)
        if price and len(contests) == 1:
            sentences.append(f"The winning {price}.")
        elif price:
            sentences.append(f"{place}, {price}.")
    sentences.append(
        "The latency climbs steeply well before these loads, and real traffic may be burstier."
    )
    return " ".join(sentences)


def _price_text(designs: pd.DataFrame, names: pd.Series) -> str:
    """Set the winner's costs against those of the runner-up, whom the finding names too."""
    loads, _ = _loads(designs)
    wins = _are_best(loads)
    if wins.all():
        return ""
    winner = designs["hardware_cost"][wins].idxmin()
    rival = loads[~wins].idxmax()
    costs = designs.loc[[winner, rival], list(_PRICES)]
    costs = costs.loc[:, (costs > 0).all()]  # a bus has no switch to compare
    if (costs.loc[winner] <= costs.loc[rival]).all():
        return ""
    own = listed(_PRICES[column].format(cost) for column, cost in costs.loc[winner].items())
    other = listed(f"{cost:,.0f}" for cost in costs.loc[rival])
    return f"{names[winner]} has {own}, against {other} for {names[rival]}"


def _trust(points: pd.DataFrame) -> str:
    runs = counted(points["replications"].min(), "simulated run")
    text = f"Each point comes from {runs}"
    half_widths = points["network_latency_half_width"].astype(float) / points["network_latency"]
    if half_widths.notna().any():
        text += f", and its latency is typically good to ±{percent_text(half_widths.median())}"
    return f"{text}. Loads within {1 - _TIE_FRACTION:.0%} of each other count as equal."


def _figure(points: pd.DataFrame, saturation: pd.DataFrame, names: pd.Series) -> figures.Chart:
    """Plot latency against load, in a panel for each pattern."""
    if "idle_latency_ns" in saturation:
        suffix = "_ns"
        unit = "ns"
    else:
        suffix = ""
        unit = "cycles"
    palette = figures.styles(names)

    patterns = saturation["pattern"].unique().tolist()
    chart, panels = figures.panels([f"{label(pattern)} traffic" for pattern in patterns])
    for panel, pattern in zip(panels, patterns, strict=True):
        designs = saturation[saturation["pattern"] == pattern]
        for curve, limit in designs["saturation_load"].items():
            style = palette[names[curve]]
            runs = points[points["curve"] == curve]
            style.line(panel, runs["load"], runs[f"network_latency{suffix}"])
            panel.axvline(limit, color=style.colour, linestyle=style.dashes, linewidth=0.6)
        panel.set(xlabel=f"Load, {_LOAD_UNIT}", ylabel=f"Latency, {unit}")
        _choose_scales(panel, designs["saturation_load"], designs[f"idle_latency{suffix}"])
    return chart


def _choose_scales(panel: Axes, limits: pd.Series, idle_latencies: pd.Series) -> None:
    """Start both axes at zero, unless a network would then be squeezed into a corner."""
    if figures.scale_for(limits) == "log":
        panel.set_xscale("log")
    else:
        panel.set_xlim(0, None)
    top = _TOP_IN_IDLE_LATENCIES * idle_latencies.max()
    if figures.scale_for([idle_latencies.min(), top]) == "log":
        panel.set(yscale="log", ylim=(idle_latencies.min() / 2, top))
    else:
        panel.set_ylim(0, top)
