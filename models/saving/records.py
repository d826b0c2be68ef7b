"""Convert frozen models to and from the dictionaries and arrays that a model file holds.

Each class that a file can hold is called a form. The names in `FORMS`, and the names under which
their fields are stored, are part of the file format.
"""

from dataclasses import fields
from typing import Any

import numpy as np

from somebus_sim.models.intervals.extrapolation import Extrapolated, Trend
from somebus_sim.models.intervals.levels import Interpolated
from somebus_sim.models.saving.blends import Blend, Chance, Consensus, Mean
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.frozen import KernelProduct, KernelSum, Linear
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
