"""Format values for the cells of a table."""

import math
from numbers import Integral, Real

import pandas as pd


def cell_text(value: object) -> str:
    """Format a value for a table: a number with a few significant digits, or a dash if missing."""
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return "–"
    if not isinstance(value, Real) or isinstance(value, bool):
        return str(value)
    number = float(value)
    if isinstance(value, Integral) or number == 0 or 1e4 <= abs(number) < 1e12:
        return f"{number + 0:,.0f}"  # adding zero turns -0.0 into 0.0
    if 1 <= abs(number) < 1e4:
        return f"{number:,.2f}"
    return f"{number:#.3g}"
