"""The outcomes of finished tasks, kept on disk until their run is complete."""

import hashlib
import json
import pickle
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np

from somebus_sim import __version__
from somebus_sim.support.errors import InputError

_ARRAY = "$array"


def fingerprint(*parts: Any) -> str:
    """Changes with any setting, datum or release that could change an outcome."""
    try:
        return joblib.hash((__version__, parts), hash_name="sha1")
    except (pickle.PicklingError, AttributeError):  # a lambda or a local class
        return hashlib.sha256(cloudpickle.dumps((__version__, parts))).hexdigest()


class Journal:
    """A line of JSON for each task, under its fingerprint. It holds no pickle."""

    def __init__(self, path: Path) -> None:
        self.path, self.has_gaps = path, False
        self.outcomes: dict[str, Any] = {}
        if path.exists():
            with path.open("rb") as file:
                for line in file:
                    try:
                        key, outcome = _decode(line)
                        self.outcomes[key] = outcome
                    except (ValueError, TypeError):
                        continue  # cut short by a crash, so that task runs again

    def add(self, key: str, outcome: Any) -> Any:
        """Keep an outcome, and return it as a resumed run would read it."""
        line = json.dumps([key, outcome], default=_encode).encode()
        try:
            with self.path.open("ab") as file:
                file.write(b"\n" + line)  # the break comes first, to end a line that was cut short
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror}; finished work is kept, so make room "
                "and run the same command again"
            ) from None
        return _decode(line)[1]


def _encode(value: object) -> Any:
    """Any other object is a chosen setting, which is only shown."""
    if isinstance(value, np.ndarray):
        return {_ARRAY: value.tolist()}
    return value.item() if isinstance(value, np.generic) else repr(value)


def _decode(line: bytes) -> Any:
    return json.loads(line, object_hook=lambda n: np.array(n[_ARRAY]) if _ARRAY in n else n)
