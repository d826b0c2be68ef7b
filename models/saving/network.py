"""A trained network as plain arrays, which predict without torch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class FrozenNetwork:
    """A trained network whose first and last layers include the scaling of inputs and targets.

    Attributes:
        weights: Each layer's weights, shape (layer inputs, layer outputs).
        biases: Each layer's biases, shape (layer outputs,).
        recurrent: The state-to-state weights of an Elman network with tanh units, shape (units,
            units), or `None` for a feed-forward network with sigmoid units.
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    recurrent: np.ndarray | None = None

    def predict(self, x: np.ndarray, sequence_length: int | None = None) -> np.ndarray:
        """Return predictions of shape (rows, outputs) for `x` of shape (rows, inputs).

        An Elman network, which has one hidden layer, reads the first `sequence_length` rows as one
        sequence; by default that is all of them. It predicts each remaining row separately, as if
        that row came next. So one call can try several alternatives for the next row.
        """
        if sequence_length is None:
            sequence_length = len(x)
        values = x
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            sums = values @ weight + bias
            if self.recurrent is None:
                values = expit(sums)
            else:
                values = _recur(sums, self.recurrent, sequence_length)
        return values @ self.weights[-1] + self.biases[-1]


def _recur(sums: np.ndarray, weights: np.ndarray, length: int) -> np.ndarray:
    """Replace the weighted sums of an Elman layer's inputs by its states, and return them."""
    state = np.zeros(len(weights))
    for step in range(length):
        state = np.tanh(sums[step] + state @ weights)
        sums[step] = state
    sums[length:] = np.tanh(sums[length:] + state @ weights)
    return sums
