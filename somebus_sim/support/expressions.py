"""Arithmetic and conditions on named quantities, such as `energy*delay` or `status!=ok`.

Python's parser reads the text, and the few kinds of node that are allowed are evaluated here. So
nothing is ever run as code.
"""

import ast
import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from somebus_sim.support.errors import InputError
from somebus_sim.support.tables.units import in_unit

Lookup = Callable[[str], Any]  # gives the values of a named quantity
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_OPERATORS |= {ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive}  # type: ignore[dict-item]
_FUNCTIONS = {name: getattr(np, name) for name in ("abs", "exp", "log", "log2", "log10", "sqrt")}
_FUNCTIONS |= {"min": np.minimum, "max": np.maximum}
_RELATIONS = {ast.Lt: 1, ast.LtE: 1, ast.Gt: -1, ast.GtE: -1, ast.Eq: 0, ast.NotEq: 0}
_SPELLINGS = {
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "−": "-",
    "×": "*",
    r"\^": "**",
    "(?<![<>!=])=(?!=)": "==",
}
_SPELLINGS |= {"&&?": " and ", r"\|\|?": " or "}
_NUMBER = r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?+)"
_LONGEST, _TIE = 500, 1e-12


@dataclass(frozen=True)
class Vocabulary:
    """The quantities that an expression may name.

    Attributes:
        names: Their own names.
        categories: For those that hold text, their values. An empty list allows any.
        units: For some, the unit that they are in.
        find: Returns the name that a loose spelling stands for, or `None`.
    """

    names: Collection[str]
    categories: Mapping[str, Collection[str]] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    find: Callable[[str], str | None] = lambda _: None


