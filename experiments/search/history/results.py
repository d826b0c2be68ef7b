"""Read each result of a search as numbers in one unit, which is worked out from all the runs."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from somebus_sim.support.errors import InputError
from somebus_sim.support.numbers.quantities import (
    ColumnUnit,
    Quantity,
    common_unit,
    decimal_mark_of,
    read_quantity,
)
from somebus_sim.support.tables.table import UNIT_SUFFIX

OWN_COLUMNS = ("run", "status", "failure", "run_seconds")  # those that every table of runs has
LARGEST = 1e100  # the square of a result must not overflow


class ResultColumn:
    """One result's values in all the runs. What it reads does not depend on their order.

    Attributes:
        unit: The smallest unit of those that measure what most of the values measure.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        values = list(values)
        marks = {_mark_of(each) for each in values if isinstance(each, str)} - {None}
        # 1,234,567 in one run shows how to read 1,234 in another.
        self._mark = marks.pop() if len(marks) == 1 else None
        quantities = [_read(each, self._mark) for each in values]
        self._quantities = [each for each in quantities if isinstance(each, Quantity)]
        self.unit: ColumnUnit = common_unit(self._quantities)

    @property
    def shows_its_unit(self) -> bool:
        """Whether any value is a number other than a bare zero, which suits every unit."""
        return any(each != Quantity(0) for each in self._quantities)

    def number(self, value: Any) -> float:
        """Return a value in the column's unit, or raise `InputError` with the cause."""
        quantity = _read(value, self._mark)
        if isinstance(quantity, str):
            raise InputError(quantity)
        number = quantity.to(self.unit.name)
        if number is None:
            others = f"are in {self.unit.name}" if self.unit.name else "have no unit"
            raise InputError(f"it was {value!r}, but the others {others}")
        return number


def with_units_joined(results: Mapping[str, Any]) -> dict[str, Any]:
    """Join each number to the unit that stands beside it, as `time_unit` does beside `time`."""
    joined = dict(results)
    for name, value in results.items():
        unit_name = name.removesuffix("_value") + UNIT_SUFFIX
        unit = results.get(unit_name)
        if isinstance(value, float) and isinstance(unit, str) and unit:
            joined[name] = f"{value!r} {unit}"
            joined.pop(unit_name, None)
    return joined


def _read(value: Any, mark: str | None) -> Quantity | str:
    """Return a value as a quantity, or else the reason why it is none."""
    if isinstance(value, str):
        return _read_text(value, _mark_of(value) or mark)
    if isinstance(value, float) and abs(value) < LARGEST:
        return Quantity(value)
    return f"it was {value!r}"


@functools.lru_cache(100_000)
def _read_text(text: str, mark: str | None) -> Quantity | str:
    try:
        quantity = read_quantity(text, mark)
    except InputError as error:
        return str(error)
    if abs(quantity.number) >= LARGEST:
        return f"it was {text!r}"
    # A percentage is a fraction, as it is in a table.
    if quantity.unit == "%":
        return Quantity(quantity.to("") or 0.0)
    return quantity


@functools.lru_cache(100_000)
def _mark_of(text: str) -> str | None:
    return decimal_mark_of([text])
