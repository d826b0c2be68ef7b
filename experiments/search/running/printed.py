"""Find the results in what a simulator prints.

A plain number is returned as a float. Any other value keeps its text, with its unit, since only
the results of all runs together show how to read it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from somebus_sim.support.numbers.quantities import is_spelled_as_quantity
from somebus_sim.support.numbers.units import unit_named

_LONGEST_VALUE = 200  # characters
_MOST_WORDS = 10  # in one value
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\([AB])")

_NAME = r"[^\W\d][\w.-]{0,99}"
# The text after the equals sign is only looked at, since it may hold the next pair too.
_PAIR = re.compile(rf"(?<![\w.-])({_NAME})[ \t]*=[ \t]*(?=([^\s=][^\n]{{0,{_LONGEST_VALUE}}}))")
_NEXT_PAIR = re.compile(rf"[\s,;]{_NAME}[ \t]*=")
# A name that has a line to itself may have several words, as in `Mean latency = 31`.
_PHRASE = re.compile(r"^[ \t]*([^\W\d][\w .()-]{0,99}?)[ \t]*=(?=[^=\n]*$)", re.MULTILINE)

# As in `12 ± 0.3` and `12 +/- 2%`.
_UNCERTAINTY = re.compile(r"(?<=\d)\s*(?:±|\+/?-)\s*[\d.,]*\d(?:[eE][-+]?\d+)?(?: ?%)?\)?")
# As in `12 [ms]` and `12 (ms)`.
_BRACKETED_WORD = re.compile(r"(?<=\d)\s*[\[(]([^\W\d_][\w/]*)[\])]")
# The places at which a value may end.
_WORD_END = re.compile(r"(?<=\S)(?=[\s;()\[\]}\"±|]|,(?!\d)|[.:](?!\S)|$)")
# What shows that a number goes on.
_MORE_NUMBER = re.compile(
    # An operator and another number, as in `3 / 4` and `1.2 x 10^3`.
    r"\s*(?:[x×*·/^+→-]|->)\s*\d\S*"
    # After one to three digits, more digits that have no unit of their own, as in `12 34`.
    r"|(?:(?<=^\d)|(?<=^\d\d)|(?<=^\d\d\d)) \d\d++(?![.:]\d|\s*[^\W\d]|\s*%)"
    # After hours or minutes, a bare number, as in `1 h 30`.
    r"|(?:(?<=[\d ][hmx])|(?<=min)) \d[\d.,:]*+(?!\s*[^\W\d]|\s*%)"
)
# Words that follow a number and are no unit, though Pint knows some: `at` is a pressure.
_REMARK = re.compile(
    r"(?i)\s(?:a|an|and|as|at|after|but|by|for|from|in|is|of|on|or|out|over|per|the|to|vs|when"
    r"|with|approx|average|avg|best|final|max|maximum|mean|median|minimum|overall|peak|so|total"
    r"|worst|done|fail|ok|pass|stable|success|unstable|\w{2,}ed)$"
)
# The word after a number, unless it is the number's exponent.
_FIRST_WORD = re.compile(r"\s*(?![eE][-+]?\d)([^\W\d_][^\W\d]*(?:/\w+)*)")
_OPERATIONS = re.compile(r"(?i)[kmgtp]?(?:flops?|ops|iops|ips)")
# A number in groups of thousands: `31`, and then ` 250` or `,250`.
_FIRST_GROUP = re.compile(r"[-+]?[1-9]\d{0,2}")
_OTHER_GROUPS = re.compile(r"(?:[ ,]\d{3}(?!\d))+")

# An object, or a list of them. It is an `inner` one if it is the value of a name.
_JSON_START = re.compile(r'(?P<inner>"[ \t]*:[ \t]*)?(?P<start>(?:\[\s*)?\{)\s*"')
_JSON_NAME = re.compile(r'"([^"\n]{1,100})"\s*:')
_FIRST_WINDOW = 4096  # characters
_DECODER = json.JSONDecoder()


class _Json(NamedTuple):
    """The results in some JSON, and where the text after it starts."""

    results: dict[str, Any]
    end: int


def as_displayed(text: str) -> str:
    """Return a program's output without colours, and each rewrite of a line as a line."""
    return _TERMINAL_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def results_in(text: str) -> dict[str, Any]:
    """Return the last value of each name, whether in a `name=value` pair or in a JSON object."""
    results: dict[str, Any] = {}
    place = 0
    for match in _JSON_START.finditer(text):
        start = match.start("start")
        if start < place or match["inner"]:
            continue
        found = _json_at(text, start)
        results |= _pairs_in(text[place:start])
        results |= found.results
        place = found.end
    return results | _pairs_in(text[place:])


