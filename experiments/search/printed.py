"""Find the results in what a simulator prints."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from somebus_sim.support.tables.numerals import decimal_mark, parse_numbers
from somebus_sim.support.units import unit_named

# A value may have commas between digits, and a unit after a space unless that is the next name.
_VALUE = r"((?:[^\s,;=]|(?<=\d),(?=\d))+)"
_UNIT = r"((?<=\d)[ \t][^\W\d_]{1,12}+(?:/[^\W\d_]+)?+(?![\w.-]*[ \t]*=))?"
_PAIR = re.compile(rf"(?<![\w.-])([^\W\d][\w.-]{{0,99}})[ \t]*=[ \t]*{_VALUE}{_UNIT}")
# A name that has a line to itself may have several words, as in `Mean latency = 31`.
_PHRASE = re.compile(r"^[ \t]*([^\W\d][\w .()-]{0,99}?)[ \t]*=(?=[^=\n]*$)", re.MULTILINE)


def results_in(text: str) -> dict[str, Any]:
    """Return the `name=value` pairs, and over them the last JSON object. Units stay as text."""
    joined = _PHRASE.sub(lambda m: re.sub("[ ()]+", "_", m[1]).strip("_") + "=", text)
    last = {name: (value, unit) for name, value, unit in _PAIR.findall(joined)}
    pairs = {
        name: value + unit if unit and unit_named(unit.strip()).is_known else number_in(value)
        for name, (value, unit) in last.items()
    }
    record = _last_json(text)
    return record | {name: value for name, value in pairs.items() if name not in record}


def number_in(text: str) -> float | str:
    """Return the number that a text spells, or else the text, as for the ambiguous `1,234`."""
    with suppress(ValueError):
        return float(text)
    mark = "," in text and decimal_mark([text])
    if mark and np.isfinite(number := parse_numbers(np.array([text], object), mark)[0]):
        return float(number)
    return text.strip()


def _last_json(text: str) -> dict[str, Any]:
    """Return the last JSON object that begins a line. Nested names are joined by underscores."""
    for start in [match.start() for match in re.finditer(r"^\{", text, re.M)][:-100:-1]:
        with suppress(ValueError, RecursionError):
            return dict(_flattened(json.JSONDecoder().raw_decode(text, start)[0]))
    return {}


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}_")
        elif not isinstance(value, list):
            yield prefix + name, value
