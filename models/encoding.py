"""Turn a table's columns into the numbers that an estimator takes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Encoding:
    """A one-hot encoding of a table's text columns. Numeric columns pass through unchanged.

    Attributes:
        categories: For each input in order, its categories, or `None` if it holds numbers.
    """

    categories: dict[str, list[str] | None]

    @classmethod
    def learn(cls, inputs: pd.DataFrame) -> Self:
        """Return the encoding of `inputs`, with each text column's categories sorted."""
        return cls({name: _categories(column) for name, column in inputs.items()})

    def encode(self, inputs: pd.DataFrame) -> np.ndarray:
        """Return `inputs` as a float array of shape (rows, encoded columns).

        A category that `learn` did not see gets zero in all of its input's columns.
        """
        blocks = []
        for name, categories in self.categories.items():
            column = inputs[name]
            if categories is None:
                blocks.append(column.to_numpy(float)[:, None])
            else:
                codes = pd.Index(categories).get_indexer(column)
                blocks.append(codes[:, None] == np.arange(len(categories)))
        return np.hstack(blocks, dtype=float)


def _categories(column: pd.Series) -> list[str] | None:
    if pd.api.types.is_numeric_dtype(column):
        return None
    if column.dtype == "category":
        return sorted(column.cat.categories)
    return sorted(set(column))
