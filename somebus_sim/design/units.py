"""Physical units: clock rates, bandwidths, and message sizes in bytes."""

import contextlib
from typing import Any

import numpy as np

from somebus_sim.support.errors import InputError, check_integer, check_number
from somebus_sim.support.quantities import Quantity, read_quantity

DEFAULT_FLIT_BYTES = 16
MAX_FLITS = 1_000_000_000


class FromBytes(int):
    """A size in flits that was given in bytes. It is worked out again if the links change."""

    bytes: float


def quantity(name: str, value: Any, unit: str, example: str) -> float | None:
    """Return a value such as `2GHz` in `unit`, which a bare number is taken to be in already."""
    if value is None:
        return None
    with contextlib.suppress(InputError):
        number, own_unit = read_quantity(str(value))
        found = Quantity(number, own_unit or unit).to(unit)
        # No clock or link is as slow as this, so a small bare number has lost its unit.
        if found and 1e4 <= found <= 1e18:
            return found
    raise InputError(
        f"{name} must be a positive number with its unit, as in {example}, not {value}"
    )


def flit_bytes(clock: float | None, bandwidth: float | None) -> float:
    """Return the bytes that a link carries in one cycle."""
    if bandwidth is None:
        return DEFAULT_FLIT_BYTES
    if clock is None:
        raise InputError("a bandwidth needs a clock too, as in --clock 2GHz")
    return bandwidth / 8 / clock


def flits_of(sizes: Any, bytes_a_flit: float) -> Any:
    """Return the whole flits, at least one, that sizes in bytes take."""
    return np.ceil(np.round(sizes / bytes_a_flit, 9)).clip(1)


def check_size(value: Any, bytes_a_flit: float) -> int:
    """Return a message size in flits. One with a unit, such as `64B`, is rounded up."""
    if isinstance(value, FromBytes):
        value = f"{value.bytes!r}B"
    if isinstance(value, str):
        try:
            given = read_quantity(value)
        except InputError as error:
            raise InputError(f"{error}; write the message size as 4 (flits) or 64B") from None
        value = given.number
        if given.unit:
            size = given.to("B")
            if size is None:
                shown = f"{given.number:g}{given.unit}"
                raise InputError(f"{shown} is no size in bytes or bits, such as 64B or 4kB")
            size = check_number("the message size in bytes", size, 0.125, MAX_FLITS * bytes_a_flit)
            flits = FromBytes(flits_of(size, bytes_a_flit))
            flits.bytes = size
            return flits
    return check_integer("the message size in flits", value, 1, MAX_FLITS)


def in_nanoseconds(times: dict[str, Any], clock: float | None) -> dict[str, Any]:
    """Return each time in cycles as `<name>_ns`, or nothing if there is no clock."""
    return {f"{name}_ns": time * 1e9 / clock for name, time in times.items()} if clock else {}
