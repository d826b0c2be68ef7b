"""Go on with a study that another release of somebus stored.

A study's name ends in a fingerprint of its data, settings and release, so an upgrade changes the
name. An older study is taken up if it searched the same space and its best trial, run again, gives
the errors that it stored. Otherwise it stays in the storage as it is, and a new study begins.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import optuna
from optuna.trial import TrialState

from somebus_sim import __version__
from somebus_sim.models.tuning.studies import Objective, Study, evaluate_trial
from somebus_sim.support.running.runner import Runner


def continued_study(
    storage: optuna.storages.BaseStorage,
    name: str,
    opened: Callable[[str], Study],
    objective: Objective,
    runner: Runner,
) -> Study:
    """Return the study called `name`, or else an equal one of another release, or a new one."""
    marks = {each.study_name: each.user_attrs for each in storage.get_all_studies()}
    for stored_name, mark in marks.items():
        if name in (stored_name, mark.get("known_as")):
            return opened(stored_name)
    older = [
        stored_name
        for stored_name, mark in marks.items()
        if stored_name.rpartition(" ")[0] == name.rpartition(" ")[0]
        and mark.get("release") != __version__
    ]
    equal = (each for each in older if _is_equal(storage, each, opened, objective, runner))
    study = opened(next(equal, name))
    study.stored.set_user_attr("known_as", name)
    study.stored.set_user_attr("release", __version__)
    return study


def _is_equal(
    storage: optuna.storages.BaseStorage,
    name: str,
    opened: Callable[[str], Study],
    objective: Objective,
    runner: Runner,
) -> bool:
    complete = storage.get_all_trials(
        storage.get_study_id_from_name(name), states=(TrialState.COMPLETE,)
    )
    if not complete:
        return False
    study, best = opened(name), min(complete, key=lambda trial: trial.values[0])
    if best.distributions != study.space:
        return False
    check = partial(_gives_again, objective, best.intermediate_values)
    return runner.try_map(check, [study.settings(best)], "Checking a stored study") == [True]


def _gives_again(objective: Objective, stored: dict[int, float], settings: dict[str, Any]) -> bool:
    means = evaluate_trial(objective, settings, stored)[0]
    return len(means) == len(stored) and all(
        math.isclose(mean, stored[folds], rel_tol=1e-6) for folds, mean in enumerate(means, 1)
    )