def matched_value(match: re.Match[str]) -> float | str | None:
    """Return the value in the group of a user's pattern, with any unit that follows the group."""
    if match[1] is None:
        return None
    group = match[1].strip().lstrip('"(')
    before = match.string[max(match.start(1) - 2, 0) : match.start(1)]
    after = match.string[match.end(1) : match.end(1) + _LONGEST_VALUE].partition("\n")[0]

    more_digits = _OTHER_GROUPS.match(after)
    pattern_ends_here = match.end() == match.end(1)
    follows_a_number = re.fullmatch(r"\d[ ,]", before)
    if more_digits and pattern_ends_here and not follows_a_number and _FIRST_GROUP.fullmatch(group):
        # These may be thousands or the next column, so return a text that is refused as a number.
        return f"{group} or {group}{more_digits[0]}"
    if more_digits or re.match(r"[,:;]", after):
        return _as_number(_leading_value(group))

    whole = _leading_value(match[1] + after)
    word = _FIRST_WORD.match(whole, len(group))
    goes_on = _is_unit(word[1]) if word else is_spelled_as_quantity(whole)
    if whole.startswith(group) and goes_on:
        return _as_number(whole)
    return _as_number(_leading_value(group))


def _pairs_in(text: str) -> dict[str, float | str]:
    """Return the last value of each name in `name=value` pairs."""
    text = _PHRASE.sub(_as_one_word, text)
    last = {match[1]: match[2] for match in _PAIR.finditer(text)}
    return {name: _as_number(_leading_value(rest)) for name, rest in last.items()}


def _as_one_word(phrase: re.Match[str]) -> str:
    """Turn `Mean latency =` into `Mean_latency=`."""
    name = re.sub("[ ()]+", "_", phrase[1]).strip("_")
    return f"{name}="


def _without_brackets(bracketed: re.Match[str]) -> str:
    """Turn `[ms]` into ` ms`, and leave a word that is no unit as it is."""
    return f" {bracketed[1]}" if _is_unit(bracketed[1]) else bracketed[0]


def _leading_value(text: str) -> str:
    """Return the longest quantity that a text starts with, or else its first word."""
    text = _NEXT_PAIR.split(text)[0].strip().lstrip('"(')
    text = _UNCERTAINTY.sub("", text)
    text = _BRACKETED_WORD.sub(_without_brackets, text)
    starts = [text[: end.start()] for end in _WORD_END.finditer(text)][:_MOST_WORDS]
    for start in reversed(starts):
        if is_spelled_as_quantity(start) and not _REMARK.search(start):
            # A part of a number must not pass for the whole, so the rest stays to be refused.
            more = _MORE_NUMBER.match(text, len(start))
            return text[: more.end()] if more else start
    return starts[0] if starts else text


def _is_unit(word: str) -> bool:
    """Say whether a word is a physical unit, a rate, or a count such as `GFLOPS`."""
    if _REMARK.match(f" {word}"):
        return False
    return "/" in word or bool(_OPERATIONS.fullmatch(word)) or unit_named(word).is_known


def _as_number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _json_at(text: str, start: int) -> _Json:
    """Read the JSON object, or the list of objects, that starts at a place."""
    # An error costs time in proportion to the text's length, so the decoder sees only a window.
    size = _FIRST_WINDOW
    while True:
        window = text[start : start + size]
        try:
            value, length = _DECODER.raw_decode(window)
            is_list_of_one = isinstance(value, list) and len(value) == 1
            record = value[0] if is_list_of_one else value
            return _Json(dict(_flattened(record)), start + length)
        except json.JSONDecodeError as error:
            may_be_cut = error.pos > size // 2 or error.msg.startswith("Unterminated")
            if len(window) < size or not may_be_cut:
                return _Json(_spoiled(window, error.pos), start + 1)
        except (ValueError, RecursionError):  # thousands of digits, or of levels
            return _Json({}, start + len(window))
        size *= 4


def _spoiled(text: str, fault: int) -> dict[str, str]:
    """Return no number for the names in broken JSON, so that no earlier value stands in."""
    broken = text[:fault] + text[fault:].partition("}")[0]
    return dict.fromkeys(_JSON_NAME.findall(broken), "in broken JSON")


def _flattened(record: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield an object's values but for lists. Nested names are joined by underscores."""
    if not isinstance(record, dict):
        return
    for name, value in record.items():
        if isinstance(value, dict | list):
            yield from _flattened(value, f"{prefix}{name}_")
        else:
            yield prefix + name, value
