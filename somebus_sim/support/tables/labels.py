"""Labels: text that names a thing, even where it looks like a number, as the version 4.10 does."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

_EXACT_DIGITS = 16  # from so many digits on, a float no longer holds every whole number
_MOST_VERSIONS = 200
_VERSION = re.compile(r"(0|[1-9]\d*)(?:[.,](0|[1-9]\d?))?")
_VERSION_HEADING = re.compile(r"(?i)version|release|revision|(?<![a-z])(ver|rev)(?![a-z])")
# Zero-width characters, soft hyphens, NULs and a terminal's colour codes.
_INVISIBLE = re.compile(r"[\u200b-\u200f\u2060\ufeff\xad\x00]|\x1b\[[\d;]*m")
# Only the marks of prose: the ends of `c++`, `A*` and `f'` have a meaning.
_STRAY_MARK = re.compile(r"(?<=\w)[.,;]$")


def folded(label: str) -> str:
    """Return a form that is equal for two spellings of one label.

    It ignores case, spacing, Unicode form, and a full stop or comma at the end.
    """
    visible = _INVISIBLE.sub("", label)
    composed = unicodedata.normalize("NFKC", visible)
    words = " ".join(composed.casefold().split())
    return _STRAY_MARK.sub("", words)


def are_numbered_labels(texts: Collection[str], heading: str) -> bool:
    """Say whether a column's distinct texts would lose their meaning if read as numbers."""
    return _are_codes(texts) or _are_versions(texts, heading)


def may_be_versions(texts: Iterable[str]) -> bool:
    """Say whether any text is like 3.10, which a reader would not recognize as the number 3.1."""
    return any(re.fullmatch(r"[1-9]\d*\.[1-9]0", text) for text in texts)


def _are_codes(texts: Collection[str]) -> bool:
    """Say whether strings of digits would merge, as the masks 0011 and 011 do, or long ids."""
    if not all(text.isdecimal() for text in texts):
        return False
    if any(len(text) >= _EXACT_DIGITS and not _fits_a_float(text) for text in texts):
        return True
    return len({text.lstrip("0") for text in texts}) < len(texts)


def _fits_a_float(digits: str) -> bool:
    return f"{float(digits):.0f}" == digits


def _are_versions(texts: Collection[str], heading: str) -> bool:
    """Say whether numbers such as 4.10 stand beside 4.1 or 4.9 as later versions do.

    Decimals are written with or without trailing zeros, but seldom both ways in one column.
    """
    if len(texts) > _MOST_VERSIONS:
        return False
    minors_of: dict[str, set[int]] = defaultdict(set)
    for text in texts:
        version = _VERSION.fullmatch(text)
        if version is None:
            return False
        minors_of[version[1]].add(int(version[2] or 0))
    if _VERSION_HEADING.search(heading):
        minors = set().union(*minors_of.values())
        return any(minor >= 10 for minor in minors)
    return any(_count_past_nine(major, minors) for major, minors in minors_of.items())


def _count_past_nine(major: str, minors: set[int]) -> bool:
    if major == "0":  # fractions of one are far commoner than such versions
        return {9, 10, 11} <= minors
    has_one_digit = any(1 <= minor <= 9 for minor in minors)
    return has_one_digit and bool(minors & {10, 20})
