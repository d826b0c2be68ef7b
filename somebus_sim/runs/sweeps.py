"""Simulate many designs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.design.design import Design, Portable, warn_of_unused
from somebus_sim.design.modes import OPEN
from somebus_sim.design.placement import read_placement
from somebus_sim.design.presets import PRESETS
from somebus_sim.design.sources import source_columns
from somebus_sim.design.traffic_matrix import read_traffic
from somebus_sim.names import (
    CLOSED_FIELDS,
    DESIGN_COLUMNS,
    OPEN_COLUMNS,
    OPEN_FIELDS,
    PAPER_MODES,
    PAPER_NODES,
    PAPER_PATTERNS,
    PAPER_T_OVER_R,
    PAPER_THREADS,
)
from somebus_sim.runs.simulation import Plan
from somebus_sim.support.errors import InputError, as_list, check_choice, simplified, warn
from somebus_sim.support.outputs import StrPath, write_table
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Progress, Runner
from somebus_sim.topologies.registry import check_topology, listed_nodes

MAX_DESIGNS = 200_000
_REASONS_SHOWN = 10
_PAPER_LEVELS = {
    "nodes": PAPER_NODES,
    "threads": PAPER_THREADS,
    "pattern": PAPER_PATTERNS,
    "mode": PAPER_MODES,
    "t_over_r": PAPER_T_OVER_R,
}
_OPEN_LEVELS = {"nodes": (64,), "pattern": ("uniform",)}


def design_grid(*, skip_invalid: bool = False, **levels: Any) -> list[Design]:
    """Return a design for every combination of the given values.

    Fields that are left out take the values of Akay, Aci and Abut (2015), so a call without
    arguments gives that paper's 640 designs. Open mode has 64 nodes and uniform traffic by default.

    Args:
        skip_invalid: Leave out impossible combinations with a warning, instead of raising
            `InputError`.
        **levels: For any field of `Design`, one value or several.
    """
    known = [field.name for field in fields(Design)]
    levels = {check_choice("design field", name, known): each for name, each in levels.items()}
    levels = _with_files_read(levels)
    given = {name: as_list(name, values) for name, values in levels.items()}
    modes = given.get("mode", PAPER_MODES)
    is_open = [simplified(mode) == OPEN for mode in modes]
    usual = _OPEN_LEVELS if all(is_open) else _PAPER_LEVELS
    axes = {name: list(values) for name, values in (usual | given).items()}
    total = math.prod(map(len, axes.values()))
    if total > MAX_DESIGNS:
        raise InputError(f"a sweep may have at most {MAX_DESIGNS:,} designs, not {total:,}")
    designs: list[Design] = []
    reasons: Counter[str] = Counter()
    for values in itertools.product(*axes.values()):
        try:
            chosen: dict[str, Any] = dict(zip(axes, values, strict=True))
            if any(is_open) and not all(is_open):  # each mode takes the fields that it has
                unused = CLOSED_FIELDS if simplified(chosen["mode"]) == OPEN else OPEN_FIELDS
                chosen = {name: each for name, each in chosen.items() if name not in unused}
            if "nodes" not in given:
                chosen["nodes"] = listed_nodes(chosen.get("topology", "")) or chosen["nodes"]
            designs.append(Design(**chosen))
        except InputError as error:
            reasons[str(error)] += 1
    if reasons:
        if not (skip_invalid and designs):
            advice = "\nTo run the others, pass --skip-invalid." if designs else ""
            raise InputError(_describe_invalid(reasons, total) + advice)
        warn(f"left out: {_describe_invalid(reasons, total)}")
    return list(dict.fromkeys(designs))


def _with_files_read(levels: dict[str, Any]) -> dict[str, Any]:
    """Read each file once, rather than for every design, and take the nodes from a matrix."""
    levels = {name: each for name, each in levels.items() if each is not None}
    if "topology" in levels:
        levels["topology"] = [
            _read_if_file(each) for each in as_list("topology", levels["topology"])
        ]
    if "placement" in levels:
        levels["placement"] = read_placement(levels["placement"])
    if "traffic" in levels:
        matrix = read_traffic(levels["traffic"])
        nodes = max(levels["placement"].nodes) + 1 if "placement" in levels else len(matrix.weights)
        levels = {"nodes": nodes, "pattern": "matrix"} | levels | {"traffic": matrix}
    return levels


def _read_if_file(topology: Any) -> Any:
    return check_topology(topology) if Path(str(topology)).is_file() else topology


def _describe_invalid(reasons: Counter[str], total: int) -> str:
    lines = [f"{reasons.total():,} of {total:,} combinations are invalid:"]
    lines += [f"  {reason} ({count:,})" for reason, count in reasons.most_common(_REASONS_SHOWN)]
    if len(reasons) > _REASONS_SHOWN:
        lines.append(f"  and {len(reasons) - _REASONS_SHOWN} more causes")
    return "\n".join(lines)


def sweep(
    designs: Iterable[Design] | None = None,
    *,
    out: StrPath | None = None,
    cycles: int | None = None,
    warmup: int | None = None,
    replications: int | None = None,
    precision: float | str | None = None,
    max_replications: int | None = None,
    engine: str = "compiled",
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Simulate many designs in parallel, and return a table with a row for each.

    A row holds what `simulate` gives for that design and seed, whatever the number of workers. If a
    design fails, its row has no measures, and the column `error` gives the cause. See `simulate`
    for the arguments that are not listed here.

    Args:
        designs: The designs, such as those from `design_grid`; by default the paper's 640.
        out: A CSV file to write. If the run is interrupted, the same call resumes it.
        workers: The number of local processes; by default one for each core.
        scheduler: The address of a Dask scheduler, whose workers are then used instead.
        progress: A callback that receives a stage's name, the tasks done and the total tasks.
    """
    plan = Plan(
        cycles=cycles,
        warmup=warmup,
        replications=replications,
        precision=precision,
        max_replications=max_replications,
        engine=engine,
        seed=seed,
    )
    chosen = design_grid() if designs is None else as_list("designs", designs)
    files = {path for design in chosen for path in design.files}
    warn_of_unused(chosen)
    with Runner(workers, progress, scheduler).resumable(out, inputs=files) as runner:
        table = simulate_all(chosen, plan, runner, goes_on=True)
        write_table(table, out)
    return table


