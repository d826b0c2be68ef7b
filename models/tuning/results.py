"""What a tuning run found, and its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.outputs import StrPath

FILES = ("report.html", "trials.csv", "run.json")
_TRAINED_BY = {"table": "somebus train", "jobs": "somebus jobs train"}


@dataclass(frozen=True)
class Tuning:
    """Attributes:
    best: For each target, the settings of its best trial.
    trials: `target`, `trial`, `state`, `error`, `seconds`, each setting, and any `failure`.
    settings: The arguments that made it, and under `studies` each target's name in the storage.
    """

    model: str
    best: dict[str, dict[str, Any]]
    trials: pd.DataFrame
    settings: dict[str, Any]


def as_tuning(source: Tuning | StrPath, model: str | None, kind: str) -> Tuning:
    """Read a folder from `tune`, and check that it suits the `model` about to be trained."""
    tuning = source if isinstance(source, Tuning) else _read(Path(source))
    if tuning.settings["kind"] != kind:
        raise InputError(f"these settings are for `{_TRAINED_BY[tuning.settings['kind']]}`")
    if model is not None and simplified(model) != simplified(tuning.model):
        raise InputError(f"these settings are for {tuning.model}, not {model}; leave out --model")
    return tuning


def _read(path: Path) -> Tuning:
    try:
        record = json.loads((path / "run.json" if path.is_dir() else path).read_bytes())
        best = {target: dict(each) for target, each in record["best"].items()}
        _TRAINED_BY[record["kind"]]
        return Tuning(record["model"], best, pd.DataFrame(), record)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not the --out folder of a finished `somebus tune`") from None
