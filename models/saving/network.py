"""A trained network as plain arrays, which predict without torch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class FrozenNetwork:
    """Layers whose first and last also do the scaling. With `recurrent` it is Elman's network."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    recurrent: np.ndarray | None = None

    @classmethod
    def of(cls, regressor: Any) -> Self:
        arrays = [p.detach().double().numpy().T.copy() for p in regressor.network_.parameters()]
        recurrent = None
        if hasattr(regressor.network_, "recurrent"):
            first, recurrent, bias, second_bias, *last = arrays
            arrays = [first, bias + second_bias, *last]
        weights, biases = arrays[::2], arrays[1::2]
        scale, shift = _affine(regressor.input_scaler_)
        weights[0], biases[0] = scale[:, None] * weights[0], biases[0] + shift @ weights[0]
        scale, shift = _affine(regressor.target_scaler_)
        weights[-1], biases[-1] = weights[-1] / scale, (biases[-1] - shift) / scale
        return cls(weights, biases, recurrent)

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


def _affine(scaler: Any) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(scaler, "mean_"):
        return 1 / scaler.scale_, -scaler.mean_ / scaler.scale_
    return scaler.scale_, scaler.min_


def _recur(sums: np.ndarray, weights: np.ndarray, sequence: int) -> np.ndarray:
    state = np.zeros(len(weights))
    for row in sums[:sequence]:
        state = row[:] = np.tanh(row + state @ weights)
    sums[sequence:] = np.tanh(sums[sequence:] + state @ weights)
    return sums