def simulate_all(
    designs: list[Design], plan: Plan, runner: Runner, goes_on: bool = False
) -> pd.DataFrame:
    """Simulate the designs on a runner, and return a table with a row for each.

    A design that fails raises `InputError`. With `goes_on` it gives only a warning, provided that
    some other design succeeds.
    """
    packed = [Portable.of(design) for design in designs]
    outcomes = runner.try_map(partial(_simulate_row, plan), packed, "Simulating")
    rows, failures, columns = [], [], dict[str, Any]()
    for design, outcome in zip(designs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            names = OPEN_COLUMNS if design.is_open else DESIGN_COLUMNS
            label = ", ".join(f"{name} {getattr(design, name)}" for name in names)
            failures.append(f"{label}: {outcome}")
            rows.append(design.to_dict() | source_columns(design) | {"error": str(outcome)})
        else:
            rows.append(outcome | source_columns(design))
            columns |= rows[-1]
    if failures and (not goes_on or len(failures) == len(designs)):
        raise InputError(failures[0])
    if failures:
        message = f"{len(failures):,} of {len(rows):,} designs failed (see the column error)"
        warn(f"{message}, such as {failures[0]}")
    table = pd.DataFrame(rows, columns=[*columns] + ["error"] * bool(failures))
    _warn_of_unreliable_rows(table)
    return table


def _warn_of_unreliable_rows(table: pd.DataFrame) -> None:
    steady = [name for name, preset in PRESETS.items() if not preset.services]
    own = table.reindex(columns=["preset", "saturated"])
    is_steady = own["preset"].isin(steady) | own["saturated"].eq(False)
    unsettled = table["settled"].eq(False) & is_steady
    imprecise = table["precision_met"].eq(False)
    problems = {
        "have not settled (see the column settled); raise --warmup": unsettled,
        "missed the precision (see precision_met); raise --max-replications": imprecise,
    }
    for text, rows in problems.items():
        if rows.any():
            warn(f"{rows.sum():,} of {len(table):,} designs {text}")


def _simulate_row(plan: Plan, packed: Portable) -> dict[str, Any]:
    return plan.run(packed.unpack()).to_dict()
