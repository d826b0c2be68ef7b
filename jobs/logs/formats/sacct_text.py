"""Slurm's `sacct` as text: `--parsable`, `--parsable2`, with `--delimiter`, or fixed in width."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from somebus_sim.jobs.logs.columns.cells import Cells
from somebus_sim.jobs.logs.columns.spans import short_spelling
from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.sacct_file import TIMES, SacctFile, has_header
from somebus_sim.jobs.logs.log import NODES_AS_PROCESSORS
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.quantities import counts

_PER_CORE_FLAG = 2**31  # some versions print memory a core as this plus the size, "a node"


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is a sacct export."""
    return has_header(lines) or any(line.count("|") >= 3 and line[0].isdigit() for line in lines)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job record in the files."""
    return slurm.oldest_first([slurm.settle(_records(path, reader), reader) for path in paths])


def _records(path: Path, reader: Reader) -> pd.DataFrame:
    export = SacctFile(path, reader)
    cells, by_steps = export.cells, export.used_by_steps()
    times = cells.times(TIMES, reads_serial_days=True)
    short = short_spelling(cells, "elapsed", "timelimit", times["end"] - times["start"], True)
    # `sacct -X` leaves the steps out, and prints zero for what they used.
    cpu_time = _known(_positive(cells.seconds("totalcpu", short)), by_steps["cpu_time"])
    peak = np.fmax(cells.parse("maxrss", counts) / 2**20, by_steps["memory_used"])
    holds = cells.labels("reason", slurm.hold)
    columns = {
        **times,
        **_resources(cells),
        "job_id": cells.text(export.id_field),
        "elapsed": _known(_count(cells, "elapsedraw"), cells.seconds("elapsed", short)),
        "time_limit": _known(
            _limits(cells, short, times["end"] - times["start"]), 60 * _count(cells, "timelimitraw")
        ),
        "memory_used": _positive(peak),
        "cpu_time": _positive(cpu_time),
        "executable_size": _count(cells, "executablesize"),
        "state": cells.labels("state", slurm.state),
        "hold": holds.mask(holds == "", "not eligible") if "eligible" in cells else holds,
        "user": cells.text(cells.first_of("user", "uid")),
        "name": cells.text("jobname"),
        **{name: cells.text(name) for name in ("partition", "qos", "account", "cluster")},
    }
    said = {"priority": "queuepriority", "expected_start": "expectedstart", "throttle": "throttle"}
    columns |= {name: _count(cells, field) for name, field in said.items() if field in cells}
    columns |= {name: cells.text(name) for name in ("reason", "dependency") if name in cells}
    records = pd.DataFrame(columns, copy=False)
    return records if cells.is_sound.all() else records[cells.is_sound]


def _limits(cells: Cells, short: str, spans: np.ndarray) -> np.ndarray:
    """Read `Timelimit`, whose seconds a spreadsheet may have dropped in that column alone."""
    limits = cells.seconds("timelimit", short)
    if (spans > 2 * limits + 120).any() and short != "H:MM":
        longer = cells.seconds("timelimit", "H:MM")
        if ((spans > 2 * limits + 120) & (spans <= longer + 120)).sum() > 0.2 * (
            longer > limits
        ).sum():
            return longer
    return limits


def _resources(cells: Cells) -> dict[str, np.ndarray]:
    """Read what each job asked for, or where the export does not say, what it was given."""

    def tracked(field: str, kind: str) -> np.ndarray:
        return cells.amounts(field, lambda text: slurm.resources(text).get(kind, math.nan))

    nodes = _known(_positive(_count(cells, "allocnodes", "nnodes")), tracked("alloctres", "node"))
    asked_nodes = _known(_positive(_count(cells, "reqnodes")), tracked("reqtres", "node"), nodes)
    allocated = _known(_count(cells, "alloccpus", "ncpus"), tracked("alloctres", "cpu"))
    processors = _known(_positive(_count(cells, "reqcpus")), tracked("reqtres", "cpu"), allocated)
    if np.isnan(processors).all() and not np.isnan(asked_nodes).all():
        cells.reader.note(NODES_AS_PROCESSORS, [cells.path.name], left_out=False, warns=True)
        processors, allocated = asked_nodes, nodes
    copies = np.fmax(asked_nodes, 1)
    # A request with --gres is for each node. A site need not list GPUs among its TRES.
    is_total = cells.amounts("reqgres", lambda text: "per_job" in text.lower()) > 0
    gres = cells.amounts("reqgres", slurm.gres_gpus) * np.where(is_total, 1, copies)
    asked_gpus = np.fmax(tracked("reqtres", "gpu"), gres)
    given_gpus = np.fmax(tracked("alloctres", "gpu"), cells.amounts("allocgres", slurm.gres_gpus))
    memory = tracked("reqtres", "mem"), _asked_memory(cells, processors, copies)
    return {
        "processors": processors,
        "allocated": allocated,
        "nodes": _known(nodes, asked_nodes),
        "memory": _known(*memory, tracked("alloctres", "mem")),
        "gpus": _known(asked_gpus, given_gpus, 0 if "reqgres" in cells else math.nan),
    }


def _asked_memory(cells: Cells, processors: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Read `ReqMem` in MB. Before Slurm 21.08 it ends in `c` for a core or `n` for a node."""
    size = cells.parse("reqmem", lambda texts: counts(pc.utf8_rtrim(texts, "cn?"), 2**20) / 2**20)
    texts, places = cells.distinct("reqmem")
    per_core, per_node = (np.asarray(pc.ends_with(texts, unit))[places] for unit in "cn")
    flagged = (size >= _PER_CORE_FLAG) & (size < 2 * _PER_CORE_FLAG)
    copies = np.select([flagged | per_core, per_node], [processors, nodes], 1)
    return (size - flagged * _PER_CORE_FLAG) * copies


def _count(cells: Cells, *names: str) -> np.ndarray:
    return cells.parse(cells.first_of(*names), counts)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _known(first: np.ndarray, *others: np.ndarray | float) -> np.ndarray:
    """Return for each row the first of the values that is known."""
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first
