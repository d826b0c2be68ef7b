"""The model file format: a safetensors file with a JSON description in its header."""

import hashlib
import json
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from somebus_sim import __version__
from somebus_sim.support.errors import InputError

Model = TypeVar("Model")

FORMAT_VERSION = 3  # the newest that this release reads
_ARRAY_KEY = "$array"  # in the JSON, {"$array": name} stands for the tensor of that name


class Kind(NamedTuple):
    """A kind of model file: what it is called, the commands for it, and the format it is given."""

    name: str
    train_command: str
    predict_command: str
    format_version: int


# Formats 2 and 3 only add to what a surrogate may hold, so a job model still opens in any release.
KINDS = {
    "jobs": Kind("job model", "somebus jobs train", "somebus jobs predict", 1),
    "table": Kind("surrogate", "somebus train", "somebus predict", FORMAT_VERSION),
}


def model_bytes(kind: str, content: Mapping[str, Any]) -> bytes:
    """Return the bytes of a model file of the given `kind`, which is a key of `KINDS`.

    `content` may hold NumPy arrays and anything that JSON can hold.
    """
    arrays: dict[str, np.ndarray] = {}
    name_by_digest: dict[str, str] = {}

    def set_aside(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        value = np.ascontiguousarray(value)
        # Equal arrays get the same name, and so are stored once.
        digest = _digest("", {"": value})
        name = name_by_digest.setdefault(digest, str(len(arrays)))
        arrays[name] = value
        return {_ARRAY_KEY: name}

    text = json.dumps(content, default=set_aside)
    header = {
        "format_version": KINDS[kind].format_version,
        "kind": kind,
        "written_by": __version__,
        "sha256": _digest(text, arrays),
        "content": text,
    }
    # A single metadata entry keeps the bytes reproducible: safetensors shuffles several.
    return safetensors.numpy.save(arrays, {"somebus": json.dumps(header)})


def read_model(
    path: str | PathLike[str], kind: str, build: Callable[[dict[str, Any]], Model]
) -> Model:
    """Read a model file, and return `build(content)` for the content given to `model_bytes`.

    Raises `InputError` if the file is missing, damaged, too new, or not of the given `kind`.
    """
    if not Path(path).is_file():
        raise InputError(f"there is no model file {path}; `{KINDS[kind].train_command}` writes one")
    try:
        return build(_read_content(path, kind))
    except InputError:
        raise
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is not a somebus model file, or is damaged") from None


def _read_content(path: str | PathLike[str], kind: str) -> dict[str, Any]:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        header = json.loads(metadata["somebus"])
        _check_header(path, header, kind)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if _digest(header["content"], arrays) != header["sha256"]:
        raise InputError(f"{path} is damaged: its checksum is wrong; train the model again")

    def put_back(node: dict[str, Any]) -> Any:
        return arrays[node[_ARRAY_KEY]] if list(node) == [_ARRAY_KEY] else node

    return json.loads(header["content"], object_hook=put_back)


def _check_header(path: object, header: dict[str, Any], kind: str) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has the newer format {header['format_version']}, from somebus "
            f"{header.get('written_by')}; this release reads up to {FORMAT_VERSION}, so upgrade"
        )
    if header["kind"] != kind:
        found = KINDS[header["kind"]]
        raise InputError(
            f"{path} is a {found.name}, not a {KINDS[kind].name}; "
            f"use it with `{found.predict_command}`"
        )


def _digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Return a checksum of a text and some named arrays."""
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()
