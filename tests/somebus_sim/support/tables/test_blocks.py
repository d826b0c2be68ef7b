"""Long tables, which are split a block of lines at a time."""

import io

import pyarrow as pa
import pytest

from somebus_sim.support.tables.files.blocks import LINE, Splitter, line_blocks
from somebus_sim.support.tables.files.layout import find_layout

TEXT = """\
Runs of May, by size
size;note;time
1;plain;10

2;"a;b";20
3;"two
lines";30
size;note;time
4;5" disk;40
5;too;many;cells
6;short
"""


@pytest.mark.parametrize("known", [(), {"size", "time"}])
@pytest.mark.parametrize("block_size", [5, 1000])
def test_every_row_is_split_or_reported_with_its_line(known, block_size):
    first_lines = next(line_blocks(io.StringIO(TEXT), 1000)).to_list()
    layout = find_layout(first_lines, "runs.csv", known)
    assert (layout.headings, layout.header_line) == (["size", "note", "time"], 2)

    bad_lines = []
    splitter = Splitter(layout, lambda line, problem, kind: bad_lines.append(line))
    blocks = line_blocks(io.StringIO(TEXT), block_size)
    table = pa.concat_tables(splitter.columns(blocks, {"note": 1, "time": 2}))
    assert table.to_pydict() == {
        "note": ["plain", "a;b", "two\nlines", '5" disk', "short"],
        "time": ["10", "20", "30", "40", ""],
        LINE: [3, 5, 6, 9, 11],
    }
    assert bad_lines == [10]
