"""Convert frozen models to and from the dictionaries and arrays that a model file holds.

Each class that a file can hold is called a form. The names in `FORMS`, and the names under which
their fields are stored, are part of the file format.
"""

from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any, TypeVar

import numpy as np

from somebus_sim.models.saving import blends, frozen, transforms
from somebus_sim.models.saving.cube import UnitCube
from somebus_sim.models.saving.network import FrozenNetwork
from somebus_sim.models.saving.trees import Trees
from somebus_sim.support.errors import InputError

Dataclass = TypeVar("Dataclass")

_FORM_KEY = "$form"  # the key under which a record names its form

FORMS: dict[str, Any] = {
    "linear": frozen.Linear,
    "kernel sum": frozen.KernelSum,
    "kernel product": frozen.KernelProduct,
    "network": FrozenNetwork,
    "trees": Trees,
    "logarithmic": transforms.Logarithmic,
    "projected": transforms.Projected,
    "reciprocal": transforms.Reciprocal,
    "rescaled": transforms.Rescaled,
    "warped": transforms.Warped,
    "unit cube": UnitCube,
    "blend": blends.Blend,
    "chance": blends.Probability,
    "consensus": blends.Consensus,
    "mean": blends.Mean,
}
"""The forms by name. `stored_form` adds those of other packages, and a `ModelSpec` its `forms`."""


def stored_form(name: str) -> Callable[[type[Dataclass]], type[Dataclass]]:
    """Return a decorator that lets model files hold a dataclass under this name."""

    def register(cls: type[Dataclass]) -> type[Dataclass]:
        FORMS[name] = cls
        return cls

    return register


def to_record(value: Any) -> Any:
    """Convert a form, or a list of forms, to the dictionaries and arrays of a model file."""
    if isinstance(value, list | tuple):
        return [to_record(each) for each in value]
    if isinstance(value, np.ndarray | np.generic | str | int | float | None):
        return value
    for name, form in FORMS.items():
        if type(value) is form:
            return {_FORM_KEY: name} | fields_to_record(value)
    raise InputError(
        f"a model file cannot hold a {type(value).__name__}; it takes arrays, numbers, text, "
        "lists, and the dataclasses that are named in the `forms` of a ModelSpec"
    )


def from_record(record: Any) -> Any:
    """Rebuild a form, or a list of forms, from the result of `to_record`."""
    if isinstance(record, list):
        return [from_record(each) for each in record]
    if not isinstance(record, dict):
        return record
    stored_fields = dict(record)
    name = stored_fields.pop(_FORM_KEY)
    if name not in FORMS:
        raise InputError(
            f"the model holds {name!r}, which is not built in; import the code that "
            "defines it and its ModelSpec, and then open the file"
        )
    return fields_from_record(FORMS[name], stored_fields)


def fields_to_record(instance: Any) -> dict[str, Any]:
    """Return the record of each field of a dataclass, under the field's stored name."""
    return {_stored_name(own): to_record(getattr(instance, own.name)) for own in fields(instance)}


def fields_from_record(cls: type[Dataclass], record: dict[str, Any]) -> Dataclass:
    """Undo `fields_to_record`. A field that an older file lacks takes its default."""
    names = {_stored_name(own): own.name for own in fields(cls)}  # type: ignore[arg-type]
    return cls(**{names[key]: from_record(value) for key, value in record.items()})


def _stored_name(field: Field[Any]) -> str:
    return field.metadata.get(frozen.STORED_NAME, field.name)
