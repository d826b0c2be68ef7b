"""Turn the arguments of `optimize` into a space and a strategy, and run our own simulator."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.experiments.decisions.aims import read_aims, read_constraints, vocabulary
from somebus_sim.experiments.search.dimensions import Dimension
from somebus_sim.experiments.search.history import OWN_COLUMNS
from somebus_sim.experiments.search.spaces import Design, Listed, Ranges, Space
from somebus_sim.experiments.search.strategy import Strategy
from somebus_sim.experiments.simulators.registry import SIMULATORS, own_name
from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.expressions import Vocabulary
from somebus_sim.support.tables.table import TableSource, open_table

MAX_AIMS = 3
_OURS = SIMULATORS["somebus"]
_COUNTS = ("nodes", "threads", "hot_size")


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
        words = vocabulary([*_OURS.measures, *_OURS.derived, *space.names], space.categories, {})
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


def _our_name(name: str) -> str:
    if own_name(name) not in _OURS.design_columns:
        known = ", ".join(_OURS.design_columns)
        raise InputError(
            f"the simulator has no input {name!r}, only {known}; for another, give --run"
        )
    return own_name(name)


def _completed(design: Design) -> Design:
    return {name: _OURS.typical[name] for name in _OURS.inputs} | design


def _can_be_built(designs: pd.DataFrame) -> np.ndarray:
    whole = designs.assign(**{n: v for n, v in _completed({}).items() if n not in designs})
    for name, column in whole.items():
        for value in column.unique() if column.dtype.kind not in "fiu" else ():
            if fault := _OURS.value_fault(name, value):
                raise InputError(fault)
    return _OURS.faults(whole) == ""


def run_ours(design: Design, seed: int) -> dict[str, Any]:
    """Simulate a SOME-Bus machine. The inputs that are not given have their typical values."""
    design = _completed(design)
    results, table = _OURS.run(design, seed), pd.DataFrame([design])
    derived = {name: find(table)[0] for name, find in _OURS.derived.items()}
    return {name: results[name] for name in _OURS.measures} | derived
