"""Stop spreadsheets from running text as a formula, by putting an apostrophe before it."""

import re

_FORMULA = re.compile(r"'*(?![-+]?\d*\.?\d+(?:[eE][-+]?\d+)?\Z)[=+\-@\t\r]")
# A spreadsheet takes these for numbers, or for a dash, and they can call nothing.
_HARMLESS = re.compile(r"[-+][\d.,]*(?:(?<=\d)[eE][-+]?\d+)? ?%?")


def protected(cell: object) -> object:
    """Return the cell, with an apostrophe before it if it looks like a formula.

    A formula that already starts with apostrophes gets one more, so that reading can always remove
    exactly one.
    """
    if isinstance(cell, str) and _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell):
        return f"'{cell}"
    return cell


def unprotected(cell: str) -> str:
    """Undo `protected`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