@dataclass(frozen=True)
class Expression:
    """A parsed expression, with the `names` of its quantities in the order that `tree` uses."""

    text: str
    names: tuple[str, ...]
    tree: ast.expr

    @property
    def label(self) -> str:
        """The quantity's own name if the expression is no more than that, and else its text."""
        return self.names[0] if isinstance(self.tree, ast.Name) else self.text

    def values(self, lookup: Lookup) -> np.ndarray:
        """Return the values of an arithmetic expression. Where it is undefined they are NaN."""
        with np.errstate(all="ignore"):
            return self._value(self.tree, lookup)

    def excess(self, lookup: Lookup) -> np.ndarray:
        """Return how far a condition is from holding, relative to its bound: 0 where it holds."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self._excess(self.tree, lookup), nan=np.inf, posinf=np.inf)

    def _value(self, node: Any, lookup: Lookup) -> Any:
        if isinstance(node, ast.Constant):
            return np.asarray(node.value, str if isinstance(node.value, str) else float)
        if isinstance(node, ast.Name):
            return np.asarray(lookup(self.names[int(node.id[1:])]))
        values = [self._value(each, lookup).astype(float) for each in _operands(node)]
        if not isinstance(node, ast.Call):
            return _OPERATORS[type(node.op)](*values)
        function = _FUNCTIONS[node.func.id]  # type: ignore[attr-defined]
        return function(*values) if function.nin == 1 else functools.reduce(function, values)

    def _excess(self, node: Any, lookup: Lookup) -> Any:
        if isinstance(node, ast.BoolOp):
            combine = np.add if isinstance(node.op, ast.And) else np.fmin
            return functools.reduce(combine, (self._excess(each, lookup) for each in node.values))
        if isinstance(node, ast.UnaryOp):
            return 1.0 * (self._excess(node.operand, lookup) == 0)
        total, sides = 0.0, [self._value(each, lookup) for each in _operands(node)]
        for relation, left, right in zip(node.ops, sides, sides[1:], strict=False):
            if right.dtype.kind == "U":
                is_same = np.char.lower(left.astype(str)) == np.char.lower(right)
                total = total + (is_same == isinstance(relation, ast.NotEq))
                continue
            over = (left - right) / np.where(np.isfinite(right) & (right != 0), abs(right), 1)
            if sign := _RELATIONS[type(relation)]:
                is_tie = isinstance(relation, ast.Lt | ast.Gt) & (over == 0)
                total = total + (sign * over).clip(0) + _TIE * is_tie
            else:
                is_same = np.isclose(left, right, 1e-9, 0)
                total = total + (
                    is_same if isinstance(relation, ast.NotEq) else ~is_same * abs(over)
                )
        return total


def _operands(node: Any) -> list[Any]:
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    return node.args if isinstance(node, ast.Call) else [node.operand]


def read_expression(text: str, words: Vocabulary, *, is_condition: bool) -> Expression:
    """Parse arithmetic or a condition, or raise `InputError`. Backticks may enclose any name."""
    text, first_error = text.strip(), None
    if len(text) > _LONGEST:
        raise InputError(f"an expression may have at most {_LONGEST} characters")
    # `a-b` is a difference if it can be, and only otherwise a loose spelling of the name a_b.
    for is_loose in (False, True):
        try:
            return _Parser(text, words, is_loose).parse(is_condition)
        except InputError as error:
            first_error = first_error or error
    raise first_error or AssertionError


class _Parser:
    def __init__(self, text: str, words: Vocabulary, is_loose: bool) -> None:
        self._text, self._words, self._is_loose = text, words, is_loose
        self._names: list[str] = []

    def parse(self, is_condition: bool) -> Expression:
        try:
            tree = ast.parse(self._with_placeholders().strip(), mode="eval").body
            (self._check_condition if is_condition else self._check_number)(tree)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            example = next(iter(self._words.names), "a")
            form = (
                (
                    f"the constraint {self._text!r}; write it as '{example}<800', with <, <=, "
                    f">, >=, == or !="
                )
                if is_condition
                else f"{self._text!r}; write a name, or arithmetic such as '2*{example}+1'"
            )
            raise InputError(f"cannot read {form}") from None
        if not self._names:
            raise InputError(f"{self._text!r} names no quantity; choose from {self._choices}")
        return Expression(self._text, tuple(self._names), tree)

    @property
    def _choices(self) -> str:
        return ", ".join(self._words.names)

    def _with_placeholders(self) -> str:
        """Return Python's spelling of the text, with each name replaced by _0, _1 and so on."""
        known = sorted(self._words.names, key=len, reverse=True)
        word = r"[^\W\d]\w*"
        phrase = rf"{word}(?:(?: +|[-/.])(?!(?:and|or|not)\b)\w+)*" if self._is_loose else word
        exact = [] if self._is_loose else map(re.escape, known)
        name = rf"(?<![\w.])(?:`[^`]+`|{'|'.join([*exact, phrase])})(?!\w)"
        token = re.compile(
            rf"(?P<text>'[^']*'|\"[^\"]*\")|(?P<name>{name})|{_NUMBER} "
            rf"?(?P<unit>%|(?!(?:and|or)\b)[^\W\d][\w/]*)?"
        )
        # What follows `status!=` is a value, and not a name.
        value = re.compile(r"\s*(==?|!=|≠)\s*+(?!['\"])(.+?)\s*(?=$|\)|&|\||\s(?:and|or)\s)")
        parts, place = [], 0
        while match := token.search(self._text, place):
            parts += [_respelled(self._text[place : match.start()]), self._token(match)]
            place = match.end()
            is_text = (
                parts[-1][0] == "_" and self._names[int(parts[-1][1:])] in self._words.categories
            )
            if is_text and (bare := value.match(self._text, place)):
                parts, place = [*parts, _respelled(bare[1]), repr(bare[2])], bare.end()
        return " ".join([*parts, _respelled(self._text[place:])])

    def _token(self, match: re.Match[str]) -> str:
        if match["text"]:
            return repr(match["text"][1:-1])
        if not match["name"]:
            return repr(self._number(match[0], float(match[3]), match["unit"]))
        spelled = match["name"].strip("`")
        is_call = self._text[match.end() :].lstrip().startswith("(") and spelled in _FUNCTIONS
        if is_call or match["name"] in ("and", "or", "not"):
            return spelled
        if (name := spelled if spelled in self._words.names else self._words.find(spelled)) is None:
            raise InputError(f"unknown quantity {spelled!r}; choose from {self._choices}")
        self._names += [name] * (name not in self._names)
        return f"_{self._names.index(name)}"

    def _number(self, text: str, number: float, unit: str | None) -> float:
        if unit in (None, "%"):
            return number / (100 if unit else 1)
        units = self._words.units
        later = sorted((n for n in units if n in self._text), key=self._text.index)
        own = next((units[n] for n in (*self._names[::-1], *later) if n in units), None)
        if own is None or (converted := in_unit(number, str(unit), own)) is None:
            raise InputError(
                f"{text!r} in {self._text!r} is not in a unit of the quantity beside it"
            )
        return converted

    def _is_text(self, node: Any) -> bool:
        return (
            isinstance(node, ast.Name) and self._names[int(node.id[1:])] in self._words.categories
        )

    def _check_condition(self, node: Any) -> None:
        if isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not):
            for each in getattr(node, "values", None) or [node.operand]:
                self._check_condition(each)
        elif not isinstance(node, ast.Compare) or not {*map(type, node.ops)} <= {*_RELATIONS}:
            raise SyntaxError
        elif self._is_text(node.left):
            self._check_category(node)
        else:
            for each in _operands(node):
                self._check_number(each)

    def _check_category(self, node: Any) -> None:
        name, value = (
            self._names[int(node.left.id[1:])],
            getattr(node.comparators[0], "value", None),
        )
        if len(node.ops) > 1 or _RELATIONS[type(node.ops[0])] or not isinstance(value, str):
            raise InputError(f"{name} holds text, so compare it with == or !=")
        known = self._words.categories[name]
        if known and value.lower() not in map(str.lower, known):
            raise InputError(
                f"{name} is never {value!r}; its values are {', '.join([*known][:20])}"
            )

    def _check_number(self, node: Any) -> None:
        if self._is_text(node):
            raise InputError(f"{self._names[int(node.id[1:])]} holds text, and is no number")
        if isinstance(node, ast.Name) or isinstance(getattr(node, "value", None), float):
            return
        if isinstance(node, ast.Call):
            function = _FUNCTIONS.get(getattr(node.func, "id", ""))
            if (
                function is None
                or node.keywords
                or (len(node.args) > 1) != (function.nin > 1)
                or not node.args
            ):
                raise SyntaxError
        elif not isinstance(node, ast.BinOp | ast.UnaryOp) or type(node.op) not in _OPERATORS:
            raise SyntaxError
        for each in _operands(node):
            self._check_number(each)


def _respelled(text: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text
