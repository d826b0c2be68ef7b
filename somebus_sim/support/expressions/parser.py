"""Read the text of an expression into a tree.

Names and numbers are found first, since users write them as Python would not: `link-width`, `64kB`.
Placeholders take their places, and Python's parser reads the rest. Only the few kinds of node that
are listed here are then accepted.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from somebus_sim.support.errors import InputError
from somebus_sim.support.expressions.conversion import Converter
from somebus_sim.support.expressions.tree import (
    FUNCTIONS,
    CategoryTest,
    Comparison,
    Condition,
    Connective,
    Lookup,
    Name,
    Number,
    Operation,
    Term,
)
from somebus_sim.support.numbers.quantities import ColumnUnit, read_quantity
from somebus_sim.support.tables.labels import folded

_LONGEST = 2000  # characters; enough to add up a search's hundred inputs
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_KEYWORDS = ("and", "or", "not")
# What users type, as regular expressions, and Python's spelling of it.
_SPELLINGS = {
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "−": "-",
    "×": "*",
    r"\^": "**",
    "(?<![<>!=])=(?!=)": "==",
    "&&?": " and ",
    r"\|\|?": " or ",
}
_WORD = r"[^\W\d]\w*"
_PHRASE = rf"{_WORD}(?:(?: +|[-/.])(?!(?:and|or|not)\b)\w+)*"
_NUMERAL = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?+"
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:\.\d+)?"
_UNIT_WORD = r"(?!(?:and|or)\b)[^\W\d]+\d?(?![\d.]*[^\W\d])|[^\W\d]+(?=\d)"
# What follows `status!=` is a category, and not a name.
_CATEGORY = re.compile(r"\s*(==?|!=|≠)\s*+(?!['\"])(.+?)\s*(?=$|\)|&|\||\s(?:and|or)\s)")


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
    units: Mapping[str, ColumnUnit] = field(default_factory=dict)
    find: Callable[[str], str | None] = lambda _: None


@dataclass(frozen=True)
class Expression:
    """Arithmetic or a condition, and the `names` of the quantities in it."""

    text: str
    names: tuple[str, ...]
    tree: Term | Condition

    @property
    def label(self) -> str:
        """The quantity's own name if the expression is no more than that, and else its text."""
        return self.tree.name if isinstance(self.tree, Name) else self.text

    def in_units(self, units: Mapping[str, ColumnUnit]) -> "Expression":
        """Return a parsed expression as it reads for quantities that are held in these units."""
        return replace(self, tree=Converter(self.text, units).converted(self.tree))

    def values(self, lookup: Lookup) -> np.ndarray:
        """Return the values of an arithmetic expression. Where it is undefined they are NaN."""
        with np.errstate(all="ignore"):
            return self.tree.value(lookup)

    def excess(self, lookup: Lookup) -> np.ndarray:
        """Return how far a condition is from holding, relative to its bound: 0 where it holds."""
        return np.nan_to_num(self.values(lookup), nan=np.inf, posinf=np.inf)

    def is_near_bound(self, lookup: Lookup, share: float) -> bool:
        """Say whether one design comes within a `share` of a bound that the condition sets."""
        with np.errstate(all="ignore"):
            return _is_near_bound(self.tree, lookup, share)


def _is_near_bound(tree: Term | Condition, lookup: Lookup, share: float) -> bool:
    if isinstance(tree, Connective) and tree.word == "and":
        return any(_is_near_bound(each, lookup, share) for each in tree.conditions)
    if not isinstance(tree, Comparison) or tree.relation in ("==", "!="):
        return False
    bound = tree.right.value(lookup)
    return bool(abs(tree.left.value(lookup) - bound) < share * abs(bound))


def read_expression(text: str, words: Vocabulary, *, is_condition: bool) -> Expression:
    """Read arithmetic or a condition, or raise `InputError`. Backticks may enclose any name."""
    return parse_expression(text, words, is_condition=is_condition).in_units(words.units)


def parse_expression(text: str, words: Vocabulary, *, is_condition: bool) -> Expression:
    """Read an expression whose quantities' units are not known yet. See `Expression.in_units`."""
    text = text.strip()
    if len(text) > _LONGEST:
        raise InputError(f"an expression may have at most {_LONGEST:,} characters")
    # `a-b` is a difference if it can be, and only otherwise a loose spelling of the name a_b.
    try:
        return _Parser(text, words, is_loose=False).parse(is_condition)
    except InputError as error:
        try:
            return _Parser(text, words, is_loose=True).parse(is_condition)
        except InputError:
            raise error from None


