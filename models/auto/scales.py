"""The scales on which a target may be learned: as it is, as its logarithm or as its reciprocal."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.transforms import Logarithmic, Reciprocal

_LOGARITHM_RATIO = 2  # over a narrower range, the logarithm is nearly a straight line
_RECIPROCAL_RATIO = 1000  # over a wider range, the reciprocal loses the large values
_SHIFT = 0.02  # of the median positive target; it is added so that 0 has a logarithm
_LOG_HEADROOM = 10  # above the largest logarithm; it only prevents overflow
# A predicted reciprocal may come near 0 or cross it, so it is kept to these multiples of the
# target's least and greatest value.
_LEAST_OF_RECIPROCAL = 0.5
_MOST_OF_RECIPROCAL = 1.5


@dataclass(frozen=True)
class Scale(ABC):
    """A transform of the target.

    Attributes:
        values: The transformed training targets.
    """

    values: np.ndarray

    @abstractmethod
    def restore(self, model: Frozen, predictions: np.ndarray) -> tuple[Frozen, np.ndarray]:
        """Convert a model of `values`, and some of its predictions, to the target's own units."""


def scales_for(y: np.ndarray, is_relative: bool) -> list[Scale]:
    """Return the scales that suit a target. The first is the one on which its errors count."""
    if is_relative:
        scales = [_LogScale(np.log(y), shift=0.0), _PlainScale(y)]
        # A latency near saturation is the reciprocal of something smooth.
        if y.max() < _RECIPROCAL_RATIO * y.min():
            scales.append(_ReciprocalScale(1 / y))
        return scales
    if y.min() >= 0 and y.max() > _LOGARITHM_RATIO * y.min():
        shift = _SHIFT * np.median(y[y > 0])
        return [_PlainScale(y), _LogScale(np.log(y + shift), shift)]
    return [_PlainScale(y)]


@dataclass(frozen=True)
class _PlainScale(Scale):
    def restore(self, model: Frozen, predictions: np.ndarray) -> tuple[Frozen, np.ndarray]:
        return model, predictions


@dataclass(frozen=True)
class _LogScale(Scale):
    shift: float

    def restore(self, model: Frozen, predictions: np.ndarray) -> tuple[Frozen, np.ndarray]:
        restored = Logarithmic(model, self.shift, ceiling=self.values.max() + _LOG_HEADROOM)
        return restored, restored.restore(predictions)


@dataclass(frozen=True)
class _ReciprocalScale(Scale):
    def restore(self, model: Frozen, predictions: np.ndarray) -> tuple[Frozen, np.ndarray]:
        low = self.values.min() / _MOST_OF_RECIPROCAL
        high = self.values.max() / _LEAST_OF_RECIPROCAL
        restored = Reciprocal(model, low, high)
        return restored, restored.restore(predictions)
