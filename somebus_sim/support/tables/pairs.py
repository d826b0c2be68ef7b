"""Read a table of two columns, which users often save without a header."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.tables.grids import read_grid
from somebus_sim.support.tables.table import Table


def read_pairs(path: Path, encoding: str | None, headings: Sequence[Sequence[str]]) -> Table:
    """Return the two columns, under the first of the `headings` that each may have."""
    return pairs_in(read_grid(path, encoding), path, headings)


def pairs_in(grid: pd.DataFrame, path: Path, headings: Sequence[Sequence[str]]) -> Table:
    """Do what `read_pairs` does, for a file that has been read."""
    names = [each[0] for each in headings]
    for place, row in enumerate(grid.head(20).map(simplified).to_numpy().tolist()):
        found = [[n for n, cell in enumerate(row) if cell in each] for each in headings]
        if all(found):
            columns, body = [each[0] for each in found], grid.iloc[place + 1 :]
            others = grid.iloc[place].drop(grid.columns[columns])
            for heading in others[others.map(simplified).str.contains(r"^(?!unnamed).")][:1]:
                raise InputError(
                    f"{path}: the column {heading!r} would be ignored; keep only "
                    + " and ".join(names)
                )
            grid = body.iloc[:, columns]
            grid = grid[
                ~grid.iloc[:, 0].map(simplified).isin(headings[0])
                | ~grid.iloc[:, 1].map(simplified).isin(headings[1])
            ]
            break
    else:
        starts_as_data = grid.iloc[0].str.fullmatch(r"\d+(\.0)?").any()
        if grid.shape[1] != 2 or not starts_as_data:
            raise InputError(f"{path} needs two columns, under the header {','.join(names)}")
    if grid.empty:
        raise InputError(f"{path} has no rows of data")
    return Table(grid.set_axis(names, axis=1), str(path), "line")
