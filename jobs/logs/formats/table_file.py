"""Open a text file, a workbook or a Parquet file that has a row for each job."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from somebus_sim.jobs.logs.formats.mapping import ColumnMatch, expected_names, match_columns
from somebus_sim.jobs.logs.formats.metadata import METADATA, Metadata, read_metadata
from somebus_sim.jobs.logs.log import NUMBER_COLUMNS
from somebus_sim.jobs.logs.reader import Reader
from somebus_sim.jobs.logs.values.cells import Cells
from somebus_sim.support.tables.files.binary_files import PARQUET, open_binary
from somebus_sim.support.tables.files.blocks import LINE, Splitter
from somebus_sim.support.tables.files.layout import find_layout
from somebus_sim.support.tables.summaries import is_summary_label, without_summaries
from somebus_sim.support.tables.table import Table

TIMES = ("submit", "start", "end", "eligible")
_FIRST_COLUMN = " first"  # a row's label may stand there, even if the column is not mapped
_NO_ID_OR_TIME = r"[^\d\s.:T_+-]"  # a character that neither 12_3 nor an ISO time has


class TableFile(NamedTuple):
    """An opened table of jobs.

    Attributes:
        cells: Its columns, under the job table's names.
        units: For each column with a named unit, the seconds or megabytes in a plain 1.
        metadata: What our own Parquet files hold beside their jobs.
    """

    cells: Cells
    units: dict[str, float]
    metadata: Metadata | None = None


def open_table_file(path: Path, reader: Reader) -> TableFile:
    """Find the job table's columns in a file, by their names or by the reader's mapping."""
    if path.suffix.lower() in PARQUET:
        return _open_parquet(path, reader)
    return _open_text(path, reader)


def is_our_table(cells: Cells) -> bool:
    """Say whether `inspect_log` wrote the table. Such a table needs no guesses or repairs."""
    return "history" in cells


def _open_text(path: Path, reader: Reader) -> TableFile:
    known = expected_names(reader.mapping)
    layout = find_layout(reader.first_lines(path), path, known, reader.delimiter)
    matches = match_columns(layout.headings, reader.mapping, path)
    wanted = {name: match.place for name, match in matches.items()}
    if wanted.get("job_id") != 0:
        wanted[_FIRST_COLUMN] = 0
    splitter = Splitter(layout, functools.partial(reader.findings.malformed, path))
    blocks = splitter.columns(reader.blocks(path), wanted)
    mostly_distinct = ["job_id", _FIRST_COLUMN, *TIMES]
    cells = Cells.from_blocks(blocks, path, reader, _headings(matches), mostly_distinct)
    if not is_our_table(cells):
        _drop_summaries(cells)
    return TableFile(cells, _units(matches))


def _open_parquet(path: Path, reader: Reader) -> TableFile:
    with open_binary(path, "a Parquet file", pa.ArrowException) as file:
        parquet = ParquetFile(file)
        reader.count_records(parquet.metadata.num_rows)
        matches = match_columns(parquet.schema_arrow.names, reader.mapping, path)
        table = parquet.read({match.heading for match in matches.values()})

    metadata = None
    if METADATA in (table.schema.metadata or {}):
        metadata = read_metadata(table.schema.metadata[METADATA], path)
        reader.queues.append(metadata.queue)
        reader.sizes |= metadata.processors
        reader.findings.add_notes(metadata.notes)
        reader.logged_timezone = metadata.timezone
        if not metadata.is_zone_known and reader.timezone is None:
            reader.is_zone_known = False

    columns = {LINE: np.arange(1, len(table) + 1)}
    for name, match in matches.items():
        column = table[match.heading]
        if pa.types.is_dictionary(column.type):  # its values need not be text
            column = column.cast(column.type.value_type)
        columns[name] = column
    cells = Cells(pa.table(columns), path, reader, _headings(matches))
    return TableFile(cells, _units(matches), metadata)


def _headings(matches: dict[str, ColumnMatch]) -> dict[str, str]:
    return {name: match.heading for name, match in matches.items()}


def _units(matches: dict[str, ColumnMatch]) -> dict[str, float]:
    return {name: match.unit for name, match in matches.items() if match.unit is not None}


def _drop_summaries(cells: Cells) -> None:
    """Leave out the rows of totals and averages that a spreadsheet keeps among its jobs."""
    labels = _summary_labels(cells)
    amounts = [name for name in NUMBER_COLUMNS if name in cells]
    amounts = [name for name in amounts if name not in TIMES or cells.holds_numbers(name)]
    if not labels.any() and not _may_have_a_bare_total(cells, amounts):
        return
    columns = {"label": labels} | {name: cells.text(name) for name in amounts}
    table = Table(pd.DataFrame(columns).set_axis(cells.lines), str(cells.path), "line")
    is_job = np.isin(cells.lines, without_summaries(table).cells.index)
    places = [f"{cells.path.name}, line {line}" for line in cells.lines[~is_job]]
    cells.reader.findings.left_out("row of totals or averages", places)
    cells.keep(is_job)


def _summary_labels(cells: Cells) -> np.ndarray:
    """Return for each row a text such as `Total` by which it may call itself a summary."""
    labels = np.full(len(cells), "", object)
    for name in ("user", _FIRST_COLUMN, "job_id"):
        if name not in cells:
            continue
        words = _words(cells, name)
        if is_summary_label("\n".join(words.unique())):  # one quick search, before one for each
            found = words[words.map(is_summary_label)]
            labels[found.index] = found
    return labels


def _words(cells: Cells, name: str) -> pd.Series:
    """Return the cells of a column that could be a summary's label, indexed by their rows."""
    if name == "user":  # a word that recurs is a name, as of the user `max`
        texts, places = cells.distinct(name)
        rows = np.flatnonzero(np.bincount(places)[places] == 1)
        return texts.take(places[rows]).to_pandas().set_axis(rows)
    rows = np.flatnonzero(pc.match_substring_regex(cells[name], _NO_ID_OR_TIME))
    words = cells[name].take(rows).to_pandas().set_axis(rows)
    return words if name == "job_id" else words.drop_duplicates(keep=False)


def _may_have_a_bare_total(cells: Cells, amounts: list[str]) -> bool:
    """Say whether the first or last row could be a total without a label.

    The full test reads every number, which takes long in a log of millions of jobs. A row cannot be
    a total if one of its counts is also that of several other rows.
    """
    counts = [name for name in ("processors", "allocated", "nodes") if name in amounts]
    column = cells.text(counts[0])
    for text in [*column.head(1), *column.tail(1)]:
        is_count = text.isdecimal() and int(text) > 0
        if not is_count or (column == text).sum() <= 2:
            return True
    return False
