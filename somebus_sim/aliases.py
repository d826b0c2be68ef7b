"""Keep every released import path working, although its code now lives somewhere else.

An old path gives the very same objects as the new one, so classes compare equal, old pickles load
and an entry added to a registry through either path is seen through both. `somebus_sim` installs
the import hook, and `somebus_sim.experiments` calls `moved_name` for a name that it lacks.
"""

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# Paths are relative to `somebus_sim`. A package's line also covers the modules inside it.
MOVED = {
    "compilation": "support.compilation",
    "design": "designs.design",
    "errors": "support.errors",
    "outputs": "support.outputs",
    "presets": "designs.presets",
    "rules.patterns": "designs.patterns",
    "running": "support.running",
    "tables": "support.tables",
    "traffic_matrix": "designs.traffic_matrix",
    "models.files": "models.saving.files",
    "models.frozen": "models.saving.frozen",
    "models.networks.frozen": "models.saving.network",
    "models.optimizers.linear_algebra": "models.optimizers.systems.linear_algebra",
    "models.optimizers.normal_equations": "models.optimizers.systems.normal_equations",
    "models.trees": "models.saving.trees",
    "job_logs": "jobs",
    "job_logs.formats": "jobs.logs.formats",
    "job_logs.log": "jobs.logs.log",
    "job_logs.reading": "jobs.logs.reading",
    "experiments.advice": "jobs.advice",
    "experiments.cli": "cli",
    "experiments.evaluation.folds": "models.tuning.folds",
    "experiments.evaluation.search": "models.tuning.search",
    "experiments.interconnect.paper": "experiments.simulators.paper",
    "experiments.interconnect.runs": "experiments.simulators.runs",
    "experiments.jobs": "jobs.prediction",
    "experiments.jobs.inspection": "jobs.logs.inspection",
    "experiments.jobs.points": "jobs.points",
    "experiments.jobs.prediction": "jobs.prediction.forecasts",
    "experiments.jobs.present": "jobs.prediction.snapshot",
    "experiments.replay": "jobs.replay",
    "experiments.reports": "support.reports",
    "experiments.surrogates.pretraining": "experiments.interconnect.pretraining",
    "experiments.tuning": "models.tuning",
    "experiments.tuning.jobs": "jobs.prediction.tuning",
    "experiments.tuning.tables": "experiments.surrogates.tuning",
}
# Names of `somebus_sim.jobs` that were released in `somebus_sim.experiments`.
JOB_NAMES = (
    *("JobEvaluation", "JobModel", "JobRequest", "LimitAdvice", "Replay", "Scaling"),
    *("advise_limit", "advise_place", "advise_scaling", "advise_size", "evaluate_jobs"),
    *("inspect_log", "load_job_model", "predict_jobs", "replay_jobs", "train_job_model"),
    "tune_jobs",
)


def moved_name(name: str) -> Any:
    """Return the object that `somebus_sim.experiments` offers for another package."""
    if name not in (*JOB_NAMES, "Tuning"):
        raise AttributeError(f"module 'somebus_sim.experiments' has no attribute {name!r}")
    home = "jobs" if name in JOB_NAMES else "models"
    return getattr(importlib.import_module(f"somebus_sim.{home}"), name)


class MovedModules:
    """An import hook that answers an old path with the module at the new one."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return a spec if `name` is the old path of a module that exists."""
        for old in sorted(MOVED, key=len, reverse=True):
            if f"{name}.".startswith(f"somebus_sim.{old}."):
                new = name.replace(f"somebus_sim.{old}", f"somebus_sim.{MOVED[old]}", 1)
                return find_spec(new) and ModuleSpec(name, self, loader_state=new)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make an empty module, which `exec_module` replaces."""

    def exec_module(self, module: Any) -> None:
        """Put the moved module in the empty one's place. A package keeps its old name."""
        moved: ModuleType = importlib.import_module(module.__spec__.loader_state)
        if not hasattr(moved, "__path__"):
            sys.modules[module.__name__] = moved
            return
        module.__path__, module.__getattr__ = [], partial(getattr, moved)
        module.__dir__ = partial(dir, moved)
