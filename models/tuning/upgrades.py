"""Resume a study that another release of somebus stored.

A study's name ends in a fingerprint of its data, settings and release, so an upgrade changes the
name. An older study is resumed if it searched the same space and its best trial, when run again,
gives the stored errors. Otherwise it stays in the storage as it is, and a new study begins.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import optuna
from optuna.trial import TrialState

from somebus_sim import __version__
from somebus_sim.models.tuning.search import FoldErrors
from somebus_sim.models.tuning.studies import Study, best_trial, evaluate_trial
from somebus_sim.support.running.runner import Runner

# Errors that agree to this share differ only by rounding.
_TOLERANCE = 1e-6


def continued_study(
    storage: optuna.storages.BaseStorage,
    name: str,
    open_study: Callable[[str], Study],
    objective: FoldErrors,
    runner: Runner,
) -> Study:
    """Return the study called `name`, or an equivalent one from another release, or a new one.

    `open_study` takes a study's name, and loads or creates that study.
    """
    attributes = {study.study_name: study.user_attrs for study in storage.get_all_studies()}
    for stored_name, stored in attributes.items():
        if name in (stored_name, stored.get("known_as")):
            return open_study(stored_name)

    for stored_name, stored in attributes.items():
        is_older = stored.get("release") != __version__
        is_alike = _without_fingerprint(stored_name) == _without_fingerprint(name)
        if is_older and is_alike and _has_complete_trials(storage, stored_name):
            study = open_study(stored_name)
            if _is_reproduced(study, objective, runner):
                return _adopt(study, name)
    return _adopt(open_study(name), name)


def _without_fingerprint(name: str) -> str:
    return name.rpartition(" ")[0]


def _has_complete_trials(storage: optuna.storages.BaseStorage, name: str) -> bool:
    """Look into a study without opening it, which may add a trial."""
    study_id = storage.get_study_id_from_name(name)
    return bool(storage.get_all_trials(study_id, states=(TrialState.COMPLETE,)))


def _is_reproduced(study: Study, objective: FoldErrors, runner: Runner) -> bool:
    """Return whether the study's best trial has this search space, and gives its errors again."""
    complete = study.trials(TrialState.COMPLETE)
    if not complete:
        return False
    best = best_trial(complete)
    if best.distributions != study.space:
        return False
    check = partial(_gives_same_errors, objective, best.intermediate_values)
    (outcome,) = runner.try_map(check, [study.settings(best)], "Checking a stored study")
    return outcome is True  # and not a failure


def _gives_same_errors(
    objective: FoldErrors, stored: dict[int, float], settings: dict[str, Any]
) -> bool:
    mean_errors = evaluate_trial(objective, settings, to_beat=stored).mean_errors
    if len(mean_errors) != len(stored):
        return False
    by_folds = enumerate(mean_errors, 1)
    return all(math.isclose(error, stored[folds], rel_tol=_TOLERANCE) for folds, error in by_folds)


def _adopt(study: Study, name: str) -> Study:
    """Mark a study as this release's study of that name, so that it is not checked again."""
    study.stored.set_user_attr("known_as", name)
    study.stored.set_user_attr("release", __version__)
    return study
