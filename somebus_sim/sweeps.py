"""Simulate many designs."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from typing import Any

import pandas as pd

from somebus_sim.designs.design import Design, Portable
from somebus_sim.designs.presets import PRESETS
from somebus_sim.designs.traffic_matrix import read_traffic
from somebus_sim.names import (
    DESIGN_COLUMNS,
    PAPER_MODES,
    PAPER_NODES,
    PAPER_PATTERNS,
    PAPER_T_OVER_R,
    PAPER_THREADS,
)
from somebus_sim.simulation import Plan
from somebus_sim.support.errors import InputError, check_choice, warn
from somebus_sim.support.outputs import StrPath, write_table
from somebus_sim.support.running.pools import Failure
from somebus_sim.support.running.runner import Progress, Runner

MAX_DESIGNS = 200_000
_REASONS_SHOWN = 10
_PAPER_LEVELS = {
    "nodes": PAPER_NODES,
    "threads": PAPER_THREADS,
    "pattern": PAPER_PATTERNS,
    "mode": PAPER_MODES,
    "t_over_r": PAPER_T_OVER_R,
}


def design_grid(*, skip_invalid: bool = False, **levels: Any) -> list[Design]:
    """Every combination of `levels`, each a field of `Design` with one value or several.

    Fields left out take the levels of the paper, so no arguments give its 640 designs.
    Impossible combinations raise `InputError`, or with `skip_invalid` are left out with a warning.
    """
    known = [field.name for field in fields(Design)]
    levels = {check_choice("design field", name, known): each for name, each in levels.items()}
    if levels.get("traffic") is not None:
        matrix = read_traffic(levels["traffic"])
        levels = {"nodes": len(matrix.weights), "pattern": "matrix"} | levels | {"traffic": matrix}
    axes = {name: _as_list(name, values) for name, values in (_PAPER_LEVELS | levels).items()}
    total = math.prod(map(len, axes.values()))
    if total > MAX_DESIGNS:
        raise InputError(f"a sweep may have at most {MAX_DESIGNS:,} designs, not {total:,}")
    designs: list[Design] = []
    reasons: Counter[str] = Counter()
    for values in itertools.product(*axes.values()):
        try:
            designs.append(Design(**dict(zip(axes, values, strict=True))))
        except InputError as error:
            reasons[str(error)] += 1
    if reasons:
        if not (skip_invalid and designs):
            advice = "\nTo run the others, pass --skip-invalid." if designs else ""
            raise InputError(_describe_invalid(reasons, total) + advice)
        warn(f"left out: {_describe_invalid(reasons, total)}")
    return list(dict.fromkeys(designs))


def _as_list(name: str, values: Any) -> list[Any]:
    listed = [values] if isinstance(values, str) or not isinstance(values, Iterable) else [*values]
    if not listed:
        raise InputError(f"{name} needs at least one value")
    return listed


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
    """Simulate `designs`, by default the paper's 640, on `workers` processes (default: all cores).

    A row holds what `simulate` gives for that design and seed, whatever the number of workers.
    If a design fails, its row has no measures and the cause under `error`.

    Args:
        out: A CSV file to write. The same call then resumes a run that was cut short.
        scheduler: The address of a Dask scheduler, to use its workers instead.
        progress: Called with a stage's name, the tasks done and the tasks in all.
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
    chosen = design_grid() if designs is None else _as_list("designs", designs)
    matrices = {design.traffic.path for design in chosen if design.traffic}
    with Runner(workers, progress, scheduler).resumable(out, inputs=matrices) as runner:
        table = simulate_all(chosen, plan, runner, goes_on=True)
        write_table(table, out)
    return table


def simulate_all(
    designs: list[Design], plan: Plan, runner: Runner, goes_on: bool = False
) -> pd.DataFrame:
    """A design that fails raises `InputError`, unless the sweep `goes_on` and another succeeds."""
    outcomes = runner.try_map(
        partial(_simulate_row, plan), [*map(Portable.of, designs)], "Simulating"
    )
    rows, failures = [], []
    for design, outcome in zip(designs, outcomes, strict=True):
        if isinstance(outcome, Failure):
            label = ", ".join(f"{name} {getattr(design, name)}" for name in DESIGN_COLUMNS)
            failures.append(f"{label}: {outcome}")
            rows.append(design.to_dict() | {"error": str(outcome)})
        else:
            rows.append(outcome)
            columns = list(outcome)
    if failures and (not goes_on or len(failures) == len(designs)):
        raise InputError(failures[0])
    if failures:
        message = f"{len(failures):,} of {len(rows):,} designs failed (see the column error)"
        warn(f"{message}, such as {failures[0]}")
    table = pd.DataFrame(rows, columns=columns + ["error"] * bool(failures))
    _warn_of_doubts(table)
    return table


def _warn_of_doubts(table: pd.DataFrame) -> None:
    steady = [name for name, preset in PRESETS.items() if not preset.services]
    doubts = {
        "have not settled (see the column settled); raise --warmup": table["settled"].eq(False)
        & table["preset"].isin(steady),
        "missed the precision (see precision_met); raise --max-replications": table[
            "precision_met"
        ].eq(False),
    }
    for text, rows in doubts.items():
        if rows.any():
            warn(f"{rows.sum():,} of {len(table):,} designs {text}")


def _simulate_row(plan: Plan, packed: Portable) -> dict[str, Any]:
    return plan.run(packed.unpack()).to_dict()
