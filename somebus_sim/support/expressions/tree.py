"""The nodes of an expression, and their values.

A condition's value is its excess: 0 where it holds, and elsewhere how far it is from holding. A
search follows that distance towards the designs that meet it.

A blank is NaN. Arithmetic on it is blank, and it is never less than, greater than or equal to a
number.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from somebus_sim.support.tables.labels import folded

Lookup = Callable[[str], Any]  # gives the values of a named quantity

_ROUNDING = 1e-13  # relative; a sum of a hundred decimal fractions errs by less
_TIE = 1e-12  # the excess of a strict inequality whose sides are equal


def _difference(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Subtract, and take mere rounding error for zero, so that 0.1 + 0.2 equals 0.3."""
    difference = left - right
    is_rounding = abs(difference) < _ROUNDING * abs(right)
    if not is_rounding.any():
        return difference
    # Whole numbers have no rounding error, so 10**15 and 10**15 + 1 stay apart.
    are_whole = (left % 1 == 0) & (right % 1 == 0)
    return np.where(is_rounding & ~are_whole, 0.0, difference)


def _sum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Add, with the care that `_difference` takes where the terms cancel."""
    return _difference(left, -right)


def _fails_where(is_failure: np.ndarray) -> np.ndarray:
    """Return the excess of a condition that has no distance: 1 where it fails, and 0 elsewhere."""
    return np.where(is_failure, 1.0, 0.0)


OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    "+": _sum,
    "-": _difference,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
}
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "min": lambda *values: functools.reduce(np.minimum, values),
    "max": lambda *values: functools.reduce(np.maximum, values),
}


@dataclass(frozen=True)
class Number:
    """A constant, and the name of its unit if it has one. Only `conversion` reads the unit."""

    number: float
    unit: str = ""

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return the constant."""
        return np.asarray(self.number, float)


@dataclass(frozen=True)
class Name:
    """A named numeric quantity."""

    name: str

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return its values."""
        return np.asarray(lookup(self.name), float)


@dataclass(frozen=True)
class Operation:
    """One of the `OPERATORS` or `FUNCTIONS`, applied to some terms."""

    operator: str
    operands: tuple["Term", ...]

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return the result."""
        function = OPERATORS.get(self.operator) or FUNCTIONS[self.operator]
        return function(*(each.value(lookup) for each in self.operands))


Term: TypeAlias = Number | Name | Operation


@dataclass(frozen=True)
class Comparison:
    """Two terms, and a relation between them such as `<=`."""

    relation: str
    left: Term
    right: Term

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return the excess, relative to the right side."""
        left = self.left.value(lookup)
        right = self.right.value(lookup)
        scale = np.where(np.isfinite(right) & (right != 0), abs(right), 1)
        over = _difference(left, right) / scale
        if self.relation == "!=":
            return _fails_where(over == 0)
        if self.relation == "==":
            return abs(over)
        if self.relation.startswith(">"):
            over = -over
        if self.relation in ("<", ">"):
            over = np.where(over == 0, _TIE, over)
        return over.clip(0)


@dataclass(frozen=True)
class CategoryTest:
    """A test of whether a quantity that holds text has a certain value."""

    name: str
    category: str

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return 0 where it has, and 1 elsewhere."""
        texts = np.asarray(lookup(self.name)).astype(str)
        wanted = folded(self.category)
        equal = [text for text in np.unique(texts) if folded(text) == wanted]
        return _fails_where(~np.isin(texts, equal))


@dataclass(frozen=True)
class Connective:
    """Conditions joined by `and` or `or`, or one that is negated by `not`."""

    word: str
    conditions: tuple["Condition", ...]

    def value(self, lookup: Lookup) -> np.ndarray:
        """Return the excess of the whole."""
        excesses = [each.value(lookup) for each in self.conditions]
        if self.word == "not":
            return _fails_where(excesses[0] == 0)
        if self.word == "and":
            return functools.reduce(np.add, excesses)
        # fmin skips NaN, so a blank on one side of `or` leaves the other side to decide.
        return functools.reduce(np.fmin, excesses)


Condition: TypeAlias = Comparison | CategoryTest | Connective
