"""Keep a spreadsheet from running our text as a formula, by a leading apostrophe."""

import re

# Text that already has such apostrophes gets one more, so that reading can always remove one.
_FORMULA = re.compile(r"'*(?![-+]?\d*\.?\d+(?:[eE][-+]?\d+)?\Z)[=+\-@\t\r]")


def protected(cell: object) -> object:
    """Return the cell as it is written to CSV."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unprotected(cell: str) -> str:
    """Undo `protected`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
