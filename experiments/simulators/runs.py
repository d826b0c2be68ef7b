"""Read a table of SOME-Bus runs: the paper's published file, or a sweep."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from somebus_sim.designs.modes import MODES
from somebus_sim.designs.patterns import PATTERNS, check_pattern
from somebus_sim.designs.presets import PRESETS
from somebus_sim.names import MEASURES, TRANSFERS, UTILIZATIONS
from somebus_sim.support.errors import InputError, check_choice, check_truth, warn
from somebus_sim.support.tables.table import Table, TableSource, open_table
from somebus_sim.topologies.registry import TOPOLOGIES, check_topology

HEADINGS = {
    "nodes": "Node Number",
    "threads": "Thread Number",
    "t_over_r": "T/R",
    "pattern": "Spatial Distribution",
    "mode": "Temporal Distribution",
    "channel_utilization": "Channel Utilization",
    "channel_waiting_time": "Channel Waiting Time",
    "network_latency": "Network Response Time",
    "processor_utilization": "Processor Utilization",
    "input_waiting_time": "Input Waiting Time",
}
_CHOICES: dict[str, Collection[str]] = {
    "topology": TOPOLOGIES,
    "pattern": PATTERNS,
    "mode": MODES,
    "transfer": TRANSFERS,
    "bypass": ("True", "False"),
    "preset": PRESETS,
}
OPTIONAL_COLUMNS = (
    "topology",
    "transfer",
    "bypass",
    "preset",
    "service_time",
    "hot_size",
    "hot_share",
    "hop_delay",
)


def read_runs(source: TableSource, *, encoding: str | None = None) -> pd.DataFrame:
    """Read and check a table of SOME-Bus runs: the paper's published file, or a sweep.

    A row with a channel utilization above 1 and a latency of at most 1 has had those two values
    swapped. They are swapped back with a warning, and the row is marked in the `repaired` column.

    Args:
        source: A table file or a data frame.
        encoding: The file's text encoding; by default UTF-8.

    Returns:
        The design columns and the five measures under this package's names, indexed by line.
    """
    return runs_of(open_table(source, encoding))


def runs_of(table: Table) -> pd.DataFrame:
    """Do what `read_runs` does, for a table that is already open."""
    found = {name: table.find(name, heading) for name, heading in HEADINGS.items()}
    found |= {name: column for name in OPTIONAL_COLUMNS if (column := table.find(name))}
    columns = {name: column for name, column in found.items() if column}
    if missing := [f"{name} (or {HEADINGS[name]})" for name in found if name not in columns]:
        raise InputError(
            f"{table.source} is not a table of SOME-Bus runs: it lacks {', '.join(missing)}. "
            f"Its columns are {', '.join(repr(name[:40]) for name in table.columns[:20])}"
        )
    runs = pd.DataFrame(
        {
            name: _choices(table, name, column) if name in _CHOICES else table.numbers(column)
            for name, column in columns.items()
        },
        index=table.cells.index,
    )
    runs["repaired"] = _repair_swaps(runs, table)
    for name in ("nodes", "threads", "t_over_r", *MEASURES):
        _check_range(runs[name].to_numpy(), name, table, columns[name])
    return runs.astype({"nodes": int, "threads": int})


def _choices(table: Table, name: str, column: str) -> list[str]:
    cells, meanings = table.texts(column), {}
    for cell in dict.fromkeys(cells):
        try:
            spelled = check_pattern(cell) if name == "pattern" else cell
            spelled = str(check_truth(name, cell)) if name == "bypass" else spelled
            if name == "topology":  # which may be a file of links
                meanings[cell] = str(check_topology(cell))
            else:
                meanings[cell] = check_choice(name, spelled, _CHOICES[name])
        except InputError as error:
            raise table.fault(list(cells).index(cell), column, str(error)) from None
    return [meanings[cell] for cell in cells]


def _repair_swaps(runs: pd.DataFrame, table: Table) -> pd.Series:
    pair = ["channel_utilization", "network_latency"]
    swapped = (runs["channel_utilization"] > 1) & (runs["network_latency"] <= 1)
    if swapped.any():
        runs.loc[swapped, pair] = runs.loc[swapped, pair[::-1]].to_numpy()
        warn(
            f"{table.source}: repaired {swapped.sum()} rows in which channel utilization and "
            f"latency were swapped ({table.row_word}s {list_rows(runs.index[swapped])})"
        )
    return swapped


def list_rows(labels: pd.Index) -> str:
    """Return the first 20 row labels as a comma list, for a message."""
    return ", ".join(map(str, labels[:20])) + (", …" if len(labels) > 20 else "")


def _check_range(values: np.ndarray, name: str, table: Table, column: str) -> None:
    if name in UTILIZATIONS:
        valid, expected = (values >= 0) & (values <= 1), "a fraction from 0 to 1"
    elif name in ("nodes", "threads"):
        valid, expected = (values >= 1) & (values < 1e9) & (values % 1 == 0), "a count"
    else:
        valid, expected = (values >= 0) & (values <= 1e12), "a number from 0 to 1e12"
    for position in np.flatnonzero(~valid)[:1]:
        raise table.fault(position, column, f"expected {expected}, not {values[position]:g}")
