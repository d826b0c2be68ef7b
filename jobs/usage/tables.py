"""The tables of a cluster's usage, with the headings and units in which a reader sees them."""

import math

import pandas as pd

from somebus_sim.jobs.usage import waste
from somebus_sim.support.numbers.time_units import TimeUnit

NAMELESS = "(none)"  # the group of the jobs for which the log gives no name
# The headings of the columns that hold fractions.
FRACTIONS = ("Of all waste", "Of own hours", "Processors busy", "Memory filled")

_WHOLE_HOURS_FROM = 1000  # in a table that reaches this, fractions of an hour only distract
_HOURS_HEADINGS = {
    "processor_hours_requested": "Requested",
    "processor_hours_held": "Held",
    "processor_hours_used": "Used",
    waste.WASTED: "Wasted",
    "processor_efficiency": "Processors busy",
    "gpu_hours_held": "GPU-hours held",
    "memory_gb_hours_held": "GB-hours held",
    "memory_efficiency": "Memory filled",
}


def has_names(table: pd.DataFrame) -> bool:
    """Say whether the log names any of the groups in a table's first column."""
    return bool((table.iloc[:, 0] != "").any())


def parts_of_waste(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the known parts of each group's waste. Inferred timeouts are a part of their own."""
    marked = rows[waste.TIMEOUTS] - rows[waste.INFERRED]
    parts = {}
    if (marked.round(6) > 0).any() or not rows[waste.INFERRED].any():
        parts["Timeouts"] = marked
    if rows[waste.INFERRED].any():
        parts["Inferred timeouts"] = rows[waste.INFERRED]
    parts["Failures"] = rows[waste.FAILURES]
    parts["Idle"] = rows[waste.IDLE]
    return pd.DataFrame(parts).dropna(axis=1, how="all")


def waste_table(ranking: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `ranked_by_waste`."""
    table = _named(ranking)
    table[_waste_heading(ranking)] = ranking[waste.WASTED]
    table["Of all waste"] = ranking["share_of_waste"]
    table["Of own hours"] = ranking["wasted_share"]
    parts = parts_of_waste(ranking)
    if len(parts.columns) > 1:  # a single part would only repeat the whole
        table = table.join(parts)
    return _rounded(table)


def hours_table(groups: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `summed`, without the columns that the log leaves unknown or empty."""
    headings = _HOURS_HEADINGS | {waste.WASTED: _waste_heading(groups)}
    hours = groups[list(headings)].rename(columns=headings).dropna(axis=1, how="all")
    unused = [name for name in hours if name.endswith("-hours held") and not hours[name].any()]
    table = _named(groups).assign(Jobs=groups["jobs"])
    return _rounded(table.join(hours.drop(columns=unused)))


def changes_table(changes: pd.DataFrame, unit: str) -> pd.DataFrame:
    """Return the rows of `savings`."""
    table = pd.DataFrame(
        {
            "User": changes["user"],
            "Job name": changes["name"],
            "Jobs": changes["jobs"],
            f"Frees, {unit}": changes["processor_hours"],
            "Change": changes["change"],
        }
    )
    return _rounded(_without_nameless_columns(table, ["User", "Job name"]))


def waits_table(waits: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `waits`, with all times in one unit."""
    unit = TimeUnit.suiting(waits["mean_wait"])
    table = pd.DataFrame(
        {
            "Partition": waits["partition"],
            "Processors": waits["processors"],
            "Jobs": waits["jobs"],
            f"Median wait, {unit.symbol}": waits["median_wait"] / unit.seconds,
            f"Mean, {unit.symbol}": waits["mean_wait"] / unit.seconds,
            f"90% within, {unit.symbol}": waits["p90_wait"] / unit.seconds,
        }
    )
    return _without_nameless_columns(table, ["Partition"])


def _waste_heading(groups: pd.DataFrame) -> str:
    inferred = groups[waste.INFERRED].sum()
    if not inferred:
        return "Wasted"
    if math.isclose(inferred, groups[waste.WASTED].sum()):
        return "Wasted (inferred)"
    return "Wasted (partly inferred)"


def _named(groups: pd.DataFrame) -> pd.DataFrame:
    """Return the column that names the groups."""
    names = groups.iloc[:, 0]
    return names.replace("", NAMELESS).to_frame(str(names.name).capitalize())


def _without_nameless_columns(table: pd.DataFrame, headings: list[str]) -> pd.DataFrame:
    for heading in headings:
        if (table[heading] == "").all():
            table = table.drop(columns=heading)
        else:
            table[heading] = table[heading].replace("", NAMELESS)
    return table


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Round the hours to whole ones, if they are large."""
    hours = table.select_dtypes(float).drop(columns=list(FRACTIONS), errors="ignore")
    if not (hours >= _WHOLE_HOURS_FROM).any(axis=None):
        return table
    return table.assign(**hours.round().astype("Int64"))
