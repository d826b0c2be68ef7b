"""A trained network as plain arrays, which predict without torch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class FrozenNetwork:
    """Layers whose first and last also do the scaling. With `recurrent` it is Elman's network."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    recurrent: np.ndarray | None = None

    def predict(self, x: np.ndarray, sequence: int | None = None) -> np.ndarray:
        """Only the first `sequence` rows move the state; each later one directly follows them."""
        values = x
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            sums = values @ weight + bias
            if self.recurrent is None:
                values = expit(sums)
            else:
                values = _recur(sums, self.recurrent, len(x) if sequence is None else sequence)
        return values @ self.weights[-1] + self.biases[-1]


def _recur(sums: np.ndarray, weights: np.ndarray, sequence: int) -> np.ndarray:
    state = np.zeros(len(weights))
    for row in sums[:sequence]:
        state = row[:] = np.tanh(row + state @ weights)
    sums[sequence:] = np.tanh(sums[sequence:] + state @ weights)
    return sums
