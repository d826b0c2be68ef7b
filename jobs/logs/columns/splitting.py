"""Split a file's lines into columns with Arrow. Only the odd lines are left to Python."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from somebus_sim.jobs.logs.columns.layout import Layout
from somebus_sim.jobs.logs.columns.repair import MAX_LINES_A_RECORD, repaired
from somebus_sim.jobs.logs.reader import Reader

LINE = " line"  # the column of line numbers; no simplified heading has a space
_Block = tuple[np.ndarray, pa.Array]  # line numbers, and lines


def column_blocks(
    path: Path, layout: Layout, wanted: Mapping[str, int], reader: Reader
) -> Iterator[pa.Table]:
    """Yield tables with the text of the `wanted` columns, given by place, and their `LINE`."""
    split = _fixed_width if layout.spans else _delimited
    for numbers, lines in _read_ahead(_whole_records(path, layout, reader)):
        table = split(numbers, lines, layout, wanted, path, reader)
        cells = {name: pc.utf8_trim_whitespace(table[name]) for name in wanted}
        yield pa.table(cells | {LINE: table[LINE]})


def _read_ahead(blocks: Iterator[_Block]) -> Iterator[_Block]:
    """Fetch the next block on another thread while the caller splits this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while block := coming.result():
            coming = pool.submit(next, blocks, None)
            yield block


def _whole_records(path: Path, layout: Layout, reader: Reader) -> Iterator[_Block]:
    """Yield blocks of lines below the header, such that no record spans two of them."""
    kept_numbers, kept = np.zeros(0, int), pa.array([], pa.string())
    for numbers, lines in reader.blocks(path):
        # Files that were joined end to end repeat the header.
        is_data = (numbers > layout.header[0]) & np.asarray(pc.not_equal(lines, layout.header[1]))
        numbers = np.concatenate([kept_numbers, numbers[is_data]])
        lines = pa.concat_arrays([kept, lines.filter(is_data)])
        # The last record may go on in the next block. A record surely begins between full lines.
        last = lines[-MAX_LINES_A_RECORD:]
        separators = np.asarray(pc.count_substring(last, layout.separator))
        is_full = separators == len(layout.headings) - 1
        full = 1 + np.flatnonzero(is_full[:-1] & is_full[1:])
        cut = len(lines) - len(last) + (full[-1] if len(full) else 0)
        kept_numbers, kept = numbers[cut:], lines[cut:]
        if cut:
            yield numbers[:cut], lines[:cut]
    yield kept_numbers, kept


def _delimited(
    numbers: np.ndarray,
    lines: pa.Array,
    layout: Layout,
    wanted: Mapping[str, int],
    path: Path,
    reader: Reader,
) -> pa.Table:
    cells = pc.split_pattern(lines, layout.separator)
    offsets = np.asarray(cells.offsets)
    is_odd = np.diff(offsets) != len(layout.headings)
    if layout.free_text is None:
        is_odd |= np.asarray(pc.match_substring(lines, '"')) | (layout.separator == " ")
    else:
        is_odd |= np.asarray(pc.starts_with(lines, '"'))
        # A line that looks whole may be the other part of a record with a line break in it.
        is_odd |= np.roll(is_odd, -1) | np.roll(is_odd, 1)
    starts = offsets[:-1][~is_odd]
    columns = {name: cells.values.take(starts + place) for name, place in wanted.items()}
    table = pa.table(columns | {LINE: numbers[~is_odd]})
    odd = zip(numbers[is_odd].tolist(), lines.filter(is_odd).to_pylist(), strict=True)
    if not (records := dict(repaired(list(odd), layout, path, reader))):
        return table
    columns = {name: [row[place] for row in records.values()] for name, place in wanted.items()}
    mended = pa.table(columns | {LINE: list(records)}, table.schema)
    return pa.concat_tables([table, mended]).sort_by(LINE)


def _fixed_width(
    numbers: np.ndarray,
    lines: pa.Array,
    layout: Layout,
    wanted: Mapping[str, int],
    path: Path,
    reader: Reader,
) -> pa.Table:
    # sacct pads its columns to a number of bytes, not of letters.
    padded = pc.ascii_rpad(lines, layout.spans[-1][1] + 1).cast(pa.binary())
    fits = np.ones(len(lines), bool)
    for _, end in layout.spans:
        fits &= np.asarray(pc.equal(pc.binary_slice(padded, end, end + 1), b" "))
    for number in numbers[~fits]:
        reader.malformed(path, number, "it does not line up with the rule under the header")
    fits &= ~np.asarray(pc.match_substring_regex(lines, "^[- ]*$"))
    padded = padded.filter(fits)
    columns = {
        name: pc.binary_slice(padded, *layout.spans[place]).cast(pa.string())
        for name, place in wanted.items()
    }
    return pa.table(columns | {LINE: numbers[fits]})
