"""Say in a sweep's table where its traffic matrix and placement came from, and find them again."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from somebus_sim.design.design import Design
from somebus_sim.design.placement import Placement, read_placement
from somebus_sim.design.traffic_matrix import TrafficMatrix, read_traffic
from somebus_sim.support.errors import InputError

Source: TypeAlias = TrafficMatrix | Placement

READERS: dict[str, Callable[[Any], Source]] = {
    "traffic": read_traffic,
    "placement": read_placement,
}
"""The fields of a design that a table only names, and the function that reads each from a file."""

# An array has no file to read again, so those of the latest sweeps are kept.
_recent_arrays: deque[Source] = deque(maxlen=32)


def checksum(source: Source) -> str:
    """Return a short checksum, which no spreadsheet takes for a number."""
    return f"sha256:{source.digest[:16]}"


def source_columns(design: Design) -> dict[str, str | None]:
    """Return the file and the checksum of a design's matrix and placement, if it has them."""
    columns: dict[str, str | None] = {}
    for field in READERS:
        source = getattr(design, field)
        if source is None:
            continue
        columns[f"{field}_file"] = str(source.path.resolve()) if source.path else None
        columns[f"{field}_checksum"] = checksum(source)
        if source.path is None and source not in _recent_arrays:
            _recent_arrays.append(source)
    return columns


def find_source(field: str, file: str, wanted: str, folder: Path) -> Source:
    """Return the matrix or placement that a table names, or raise `InputError`.

    Args:
        field: `traffic` or `placement`.
        file: Its path at the time of the sweep, or only its name.
        wanted: Its checksum, or the empty text if the table has none.
        folder: The table's folder, to which the file may have moved with the table.
    """
    for source in _recent_arrays:
        if checksum(source) == wanted:
            return source
    candidates = [path for path in _places_to_look(Path(file), folder) if path.is_file()]
    if not candidates:
        raise InputError(
            f"the {field} {Path(file).name!r} was not found; put that file beside the table"
        )
    for path in candidates:
        with contextlib.suppress(InputError):
            source = READERS[field](path)
            if wanted in ("", checksum(source)):
                return source
    raise InputError(
        f"{candidates[0]} has changed since the sweep; put the original file beside the table"
    )


def _places_to_look(file: Path, folder: Path) -> Iterator[Path]:
    """Yield the whole path, ever shorter ends of it within the folder, and the bare name."""
    for start in range(len(file.parts)):
        yield folder.joinpath(*file.parts[start:])
    yield Path(file.name)
