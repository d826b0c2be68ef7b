"""Fitted models as plain arrays, which predict without the libraries that trained them."""

from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from somebus_sim.models.kernels import kernel_sums
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

_FORM = "$form"


class Frozen(Protocol):
    def predict(self, x: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Linear:
    slopes: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x @ self.slopes + self.intercept


@dataclass(frozen=True)
class KernelSum:
    """Each component has a row of `stretches`, by input, and a row of `weights`, by centre."""

    kernel: str
    centres: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray
    intercept: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        values = np.full(len(x), self.intercept)
        for stretch, weights in zip(self.stretches, self.weights, strict=True):
            points, centres = map(np.ascontiguousarray, (x * stretch, (self.centres * stretch).T))
            if centres.shape != (points.shape[1], len(weights)):  # compiled code checks no bounds
                raise ValueError("the kernel's arrays do not match")
            values += kernel_sums(points, centres, weights.copy(), self.kernel == "gaussian")
        return values


@dataclass(frozen=True)
class Logarithmic:
    """`inner` predicts log(y + shift), up to `ceiling`."""

    inner: Frozen
    shift: float
    ceiling: float

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.restore(self.inner.predict(x).reshape(len(x)))

    def restore(self, logarithms: np.ndarray) -> np.ndarray:
        return np.exp(logarithms.clip(max=self.ceiling)) - self.shift


@dataclass(frozen=True)
class UnitCube:
    """Maps the training inputs into [0, 1], through a logarithm where `floors` is positive."""

    floors: np.ndarray
    low: np.ndarray
    width: np.ndarray

    @classmethod
    def learn(cls, x: np.ndarray) -> "UnitCube":
        floors = np.array([column.min() * _is_geometric(column) for column in x.T])
        warped = cls(floors, np.zeros(len(floors)), np.ones(len(floors))).apply(x)
        width = np.ptp(warped, axis=0)
        return cls(floors, warped.min(axis=0), np.where(width > 0, width, 1.0))

    def apply(self, x: np.ndarray) -> np.ndarray:
        x, logged = x.copy(), self.floors > 0
        ratios = x[:, logged] / self.floors[logged]
        # Below the training range the logarithm goes on straight, so zero has a place too.
        x[:, logged] = np.log(ratios.clip(1)) + ratios.clip(max=1) - 1
        return (x - self.low) / self.width


def _is_geometric(column: np.ndarray) -> bool:
    """Whether the values lie more evenly on a logarithmic scale, as sizes of 16, 64 and 256 do."""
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
    cube: UnitCube
    members: list[Frozen]
    weights: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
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
    """What a model file can hold. The forms' names and fields are part of its format."""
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
    if isinstance(record, list):
        return [from_record(each) for each in record]
    if not isinstance(record, dict):
        return record
    if record[_FORM] not in FORMS:
        raise InputError(
            f"the model holds a {record[_FORM]!r}, which is not built in; import the code that "
            "defines it and its ModelSpec, and then open the file"
        )
    return FORMS[record[_FORM]](**{k: from_record(v) for k, v in record.items() if k != _FORM})
