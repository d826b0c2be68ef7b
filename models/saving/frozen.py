"""Frozen models: fitted models as plain arrays, which predict without their training library.

Each class that a model file can hold is called a form. The names in `FORMS` and the fields of their
classes are part of the file format.
"""

from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from somebus_sim.models.kernels import kernel_sums
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

_FORM = "$form"


class Frozen(Protocol):
    """The interface of every frozen model."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return a prediction for each row of `x`, which has shape (rows, inputs)."""


@dataclass(frozen=True)
class Linear:
    """A linear model, with one slope for each input."""

    slopes: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return x @ self.slopes + self.intercept


@dataclass(frozen=True)
class KernelSum:
    """A weighted sum of kernels, which is how an SVR or a Gaussian process predicts.

    The sum may have several components, which share the centres but differ in length scales.

    Attributes:
        kernel: `gaussian` or `matern`.
        centres: The support vectors or training rows, shape (centres, inputs).
        stretches: The inverse length scales, shape (components, inputs).
        weights: The weight of each kernel, shape (components, centres).
        intercept: The constant added to the sum.
    """

    kernel: str
    centres: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        values = np.full(len(x), self.intercept)
        for stretch, weights in zip(self.stretches, self.weights, strict=True):
            points, centres = map(np.ascontiguousarray, (x * stretch, (self.centres * stretch).T))
            if centres.shape != (points.shape[1], len(weights)):  # compiled code checks no bounds
                raise ValueError("the kernel's arrays do not match")
            values += kernel_sums(points, centres, weights.copy(), self.kernel == "gaussian")
        return values


@dataclass(frozen=True)
class Logarithmic:
    """A model that was fitted to the logarithm of its target y.

    Attributes:
        inner: The model that predicts log(y + shift).
        shift: A small constant that keeps the logarithm finite where y is 0.
        ceiling: The upper limit on the predictions of `inner`, which prevents overflow.
    """

    inner: Frozen
    shift: float
    ceiling: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of y, shape (rows,), for `x` of shape (rows, inputs)."""
        return self.restore(self.inner.predict(x).reshape(len(x)))

    def restore(self, logarithms: np.ndarray) -> np.ndarray:
        """Convert predictions of `inner` back to the target's units."""
        return np.exp(logarithms.clip(max=self.ceiling)) - self.shift


@dataclass(frozen=True)
class UnitCube:
    """A scaling that maps each input's training range to [0, 1], linearly or logarithmically.

    Attributes:
        floors: The smallest training value of each logarithmic input, and 0 for a linear one.
        low: Each input's minimum, after any logarithm.
        width: Each input's range, after any logarithm.
    """

    floors: np.ndarray
    low: np.ndarray
    width: np.ndarray

    @classmethod
    def learn(cls, x: np.ndarray) -> "UnitCube":
        """Return the scaling for the training inputs `x`, of shape (rows, inputs)."""
        floors = np.array([column.min() * _is_geometric(column) for column in x.T])
        warped = cls(floors, np.zeros(len(floors)), np.ones(len(floors))).apply(x)
        width = np.ptp(warped, axis=0)
        return cls(floors, warped.min(axis=0), np.where(width > 0, width, 1.0))

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return a scaled copy of `x`. Values beyond the training range fall outside [0, 1]."""
        x, logged = x.copy(), self.floors > 0
        ratios = x[:, logged] / self.floors[logged]
        # Extend the logarithm linearly below the training range, so that zero stays finite.
        x[:, logged] = np.log(ratios.clip(1)) + ratios.clip(max=1) - 1
        return (x - self.low) / self.width


def _is_geometric(column: np.ndarray) -> bool:
    """Return whether the values are more evenly spaced on a log scale, as 16, 64 and 256 are."""
    levels = np.unique(column)
    if levels[0] <= 0 or len(levels) < 3:
        return False
    even = np.linspace(0, 1, len(levels))
    plain, logged = (
        abs((v - v[0]) / (np.ptp(v) or 1) - even).mean() for v in (levels, np.log(levels))
    )
    return bool(logged < 0.7 * plain)


@dataclass(frozen=True)
class Blend:
    """A weighted average of `members`, which all take their inputs scaled by `cube`."""

    cube: UnitCube
    members: list[Frozen]
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        unit = self.cube.apply(x)
        return self.weights @ [member.predict(unit).reshape(len(x)) for member in self.members]


FORMS: dict[str, Any] = {
    "linear": Linear,
    "kernel sum": KernelSum,
    "logarithmic": Logarithmic,
    "unit cube": UnitCube,
    "blend": Blend,
    "network": FrozenNetwork,
    "trees": Trees,
}


def to_record(form: Any) -> Any:
    """Convert a form, or a list of forms, to the dictionaries and arrays of a model file."""
    if isinstance(form, list | tuple):
        return [to_record(each) for each in form]
    for name, kind in FORMS.items():
        if type(form) is kind:
            return {_FORM: name} | {f.name: to_record(getattr(form, f.name)) for f in fields(form)}
    if not isinstance(form, np.ndarray | np.generic | str | int | float | None):
        raise InputError(
            f"a model file cannot hold a {type(form).__name__}; it takes arrays, numbers, text, "
            "lists, and the dataclasses that are named in the `forms` of a ModelSpec"
        )
    return form


def from_record(record: Any) -> Any:
    """Rebuild a form, or a list of forms, from the result of `to_record`."""
    if isinstance(record, list):
        return [from_record(each) for each in record]
    if not isinstance(record, dict):
        return record
    if record[_FORM] not in FORMS:
        raise InputError(
            f"the model holds {record[_FORM]!r}, which is not built in; import the code that "
            "defines it and its ModelSpec, and then open the file"
        )
    return FORMS[record[_FORM]](**{k: from_record(v) for k, v in record.items() if k != _FORM})
