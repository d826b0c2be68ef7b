"""Workbooks and Parquet files."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import pandas as pd

from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.tables.files.formulas import unprotected
from somebus_sim.support.tables.files.limits import check_bytes, check_size

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_HEADER_ROWS = 10  # a header lies within so many rows of a sheet's start
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


def sheet_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the row number and text cells of each non-empty row in a workbook's largest sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    with open_binary(path, "a workbook", CalamineError) as file:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [each for each in map(book.get_sheet_by_name, book.sheet_names) if each.height]
    if not sheets:
        return
    sheet = max(sheets, key=lambda each: each.height * each.width)
    for other in sheets:
        if other is not sheet and _are_alike(sheet, other):
            raise InputError(
                f"{path}: the sheets {sheet.name!r} and {other.name!r} are alike, so either could "
                "be meant; save the one that you want, or the rows of both, as a file of its own"
            )
    if len(sheets) > 1:
        warn(f"{path} has {len(sheets)} sheets; reading the largest, {sheet.name!r}")
    check_size(path, sheet.height, sheet.width)
    first_row = sheet.start[0] + 1 if sheet.start else 1
    for number, row in enumerate(sheet.to_python(), first_row):
        cells = [_cell_text(cell) for cell in row]
        if any(cells):
            yield number, cells


def sheet_text(path: Path) -> str:
    """Return a workbook's largest sheet as text with tabs, in which row n is on line n."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    previous = 0
    for number, cells in sheet_rows(path):
        text.write("\n" * (number - previous - 1))
        writer.writerow(cells)
        previous = number
    return text.getvalue()


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):  # a workbook holds every number as one
        return repr(cell).removesuffix(".0")
    return unprotected(str(cell).strip())  # it may be our CSV, saved as a workbook


def _are_alike(sheet: "CalamineSheet", other: "CalamineSheet") -> bool:
    """Say whether two sheets have the same size, or share a full row such as a header."""
    if sheet.width != other.width:
        return False
    first_rows = other.to_python(nrows=_HEADER_ROWS)
    shares_a_row = any(
        "" not in row[1:] and row in first_rows for row in sheet.to_python(nrows=_HEADER_ROWS)
    )
    return shares_a_row or sheet.height == other.height


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file into a data frame whose rows are numbered from 1."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with open_binary(path, "a Parquet file", pyarrow.ArrowException) as file:
        stored = ParquetFile(file)
        check_size(path, stored.metadata.num_rows, stored.metadata.num_columns)
        frame = stored.read().to_pandas()
    return frame.set_axis(range(1, len(frame) + 1)).rename(columns=str)


@contextmanager
def open_binary(path: Path, kind: str, fault: type[Exception]) -> Iterator[BinaryIO]:
    """Open a file of some `kind`, and turn its library's `fault` into an `InputError`."""
    try:
        check_bytes(path, path.stat().st_size)
        with path.open("rb") as file:
            yield file
    except fault as error:
        raise InputError(f"{path} is not {kind}, or is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
