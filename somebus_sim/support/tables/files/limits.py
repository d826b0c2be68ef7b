"""How large a table may be."""

from somebus_sim.support.errors import InputError

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000


def check_bytes(source: object, size: int) -> None:
    """Raise `InputError` if a file has too many bytes."""
    if size > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 10**6} MB")


def check_size(source: object, rows: int, columns: int) -> None:
    """Raise `InputError` if a table has too many rows or cells."""
    if rows > MAX_ROWS:
        raise InputError(f"{source} has more than the limit of {MAX_ROWS:,} rows")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells")


def check_columns(source: object, columns: int) -> None:
    """Raise `InputError` if a table has too many columns."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has more than the limit of {MAX_COLUMNS:,} columns")
