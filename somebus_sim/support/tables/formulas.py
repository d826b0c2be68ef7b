"""Stop spreadsheets from running text as a formula, by putting an apostrophe before it."""

import re

_FORMULA = re.compile(r"'*(?![-+]?\d*\.?\d+(?:[eE][-+]?\d+)?\Z)[=+\-@\t\r]")


def protected(cell: object) -> object:
    """Return the cell, with an apostrophe before it if it looks like a formula.

    A formula that already starts with apostrophes gets one more, so that reading can always remove
    exactly one.
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unprotected(cell: str) -> str:
    """Undo `protected`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
