"""From a table's columns to the numbers that an estimator takes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Encoding:
    """Numbers pass through, and a text column becomes one 0-or-1 column for each category.

    Attributes:
        categories: For each input in order, its categories, or `None` if it holds numbers.
    """

    categories: dict[str, list[str] | None]

    @classmethod
    def learn(cls, inputs: pd.DataFrame) -> Self:
        return cls(
            {
                name: None if pd.api.types.is_numeric_dtype(column) else sorted(set(column))
                for name, column in inputs.items()
            }
        )

    def encode(self, inputs: pd.DataFrame) -> np.ndarray:
        """A category that was not learned gets zero in all of its input's columns."""
        blocks = []
        for name, categories in self.categories.items():
            column = inputs[name]
            if categories is None:
                blocks.append(column.to_numpy(float)[:, None])
            else:
                codes = pd.Index(categories).get_indexer(column)
                blocks.append(codes[:, None] == np.arange(len(categories)))
        return np.hstack(blocks, dtype=float)
