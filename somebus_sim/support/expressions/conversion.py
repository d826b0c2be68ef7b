"""Work out the unit of each term of an expression, and convert the terms that meet to one unit.

Terms meet where they are added, subtracted or compared. A number without a unit takes the unit of
the term that it meets, unless that was written in several units: then it could mean any of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from somebus_sim.support.errors import InputError
from somebus_sim.support.expressions.tree import (
    CategoryTest,
    Comparison,
    Condition,
    Connective,
    Name,
    Number,
    Operation,
    Term,
)
from somebus_sim.support.numbers.quantities import ColumnUnit
from somebus_sim.support.numbers.units import Unit, unit_named

_MEETING = ("+", "-", "min", "max")
_KEEPING = ("negative", "abs")


@dataclass(frozen=True)
class _Measured:
    """A term, and what is known of its unit.

    Attributes:
        term: The term, with any conversions inside it.
        unit: The unit of its value, or `None` if nothing in it has one.
        names: The quantities in it.
        mixed: Those of them that were written in several units, if its value depends on which.
    """

    term: Term
    unit: Unit | None
    names: tuple[str, ...] = ()
    mixed: tuple[str, ...] = ()


class Converter:
    """Inserts the factors that convert units, for the expression `text`."""

    def __init__(self, text: str, units: Mapping[str, ColumnUnit]) -> None:
        self._text = text
        self._units = units

    def converted(self, node: Term | Condition) -> Term | Condition:
        """Return the tree with its conversions, or raise `InputError` if the units do not fit."""
        if isinstance(node, Number | Name | Operation):
            return self._measured(node).term
        return self._condition(node)

    def _condition(self, node: Condition) -> Condition:
        if isinstance(node, CategoryTest):
            return node
        if isinstance(node, Connective):
            return replace(node, conditions=tuple(map(self._condition, node.conditions)))
        left, right = self._in_one_unit([self._measured(node.left), self._measured(node.right)])
        return Comparison(node.relation, left.term, right.term)

    def _measured(self, node: Term) -> _Measured:
        if isinstance(node, Number):
            unit = unit_named(node.unit) if node.unit else None
            return _without_scale(_Measured(Number(node.number), unit))
        if isinstance(node, Name):
            own = self._units.get(node.name, ColumnUnit())
            unit = unit_named(own.name) if own.name else None
            return _Measured(node, unit, (node.name,), (node.name,) if own.is_mixed else ())
        operands = [self._measured(each) for each in node.operands]
        if node.operator in _MEETING:
            operands = self._in_one_unit(operands)
        result = _Measured(
            Operation(node.operator, tuple(each.term for each in operands)),
            _unit_of(node.operator, operands),
            tuple(name for each in operands for name in each.names),
            tuple(name for each in operands for name in each.mixed),
        )
        has_cancelled = node.operator in ("*", "/") and all(each.unit for each in operands)
        return _without_scale(result) if has_cancelled else result

    def _in_one_unit(self, terms: list[_Measured]) -> list[_Measured]:
        """Convert terms that meet to the smallest unit of the quantities among them."""
        stated = [(each, each.unit) for each in terms if each.unit is not None]
        if len({unit.dimension for _, unit in stated}) > 1:
            raise InputError(
                f"{self._text!r} adds or compares things whose units do not fit"
                + self._units_of(terms)
            )
        if any(unit.dimension and not each.names for each, unit in stated):
            self._check_summands(terms)
        named = [unit for each, unit in stated if each.names]
        for bare in terms:
            if bare.unit is None and bare.term != Number(0):
                self._check_bare(bare, terms, named)
        if not stated:
            return terms
        common = min(named or [unit for _, unit in stated], key=lambda unit: unit.size)
        converted = [_in_unit(each, common) for each in terms]
        if len({unit.size for unit in named}) > 1:
            return [replace(each, mixed=each.names) for each in converted]
        return converted

    def _check_summands(self, terms: list[_Measured]) -> None:
        """Refuse `size + time < 3MB` if `time` has no unit, just as `time < 3MB` is refused."""
        for each in terms:
            bare = [name for name in _summands(each.term) if not self._unit_name(name)]
            if bare and each.unit is not None and each.unit.dimension:
                raise InputError(
                    f"{self._text!r} adds or compares things whose units do not fit; {bare[0]} has "
                    f"none{self._units_of(terms)}"
                )

    def _unit_name(self, name: str) -> str:
        return self._units.get(name, ColumnUnit()).name

    def _check_bare(self, bare: _Measured, terms: list[_Measured], named: list[Unit]) -> None:
        """Refuse a term without a unit where it is not clear which unit it stands for."""
        others = [each for each in terms if each is not bare]
        mixed = [name for each in others for name in each.mixed]
        if mixed:
            unit = self._unit_name(mixed[0])
            raise InputError(
                f"{self._text!r} is ambiguous, because {' and '.join(dict.fromkeys(mixed))} came "
                f"in several units; write each number with its unit, as in 4{unit}"
            )
        has_dimension = any(each.unit and each.unit.dimension for each in others)
        if bare.names and has_dimension and not named:
            raise InputError(
                f"{bare.names[0]} has no unit, so write the numbers in {self._text!r} without one"
            )

    def _units_of(self, terms: list[_Measured]) -> str:
        names = dict.fromkeys(name for each in terms for name in each.names)
        units = {name: self._unit_name(name) for name in names}
        return "".join(f"; {name} is in {unit}" for name, unit in units.items() if unit)


def _summands(term: Term) -> list[str]:
    """Return the quantities that a term adds or subtracts as they are, without a weight."""
    if isinstance(term, Name):
        return [term.name]
    if isinstance(term, Operation) and term.operator in _MEETING:
        return [name for operand in term.operands for name in _summands(operand)]
    return []


def _unit_of(operator: str, operands: list[_Measured]) -> Unit | None:
    if all(each.unit is None for each in operands):
        return None
    first, last = (each.unit or Unit() for each in (operands[0], operands[-1]))
    if operator in (*_MEETING, *_KEEPING):
        return first
    if operator == "sqrt":
        return first**0.5
    if operator == "**" and not operands[1].names:
        return first ** float(operands[1].term.value(_no_quantity))
    if operator not in ("*", "/"):
        return None  # a logarithm, for instance, is that of the number in its own unit
    unit = first * last if operator == "*" else first * last**-1
    # 50% of a quantity that has no unit has none either.
    is_bare = unit == Unit() and any(each.unit is None and each.names for each in operands)
    return None if is_bare else unit


def _no_quantity(name: str) -> None:
    raise LookupError(name)


def _in_unit(measured: _Measured, unit: Unit) -> _Measured:
    if measured.unit is None or measured.unit.size == unit.size:
        return replace(measured, unit=unit)
    factor = Number(measured.unit.size / unit.size)
    return replace(measured, term=Operation("*", (measured.term, factor)), unit=unit)


def _without_scale(measured: _Measured) -> _Measured:
    """Turn a pure number, such as 80% or kB over MB, into its plain value."""
    if measured.unit is None or measured.unit.dimension:
        return measured
    return replace(_in_unit(measured, Unit()), mixed=())
