"""Keep the outcomes of finished tasks on disk, so that an interrupted run can resume."""

import hashlib
import json
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np

from somebus_sim import __version__
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.code import code_digest, own_code_in

_ARRAY = "$array"  # the key of a JSON object that stands for a NumPy array


def fingerprint(*parts: Any) -> str:
    """Return a hash of the arguments, of the user's code in them and of the package's version."""
    code_digests = [code_digest(code) for code in own_code_in(parts)]
    content = (__version__, (*parts, *code_digests))
    try:
        return joblib.hash(content, hash_name="sha1")
    except (pickle.PicklingError, AttributeError):  # a lambda or a local class
        return hashlib.sha256(cloudpickle.dumps(content)).hexdigest()


class Journal:
    """A file of finished tasks, with a line of JSON for each. It holds no pickles.

    Attributes:
        outcomes: The outcomes that earlier runs recorded, by the fingerprint of their task.
        has_gaps: Whether a task of this run failed, so that the file is still needed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.has_gaps = False
        self.outcomes: dict[str, Any] = {}
        if path.exists():
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):  # a crash cut the line short
                        key, outcome = _decode(line)
                        self.outcomes[key] = outcome

    def add(self, key: str, outcome: Any) -> Any:
        """Record an outcome, and return it as a resumed run would read it back."""
        line = json.dumps([key, outcome], default=_encode).encode()
        try:
            with self.path.open("ab") as file:
                file.write(b"\n" + line)  # the break comes first, to end a line that was cut short
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror}; finished work is kept, so make room "
                "and run the same command again"
            ) from None
        _, stored = _decode(line)
        return stored


def _encode(value: object) -> Any:
    """Convert NumPy values for JSON. Other objects are only ever displayed, so `repr` will do."""
    if isinstance(value, np.ndarray):
        return {_ARRAY: value.tolist()}
    return value.item() if isinstance(value, np.generic) else repr(value)


def _decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_array_or_dict)


def _array_or_dict(fields: dict[str, Any]) -> Any:
    return np.array(fields[_ARRAY]) if _ARRAY in fields else fields
