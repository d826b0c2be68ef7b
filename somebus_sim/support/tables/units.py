"""Numbers with units, such as 32kB or 1.5 GHz. Pint knows them, and is loaded only if needed."""

import functools
import re
from typing import Any

_WITH_UNIT = re.compile(
    r"([-+−]?[\d.,]*\d\.?(?:[eE][-+]?\d+)?+)\s*([^\W\d_]{1,12}(?:/[^\W\d_]{1,12}|\^?[23²³])?)"
)
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_LETTERS = "bBsWVJ"  # other single letters are labels, as in 2d or 4x
_AS_ARCHITECTS_WRITE = {
    r"(?i)hz$": "Hz",
    r"bps$": "b/s",
    r"Bps$": "B/s",
    r"^K(?=[BbH])": "k",
    r"^k(?=i)": "K",
    r"^m(?=i?[BbH])": "M",  # nothing here is counted in millibits or millihertz
    r"^g(?=i?[BbH])": "G",
    r"^t(?=i?[BbH])": "T",
    r"^([kKMGT]?i?)b(?=$|/)": r"\1bit",
    r"(?<=\w)([23])$": r"**\1",
}


def split_unit(text: str) -> tuple[str, str]:
    """Return the number and the unit in a cell. Any other cell is returned whole, with no unit."""
    match = _WITH_UNIT.fullmatch(text)
    return (match[1], match[2]) if match else (text, "")


def in_unit(number: float, unit: str, wanted: str) -> float | None:
    """Convert a number, or return `None` if the units are unknown or measure different things."""
    if unit == wanted:
        return number
    (size, kind), (wanted_size, wanted_kind) = size_of(unit), size_of(wanted)
    return float(f"{number * size / wanted_size:.14g}") if size and kind == wanted_kind else None


@functools.cache
def size_of(unit: str) -> tuple[float, str]:
    """Return a unit's size in base units, and the names of those. An unknown one has the size 0."""
    if unit in ("", *_MULTIPLES):
        return _MULTIPLES.get(unit, 1.0), "count"
    if len(unit) == 1 and unit not in _LETTERS:
        return 0.0, ""
    for pattern, spelling in _AS_ARCHITECTS_WRITE.items():
        unit = re.sub(pattern, spelling, unit)
    import pint

    try:
        size, base = _registry().get_root_units(unit)
    except (pint.PintError, AttributeError, ValueError, TypeError):
        return 0.0, ""
    return float(size or 0), str(base)


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
