"""The result of a tuning run, and how to read it back from its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from somebus_sim.support.errors import InputError, simplified
from somebus_sim.support.outputs import StrPath

FILES = ("report.html", "trials.csv", "run.json")
# For each kind of tuning, the command that takes its settings.
_TRAINED_BY = {"table": "somebus train", "jobs": "somebus jobs train"}


@dataclass(frozen=True)
class Tuning:
    """The result of a hyperparameter search by `tune` or `tune_jobs`.

    Attributes:
        model: The name of the model that was tuned.
        best: For each target, the settings of its best trial.
        trials: A row for each trial, with the columns `target`, `trial`, `state`, `error` and
            `seconds`, one column for each setting, and `failure`, which says why a trial failed.
        settings: The arguments of the run. Its entry `studies` maps each target to the name of its
            study in the Optuna storage.
    """

    model: str
    best: dict[str, dict[str, Any]]
    trials: pd.DataFrame
    settings: dict[str, Any]

    def _repr_html_(self) -> str:
        # Matplotlib is slow to import, and only a notebook needs it here.
        from somebus_sim.models.tuning.report import notebook_view

        return notebook_view(self)


def as_tuning(source: Tuning | StrPath, model: str | None, kind: str) -> Tuning:
    """Return `source` as a `Tuning`, reading it first if it is the output folder of `tune`.

    Raises `InputError` unless it is for this `kind` (`table` or `jobs`) and, if given, this
    `model`.
    """
    tuning = source if isinstance(source, Tuning) else _read(Path(source))
    if tuning.settings["kind"] != kind:
        raise InputError(f"these settings are for `{_TRAINED_BY[tuning.settings['kind']]}`")
    if model is not None and simplified(model) != simplified(tuning.model):
        raise InputError(f"these settings are for {tuning.model}, not {model}; leave out `model=`")
    return tuning


def _read(path: Path) -> Tuning:
    """Read the best settings from an output folder or its `run.json`. The trials are not needed."""
    file = path / "run.json" if path.is_dir() else path
    refusal = InputError(f"{path} is not the `out=` folder of a finished `somebus tune`")
    try:
        record = json.loads(file.read_bytes())
        best = {target: dict(settings) for target, settings in record["best"].items()}
        model = record["model"]
        is_known_kind = record["kind"] in _TRAINED_BY
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise refusal from None
    if not is_known_kind:
        raise refusal
    return Tuning(model, best, pd.DataFrame(), record)
