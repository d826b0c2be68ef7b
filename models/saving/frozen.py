"""Frozen models: fitted models as plain arrays, which predict without their training library.

Each class that a model file can hold is called a form. The names in `FORMS` and the fields of their
classes are part of the file format.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from somebus_sim.models.kernels import kernel_sums, product_kernel
from somebus_sim.models.saving.blends import Blend, Chance, Consensus, Mean
from somebus_sim.models.saving.cube import UnitCube as UnitCube
from somebus_sim.models.saving.extrapolation import Extrapolated, Trend
from somebus_sim.models.saving.form import Frozen as Frozen
from somebus_sim.models.saving.grid import Interpolated
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.transforms import (
    Logarithmic,
    Projected,
    Reciprocal,
    Rescaled,
    Warped,
)
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

_FORM = "$form"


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
class KernelProduct:
    """A weighted sum of the `product_kernel` at each of the `centres`."""

    centres: np.ndarray
    shares: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        if len({each.shape[-1] for each in (x, self.centres, self.shares, self.stretches)}) > 1:
            raise ValueError("the kernel's arrays do not match")  # compiled code checks no bounds
        arrays = [np.array(each, order="C") for each in (self.centres, self.shares, self.stretches)]
        blocks = np.array_split(np.ascontiguousarray(x), 1 + len(x) // 100)
        return self.intercept + np.hstack(
            [product_kernel(b, *arrays) @ self.weights for b in blocks]
        )


FORMS: dict[str, Any] = {
    "chance": Chance,
    "consensus": Consensus,
    "extrapolated": Extrapolated,
    "interpolated": Interpolated,
    "trend": Trend,
    "kernel product": KernelProduct,
    "mean": Mean,
    "projected": Projected,
    "reciprocal": Reciprocal,
    "rescaled": Rescaled,
    "warped": Warped,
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
