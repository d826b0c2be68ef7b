"""Turn the arguments of `optimize` into a space and a strategy, and run our own simulator."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.aims import read_aims, read_constraints, vocabulary
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.history import OWN_COLUMNS
from somebus_sim.experiments.search.spaces import Design, Listed, Ranges, Space
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.simulators.open_load import OpenLoad
from somebus_sim.experiments.simulators.registry import own_name
from somebus_sim.experiments.simulators.somebus import SomeBus, nodes_of
from somebus_sim.names import OPEN_FIELDS
from somebus_sim.support.errors import InputError, name_list, simplified
from somebus_sim.support.expressions import Vocabulary
from somebus_sim.support.tables.table import TableSource, open_table

MAX_AIMS = 3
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
        space = Listed(_designs_in(candidates, encoding).rename(columns=rename))
    if taken := {*space.names} & {*OWN_COLUMNS}:
        raise InputError(f"{min(taken)!r} names a column of the table of runs; rename that input")
    if is_ours:
        space.allows.append(_can_be_built)
    return space


def _designs_in(source: TableSource, encoding: str | None) -> pd.DataFrame:
    table = open_table(source, encoding)
    if isinstance(source, pd.DataFrame):  # the function gets its values just as they are
        return table.cells.infer_objects()
    designs = pd.DataFrame(index=range(len(table.cells)))
    for name in table.columns:
        texts = pd.Series(table.texts(name, optional=True))
        if not table.holds_numbers(name) or texts.str.match(r"0\d").any():  # 007 is a label
            designs[name] = texts
            continue
        numbers = table.numbers(name, optional=True)
        known = numbers[~np.isnan(numbers)]
        is_whole = ((known % 1 == 0) & (abs(known) < 2**53)).all()
        whole = int if len(known) == len(numbers) else "Int64"
        designs[name] = pd.Series(numbers).astype(whole if is_whole else float)
    return designs


def strategy_for(
    space: Space,
    minimize: str | Iterable[str],
    maximize: str | Iterable[str],
    where: str | Iterable[str],
    is_noisy: bool,
    is_ours: bool,
) -> Strategy:
    """Read the aims and constraints. A constraint on inputs alone narrows the space instead."""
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
    if len(aims := read_aims(maximize, minimize, words)) > MAX_AIMS:
        raise InputError(f"a search takes at most {MAX_AIMS} aims; make the others constraints")
    constraints = []
    for each in read_constraints(where, words):
        if {*each.names} <= {*space.names}:
            space.allows.append(lambda designs, own=each: own.excess(designs.__getitem__) == 0)  # type: ignore[misc]
        else:
            constraints.append(each)
    return Strategy(space, aims, constraints, is_noisy)


def _ours(inputs: Iterable[str]) -> SomeBus:
    """Return our simulator in the kind of mode that has these inputs."""
    return _OPEN if {*inputs} & {*OPEN_FIELDS} else _CLOSED


def _results(inputs: Collection[str]) -> tuple[str, ...]:
    return (*["network_latency_ns"] * ("clock" in inputs), *_ours(inputs).results)


def _our_name(name: str) -> str:
    if own_name(name) not in (known := name_list([*_CLOSED.design_columns, *_OPEN.design_columns])):
        raise InputError(
            f"the simulator has no input {name!r}, only {', '.join(known)}; for another, give --run"
        )
    return own_name(name)


def _completed(design: Design) -> Design:
    ours = _ours(design)
    typical = {name: ours.typical[name] for name in ours.inputs}
    (typical["nodes"],) = nodes_of([(typical | design)["topology"]], typical["nodes"])
    return typical | design


def _can_be_built(designs: pd.DataFrame) -> np.ndarray:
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
    return is_possible


def run_ours(design: Design, seed: int) -> dict[str, Any]:
    """Run our own simulator. The inputs that are not given have their typical values."""
    ours, design = _ours(design), _completed(design)
    results, table = ours.run(design, seed), pd.DataFrame([design])
    derived = {name: find(table)[0] for name, find in ours.derived.items()}
    return {name: results[name] for name in _results(design)} | derived
