"""The model file format: a safetensors file with a JSON description in its header."""

import hashlib
import json
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from somebus_sim import __version__
from somebus_sim.support.errors import InputError

Model = TypeVar("Model")

FORMAT_VERSION = 3
# Versions 2 and 3 only add to what a surrogate may hold, so a job model still opens in any release.
_WRITTEN = {"jobs": 1, "table": 3}
# What each kind of model is called, and the command that takes it.
KINDS = {"jobs": ("job model", "somebus jobs predict"), "table": ("surrogate", "somebus predict")}
_ARRAY = "$array"


def model_bytes(kind: str, content: Mapping[str, Any]) -> bytes:
    """Return the bytes of a model file of the given `kind`, which is a key of `KINDS`.

    `content` may hold NumPy arrays and anything that JSON can hold.
    """
    arrays: dict[str, np.ndarray] = {}
    names: dict[str, str] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        value = np.ascontiguousarray(value)
        name = names.setdefault(
            _digest("", {"": value}), str(len(arrays))
        )  # store equal arrays once
        arrays[name] = value
        return {_ARRAY: name}

    text = json.dumps(content, default=set_aside)
    header = {"format_version": _WRITTEN[kind], "kind": kind, "written_by": __version__}
    header |= {"sha256": _digest(text, arrays), "content": text}
    # A single metadata entry keeps the bytes reproducible: safetensors shuffles several.
    return safetensors.numpy.save(arrays, {"somebus": json.dumps(header)})


def read_model(
    path: str | PathLike[str], kind: str, build: Callable[[dict[str, Any]], Model]
) -> Model:
    """Read a model file, and return `build(content)` for the content given to `model_bytes`.

    Raises `InputError` if the file is missing, damaged, too new, or not of the given `kind`.
    """
    if not Path(path).is_file():
        command = KINDS[kind][1].replace("predict", "train")
        raise InputError(f"there is no model file {path}; `{command}` writes one")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["somebus"])
            _check_header(path, header, kind)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _digest(header["content"], arrays) != header["sha256"]:
            raise InputError(f"{path} is damaged: its checksum is wrong; train the model again")
        return build(
            json.loads(
                header["content"],
                object_hook=lambda node: arrays[node[_ARRAY]] if list(node) == [_ARRAY] else node,
            )
        )
    except InputError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is not a somebus model file, or is damaged") from None


def _check_header(path: object, header: dict[str, Any], kind: str) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format {header['format_version']}, from somebus "
            f"{header.get('written_by')}; this release reads up to {FORMAT_VERSION}, so upgrade"
        )
    if header["kind"] != kind:
        name, command = KINDS[header["kind"]]
        raise InputError(f"{path} is a {name}, not a {KINDS[kind][0]}; use it with `{command}`")


def _digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