class _Parser:
    def __init__(self, text: str, words: Vocabulary, is_loose: bool) -> None:
        self._text = text
        self._words = words
        self._is_loose = is_loose
        self._leaves: dict[str, Name | Number] = {}  # by their placeholders

    def parse(self, is_condition: bool) -> Expression:
        try:
            body = ast.parse(self._with_placeholders().strip(), mode="eval").body
            tree = self._condition(body) if is_condition else self._term(body)
        except InputError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise self._unreadable(is_condition) from None
        names = [leaf.name for leaf in self._leaves.values() if isinstance(leaf, Name)]
        if not names:
            raise InputError(f"{self._text!r} names no quantity; choose from {self._choices}")
        return Expression(self._text, tuple(dict.fromkeys(names)), tree)

    @property
    def _choices(self) -> str:
        return ", ".join(self._words.names)

    def _unreadable(self, is_condition: bool) -> InputError:
        example = next(iter(self._words.names), "a")
        if is_condition:
            return InputError(
                f"cannot read the constraint {self._text!r}; write it as '{example}<800', "
                "with <, <=, >, >=, == or !="
            )
        return InputError(
            f"cannot read {self._text!r}; write a name, or arithmetic such as '2*{example}+1'"
        )

    def _tokens(self) -> re.Pattern[str]:
        """Return the pattern of a quoted text, a name, or a number with its unit."""
        known = "|".join(map(re.escape, sorted(self._words.names, key=len, reverse=True)))
        spelled = _PHRASE if self._is_loose or not known else f"{known}|{_WORD}"
        name = rf"(?<![\w.])(?:`[^`]+`|{spelled})(?!\w)"
        # The slash belongs to the unit in 10Gb/s, but divides in 1MB/ways.
        unit = rf"(?:{_UNIT_WORD})(?:/(?!(?:{known})(?!\w))[^\W\d]+)*"
        number = rf"(?<![\w.])(?:{_CLOCK}|(?:{_NUMERAL} ?{unit} ?)+|{_NUMERAL}(?: ?%)?)"
        return re.compile(rf"(?P<quoted>'[^']*'|\"[^\"]*\")|(?P<name>{name})|{number}")

    def _with_placeholders(self) -> str:
        """Return Python's spelling of the text, with _0, _1 and so on for names and numbers."""
        tokens = self._tokens()
        parts = []
        place = 0
        while True:
            match = tokens.search(self._text, place)
            if match is None:
                break
            parts.append(_respelled(self._text[place : match.start()]))
            parts.append(self._replacement(match))
            place = match.end()
            category = _CATEGORY.match(self._text, place)
            if category and self._category_name(parts[-1]):
                parts += [_respelled(category[1]), repr(category[2])]
                place = category.end()
        parts.append(_respelled(self._text[place:]))
        return " ".join(parts)

    def _replacement(self, match: re.Match[str]) -> str:
        if match["quoted"]:
            return repr(match["quoted"][1:-1])
        if not match["name"]:
            return self._placeholder(Number(*read_quantity(match[0], ".")))
        spelled = match["name"].strip("`")
        is_call = spelled in FUNCTIONS and self._text[match.end() :].lstrip().startswith("(")
        if is_call or match["name"] in _KEYWORDS:
            return spelled
        name = spelled if spelled in self._words.names else self._words.find(spelled)
        if name is None:
            raise InputError(f"unknown quantity {spelled!r}; choose from {self._choices}")
        return self._placeholder(Name(name))

    def _placeholder(self, leaf: Name | Number) -> str:
        placeholder = f"_{len(self._leaves)}"
        self._leaves[placeholder] = leaf
        return placeholder

    def _category_name(self, placeholder: str) -> str:
        """Return the name that a placeholder stands for if that quantity holds text, or else ''."""
        leaf = self._leaves.get(placeholder)
        if isinstance(leaf, Name) and leaf.name in self._words.categories:
            return leaf.name
        return ""

    def _condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op=operator, values=values):
                word = "and" if isinstance(operator, ast.And) else "or"
                return Connective(word, tuple(map(self._condition, values)))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Connective("not", (self._condition(operand),))
            case ast.Compare(left=ast.Name(id=first)) if self._category_name(first):
                return self._category_test(self._category_name(first), node)
            case ast.Compare(ops=operators) if all(type(each) in _RELATIONS for each in operators):
                relations = [_RELATIONS[type(each)] for each in operators]
                sides = [self._term(each) for each in (node.left, *node.comparators)]
                return Connective("and", tuple(map(Comparison, relations, sides, sides[1:])))
        raise SyntaxError

    def _category_test(self, name: str, node: ast.Compare) -> Condition:
        match node.ops, node.comparators:
            case [ast.Eq() | ast.NotEq() as relation], [ast.Constant(value=str(category))]:
                known = self._words.categories[name]
                if known and folded(category) not in map(folded, known):
                    values = ", ".join([*known][:20])
                    raise InputError(f"{name} is never {category!r}; its values are {values}")
                test = CategoryTest(name, category)
                return test if isinstance(relation, ast.Eq) else Connective("not", (test,))
        raise InputError(f"{name} holds text, so compare it with == or !=")

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(id=placeholder) if placeholder in self._leaves:
                name = self._category_name(placeholder)
                if name:
                    raise InputError(f"{name} holds text, and is no number")
                return self._leaves[placeholder]
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._term(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Operation("negative", (self._term(operand),))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return Operation(_OPERATORS[type(operator)], (self._term(left), self._term(right)))
            case ast.Call(func=ast.Name(id=function), args=[_, *others], keywords=[]):
                takes_several = function in ("min", "max")
                if function in FUNCTIONS and takes_several == bool(others):
                    return Operation(function, tuple(map(self._term, node.args)))
        raise SyntaxError


def _respelled(text: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text
