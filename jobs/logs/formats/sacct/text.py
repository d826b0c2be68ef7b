"""Slurm's `sacct` as text: `--parsable`, `--parsable2`, with `--delimiter`, or fixed in width."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.columns.lives import job_times
from somebus_sim.jobs.logs.columns.spans import short_spelling
from somebus_sim.jobs.logs.formats import slurm
from somebus_sim.jobs.logs.formats.sacct.steps import memory_figures, memory_of_jobs, total_of
from somebus_sim.jobs.logs.formats.sacct.text_file import TIMES, SacctFile, has_header
from somebus_sim.jobs.logs.log import NODES_AS_PROCESSORS
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.jobs.logs.values.quantities import MEGABYTE, counts


def recognizes(lines: list[str]) -> bool:
    """Say whether a file that starts with these lines is a sacct export."""
    return has_header(lines) or any(line.count("|") >= 3 and line[0].isdigit() for line in lines)


def read(paths: list[Path], reader: Reader) -> pd.DataFrame:
    """Return a row for each job record in the files."""
    exports = [slurm.settle(_records(path, reader), reader) for path in paths]
    return slurm.joined(exports, reader)


def _records(path: Path, reader: Reader) -> pd.DataFrame:
    export = SacctFile(path, reader)
    cells = export.cells
    steps = export.steps()
    readings = cells.times(TIMES, reads_serial_days=True)
    spans = readings["end"].early - readings["start"].early
    short = short_spelling(cells, "elapsed", "timelimit", spans, True)
    elapsed = _known(_count(cells, "elapsedraw"), cells.seconds("elapsed", short))
    times, needed = job_times(cells, readings, run=elapsed)
    resources = _resources(cells)
    # `sacct -X` leaves the steps out, and prints zero for what they used.
    steps_time = steps.groupby("job")["cpu_time"].sum(skipna=False).reindex(range(len(elapsed)))
    cpu_time = _known(_positive(cells.seconds("totalcpu", short)), steps_time.to_numpy())
    holds = cells.labels("reason", slurm.hold)
    if "eligible" in cells:
        holds = holds.mask((holds == "") & ~cells.is_unreadable("eligible"), "not eligible")
    columns = {
        **times,
        **resources,
        **_memory_used(cells, steps, resources["nodes"]),
        "job_id": cells.text(export.id_field),
        "elapsed": elapsed,
        "time_limit": _known(_limits(cells, short, spans), 60 * _count(cells, "timelimitraw")),
        "cpu_time": _positive(cpu_time),
        "executable_size": _count(cells, "executablesize"),
        "state": cells.labels("state", slurm.state),
        "hold": holds,
        "user": cells.text(cells.first_of("user", "uid")),
        "name": cells.text("jobname"),
        **{name: cells.text(name) for name in ("partition", "qos", "account", "cluster")},
    }
    said = {"priority": "queuepriority", "expected_start": "expectedstart", "throttle": "throttle"}
    columns |= {name: _count(cells, field) for name, field in said.items() if field in cells}
    columns |= {name: cells.text(name) for name in ("reason", "dependency") if name in cells}
    records = pd.DataFrame(columns, copy=False)
    is_kept = cells.report_unreadable(needed)
    return records if is_kept.all() else records[is_kept]


def _memory_used(cells: Cells, steps: pd.DataFrame, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Take each job's memory from its steps, or else from its own row, where an export has it."""
    figures = pd.DataFrame(memory_figures(cells))
    own = {
        "memory_used": total_of(figures),
        "node_memory_used": _count(cells, "noderss") / MEGABYTE,
        "task_memory_used": figures["largest"],
    }
    by_steps = memory_of_jobs(steps, nodes)
    return {name: _positive(_known(by_steps[name].to_numpy(), own[name])) for name in own}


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
    memory = tracked("reqtres", "mem"), slurm.requested_memory(cells, "reqmem", processors, copies)
    return {
        "processors": processors,
        "allocated": allocated,
        "nodes": _known(nodes, asked_nodes),
        "memory": _known(*memory, tracked("alloctres", "mem")),
        "gpus": _known(asked_gpus, given_gpus, 0 if "reqgres" in cells else math.nan),
    }


def _count(cells: Cells, *names: str) -> np.ndarray:
    return cells.parse(cells.first_of(*names), counts)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)


def _known(first: np.ndarray, *others: np.ndarray | float) -> np.ndarray:
    """Return for each row the first of the values that is known."""
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first
