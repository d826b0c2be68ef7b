"""The space of the designs that a table lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.experiments.search.spaces.space import Embedding, Space
from somebus_sim.experiments.search.spaces.spellings import (
    LARGEST_EXACT,
    Notation,
    Spelling,
    read_values,
)
from somebus_sim.experiments.surrogates.requests import read_estimates
from somebus_sim.support.tables.table import TableSource, open_table


@dataclass(frozen=True, eq=False)
class Listed(Space):
    """The rows of a table.

    Attributes:
        rows: The designs, each once.
        spellings: How the table wrote the numbers of each input.
    """

    rows: pd.DataFrame
    spellings: Mapping[str, Spelling]

    @classmethod
    def read(
        cls,
        source: TableSource,
        encoding: str | None,
        rename: Callable[[str], str],
        holds_estimates: Callable[[str], bool],
    ) -> Self:
        """Read a file or a data frame.

        Args:
            source: The table.
            encoding: A file's text encoding.
            rename: It gives the input that a heading stands for.
            holds_estimates: It says whether a heading is that of a prior's estimates. Such a column
                is read as numbers, with NaN for a word.
        """
        table = open_table(source, encoding, has_results=False)
        columns = {}
        spellings = {}
        for heading in table.columns:
            if holds_estimates(heading):
                unit = table.unit(heading, is_result=True)
                columns[heading] = read_estimates(table, heading, unit.name if unit else None)
                continue
            name = rename(heading)
            if isinstance(source, pd.DataFrame) and not table.unit(heading):
                columns[name] = _as_given(table.cells[heading])
                continue
            if table.holds_numbers(heading) and not table.holds_numbered_labels(heading):
                table.numbers(heading, optional=True)  # this refuses a word among numbers
            columns[name], spellings[name] = read_values(table, heading)
        return cls(pd.DataFrame(columns).drop_duplicates(ignore_index=True), spellings)

    @property
    def examples(self) -> pd.DataFrame:
        """All the rows."""
        return self.rows

    @cached_property
    def notation(self) -> Notation:
        """How the inputs are written."""
        return Notation(self.rows, self.spellings)

    @cached_property
    def embedding(self) -> Embedding:
        """The map from designs to points of the unit cube."""
        return Embedding(self.rows, self.notation.categories)

    def _combinations(self) -> pd.DataFrame:
        return self.rows

    def _has_values_of(self, designs: pd.DataFrame) -> np.ndarray:
        return self._keys.get_indexer(pd.Index(self.embedding.keys(designs))) >= 0

    @cached_property
    def _keys(self) -> pd.Index:
        return pd.Index(self.embedding.keys(self.rows)).unique()


def _as_given(column: pd.Series) -> pd.Series:
    """Return a data frame's own values. Whole numbers too long for a float become labels."""
    column = column.infer_objects().reset_index(drop=True)
    is_too_long = column.dtype.kind in "iu" and column.abs().max() > LARGEST_EXACT
    return column.astype(object) if is_too_long else column
