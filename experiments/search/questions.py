"""Turn the arguments of `optimize` into a space and a strategy, and run our own simulator."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.aims import read_aims, read_constraints, vocabulary
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.spaces import Design, Listed, Ranges, Space
from somebus_sim.experiments.search.spellings import LARGEST_EXACT, Spelling, read_values
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.simulators.open_load import OpenLoad
from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.experiments.simulators.somebus import SomeBus, nodes_of
from somebus_sim.names import OPEN_FIELDS
from somebus_sim.support.errors import InputError, name_list, simplified
from somebus_sim.support.expressions import Expression, Vocabulary, parse_expression
from somebus_sim.support.tables.table import TableSource, open_table

MAX_AIMS = 3
OWN_COLUMNS = ("run", "status", "failure", "run_seconds")  # of the table of runs
_CLOSED, _OPEN = SomeBus(), OpenLoad()
_COUNTS = ("nodes", "threads", "hot_size", "message_size", "hop_delay")


def space_for(
    ranges: Mapping[str, Any] | None,
    candidates: TableSource | None,
    encoding: str | None,
    is_ours: bool,
) -> Space:
    """Return the designs that may be run."""
    if bool(ranges) == (candidates is not None):
        raise InputError("give the inputs' ranges with --set, or else a table of --candidates")
    rename = _our_name if is_ours else str
    space: Space
    if candidates is None:
        named = {rename(name): given for name, given in dict(ranges or {}).items()}
        space = Ranges(
            {n: Dimension.of(n, given, not is_ours or n in _COUNTS) for n, given in named.items()}
        )
    else:
        designs, spellings = _designs_in(candidates, encoding)
        spellings = {rename(name): each for name, each in spellings.items()}
        space = Listed(designs.rename(columns=rename), spellings)
    if taken := {*space.names} & {*OWN_COLUMNS}:
        raise InputError(f"{min(taken)!r} names a column of the table of runs; rename that input")
    if is_ours:
        space.constraints.append(_cannot_be_built)
    return space


def _designs_in(
    source: TableSource, encoding: str | None
) -> tuple[pd.DataFrame, dict[str, Spelling]]:
    """Return a table's designs, and how each input's numbers are written there."""
    table = open_table(source, encoding, has_results=False)
    is_frame = isinstance(source, pd.DataFrame)
    columns = {}
    spellings = {}
    for name in table.columns:
        if is_frame and not table.unit(name):  # the function gets its values just as they are
            columns[name] = _exact(table.cells[name].infer_objects().reset_index(drop=True))
            continue
        if table.holds_numbers(name) and not table.holds_numbered_labels(name):
            table.numbers(name, optional=True)  # a word among numbers is a slip
        columns[name], spellings[name] = read_values(table, name)
    return pd.DataFrame(columns), spellings


def _exact(column: pd.Series) -> pd.Series:
    """Return whole numbers as labels if a float could not tell them apart."""
    is_huge = column.dtype.kind in "iu" and column.abs().max() > LARGEST_EXACT
    return column.astype(object) if is_huge else column


def strategy_for(
    space: Space,
    minimize: str | Iterable[str],
    maximize: str | Iterable[str],
    where: str | Iterable[str],
    is_noisy: bool,
    is_ours: bool,
) -> Strategy:
    """Read the aims and constraints, but for the results' units, which only the runs will show.

    A constraint on inputs alone narrows the space instead.
    """
    if is_ours:
        ours = _ours(space.names)
        words = vocabulary(
            [*_results(space.names), *ours.derived, *space.names], space.categories, {}
        )
    else:  # any other name may be a result, and the first run will tell
        seen = {simplified(name): name for name in space.names}
        words = Vocabulary(
            space.names, space.categories, find=lambda n: seen.setdefault(simplified(n), n)
        )
    if len(aims := read_aims(maximize, minimize, words, parse_expression)) > MAX_AIMS:
        raise InputError(f"a search takes at most {MAX_AIMS} aims; make the others constraints")
    constraints = []
    for each in read_constraints(where, words, parse_expression):
        if {*each.names} <= {*space.names}:
            space.constraints.append(functools.partial(_excess, each.in_units(space.units)))
        else:
            constraints.append(each)
    return Strategy(space, aims, constraints, is_noisy)


def _excess(constraint: Expression, designs: pd.DataFrame) -> np.ndarray:
    return constraint.excess(designs.__getitem__)


def _ours(inputs: Iterable[str]) -> SomeBus:
    """Return our simulator in the kind of mode that has these inputs."""
    return _OPEN if {*inputs} & {*OPEN_FIELDS} else _CLOSED


def _results(inputs: Collection[str]) -> tuple[str, ...]:
    return (*["network_latency_ns"] * ("clock" in inputs), *_ours(inputs).results)


def _our_name(name: str) -> str:
    if standard_name(name) not in (
        known := name_list([*_CLOSED.design_columns, *_OPEN.design_columns])
    ):
        raise InputError(
            f"the simulator has no input {name!r}, only {', '.join(known)}; for another, give --run"
        )
    return standard_name(name)


def _completed(design: Design) -> Design:
    ours = _ours(design)
    typical = {name: ours.typical[name] for name in ours.inputs}
    (typical["nodes"],) = nodes_of([(typical | design)["topology"]], typical["nodes"])
    return typical | design


def _cannot_be_built(designs: pd.DataFrame) -> np.ndarray:
    ours = _ours(designs)
    for name in (name for name in designs if name not in ours.design_columns):
        raise InputError(f"{name} cannot be searched together with these inputs: its mode differs")
    whole = designs.assign(**{n: ours.typical[n] for n in ours.inputs if n not in designs})
    if "nodes" not in designs:
        whole["nodes"] = nodes_of(whole["topology"], ours.typical["nodes"])
    for name, column in whole.items():
        for value in column.unique() if column.dtype.kind not in "fiu" else ():
            if fault := ours.value_fault(name, value):
                raise InputError(fault)
    is_possible = ours.faults(whole) == ""
    is_possible[is_possible] = ~ours.sure_failures(whole[is_possible])
    return ~is_possible


def run_ours(design: Design, seed: int) -> dict[str, Any]:
    """Run our own simulator. The inputs that are not given have their typical values."""
    ours, design = _ours(design), _completed(design)
    results, table = ours.run(design, seed), pd.DataFrame([design])
    derived = {name: find(table)[0] for name, find in ours.derived.items()}
    return {name: results[name] for name in _results(design)} | derived
