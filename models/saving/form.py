"""What every frozen model can do."""

from typing import Protocol

import numpy as np


class Frozen(Protocol):
    """The interface of every frozen model."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return a prediction for each row of `x`, which has shape (rows, inputs)."""
