"""Frozen models: fitted models as plain arrays, which predict without their training library.

Each class that a model file can hold is called a form. The names in `FORMS` and the fields of their
classes are part of the file format.
"""

from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from somebus_sim.models.kernels import kernel_sums, product_kernel
from somebus_sim.models.saving.cube import UnitCube as UnitCube
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

_FORM = "$form"
_LEEWAY, _MOST_DISCOUNT = 2.0, 0.45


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


@dataclass(frozen=True)
class Mean:
    """The mean of several models."""

    members: list[Frozen]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return np.mean([member.predict(x) for member in self.members], axis=0)


@dataclass(frozen=True)
class Projected:
    """A model whose inputs are multiplied by a `matrix` first."""

    matrix: np.ndarray
    inner: Frozen

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.inner.predict(x @ self.matrix)


@dataclass(frozen=True)
class Rescaled:
    """A model whose inputs are each multiplied by one of the `factors`, and then offset."""

    factors: np.ndarray
    offsets: np.ndarray
    inner: Frozen

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.inner.predict(x * self.factors + self.offsets)


@dataclass(frozen=True)
class Warped:
    """A model whose inputs are each scaled to [0, 1], between linearly and logarithmically.

    Attributes:
        shares: The share of the `logarithmic` scaling in each input.
    """

    linear: UnitCube
    logarithmic: UnitCube
    shares: np.ndarray
    inner: Frozen | None = None

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Return the scaled inputs."""
        return (1 - self.shares) * self.linear.apply(x) + self.shares * self.logarithmic.apply(x)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        assert self.inner is not None
        return self.inner.predict(self.apply(x))


@dataclass(frozen=True)
class Reciprocal:
    """A model that was fitted to 1 / y. Its predictions of that are kept from `low` to `high`."""

    inner: Frozen
    low: float
    high: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of y, shape (rows,), for `x` of shape (rows, inputs)."""
        return self.restore(self.inner.predict(x).reshape(len(x)))

    def restore(self, reciprocals: np.ndarray) -> np.ndarray:
        """Convert predictions of `inner` back to the target's units."""
        return 1 / reciprocals.clip(self.low, self.high)


@dataclass(frozen=True)
class Chance:
    """A probability: the logistic function of a weighted sum of some models' scores."""

    scorers: list[Frozen]
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return probabilities of shape (rows,) for `x` of shape (rows, inputs)."""
        return expit(self.weights @ [each.predict(x) for each in self.scorers] + self.intercept)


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
class Blend:
    """A weighted average of `members`, which all take their inputs scaled by `cube`."""

    cube: UnitCube
    members: list[Frozen]
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for unscaled `x` of shape (rows, inputs)."""
        unit = self.cube.apply(x)
        return self.weights @ [member.predict(unit).reshape(len(x)) for member in self.members]


@dataclass(frozen=True)
class Consensus:
    """A weighted average of `members`, none of which may stray far from the others.

    Attributes:
        floor: The least value that a member's prediction is taken for.
        is_relative: Whether logarithms are averaged.
        discount: For relative errors, a constant and a multiple of the members' variance. Their sum
            is taken off the logarithm, since an overestimate can cost more than 100%.
    """

    members: list[Frozen]
    weights: np.ndarray
    floor: float
    is_relative: bool
    discount: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return predictions of shape (rows,) for `x` of shape (rows, inputs)."""
        return self.combine(np.array([each.predict(x).reshape(len(x)) for each in self.members]))

    def combine(self, predictions: np.ndarray) -> np.ndarray:
        """Blend the members' predictions, of shape (members, rows)."""
        mean, variance = self.moments(predictions)
        if not self.is_relative:
            return mean
        return np.exp(mean - np.minimum(self.discount @ [1 + 0 * mean, variance], _MOST_DISCOUNT))

    def moments(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted mean and variance of the predictions, or of their logarithms."""
        values = predictions.clip(self.floor)
        values = np.log(values) if self.is_relative else values
        middle = self._median(values)
        leeway = _LEEWAY * self._median(abs(values - middle), 0.7)
        values = values.clip(middle - leeway, middle + leeway)
        return (mean := self.weights @ values), self.weights @ (values - mean) ** 2

    def _median(self, values: np.ndarray, share: float = 0.5) -> np.ndarray:
        order = values.argsort(axis=0)
        place = (self.weights[order].cumsum(axis=0) >= share - 1e-9).argmax(axis=0)
        return np.take_along_axis(values, order, axis=0)[place, np.arange(len(place))]


FORMS: dict[str, Any] = {
    "chance": Chance,
    "consensus": Consensus,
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
