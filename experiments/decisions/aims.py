"""Read the aims and the constraints of `suggest` and `optimize`."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from somebus_sim.experiments.simulators.registry import standard_name
from somebus_sim.support.errors import InputError, name_list, simplified
from somebus_sim.support.expressions import Expression, Lookup, Vocabulary, read_expression
from somebus_sim.support.quantities import ColumnUnit


class Aim(NamedTuple):
    """A quantity to optimize. `sign` is 1 to minimize it, and −1 to maximize it."""

    quantity: Expression
    sign: int

    def costs(self, lookup: Lookup) -> np.ndarray:
        """Return its values, signed so that lower is better. An undefined one is the worst."""
        return np.nan_to_num(self.sign * self.quantity.values(lookup), nan=np.inf, posinf=np.inf)


def vocabulary(
    known: Collection[str],
    categories: Mapping[str, Collection[str]],
    units: Mapping[str, ColumnUnit],
) -> Vocabulary:
    """Return the quantities `known`. A name may be loosely spelled, or cut to its last word."""

    def find(name: str) -> str | None:
        equal = [
            each
            for each in known
            if simplified(standard_name(each)) == simplified(standard_name(name))
        ]
        ending = [each for each in known if simplified(each.rsplit("_")[-1]) == simplified(name)]
        return (equal or ending)[0] if len(equal or ending) == 1 else None

    return Vocabulary(known, categories, units, find)


def read_aims(
    maximize: str | Iterable[str],
    minimize: str | Iterable[str],
    words: Vocabulary,
    read: Callable[..., Expression] = read_expression,
) -> list[Aim]:
    """Return the aims, those to maximize first."""
    aims = [
        Aim(read(text, words, is_condition=False), sign)
        for texts, sign in ((maximize, -1), (minimize, 1))
        for text in name_list(texts)
    ]
    if len({aim.quantity.label for aim in aims}) < len(aims):
        raise InputError("give --maximize or --minimize, each aim once")
    return aims


def read_constraints(
    where: str | Iterable[str], words: Vocabulary, read: Callable[..., Expression] = read_expression
) -> list[Expression]:
    """Return the conditions."""
    return [read(text, words, is_condition=True) for text in name_list(where)]


def misread_percentage(constraint: Expression, rows: pd.DataFrame) -> str | None:
    """Return the quantity that is bounded by a percentage, if its values are no fractions."""
    name, *others = constraint.names
    is_percentage = "%" in constraint.text and not others and "%" not in name
    if not is_percentage or not pd.api.types.is_numeric_dtype(rows[name]):
        return None
    return name if rows[name].abs().median() > 1.5 else None
