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
from somebus_sim.models.tuning.studies import Objective, Study, evaluate_trial
from somebus_sim.support.running.runner import Runner


def continued_study(
    storage: optuna.storages.BaseStorage,
    name: str,
    opened: Callable[[str], Study],
    objective: Objective,
    runner: Runner,
) -> Study:
    """Return the study called `name`, or an equivalent one from another release, or a new one.

    `opened` takes a study's name, and loads or creates that study.
    """

    def is_reproduced(stored_name: str) -> bool:
        study_id = storage.get_study_id_from_name(stored_name)
        complete = storage.get_all_trials(study_id, states=(TrialState.COMPLETE,))
        if not complete:
            return False
        study, best = opened(stored_name), min(complete, key=lambda trial: trial.values[0])
        if best.distributions != study.space:
            return False
        check = partial(_same_errors, objective, best.intermediate_values)
        return runner.try_map(check, [study.settings(best)], "Checking a stored study") == [True]

    attributes = {each.study_name: each.user_attrs for each in storage.get_all_studies()}
    for stored_name, stored in attributes.items():
        if name in (stored_name, stored.get("known_as")):
            return opened(stored_name)
    older = [
        stored_name
        for stored_name, stored in attributes.items()
        if stored_name.rpartition(" ")[0] == name.rpartition(" ")[0]
        and stored.get("release") != __version__
    ]
    study = opened(next(filter(is_reproduced, older), name))
    study.stored.set_user_attr("known_as", name)
    study.stored.set_user_attr("release", __version__)
    return study


def _same_errors(objective: Objective, stored: dict[int, float], settings: dict[str, Any]) -> bool:
    means = evaluate_trial(objective, settings, stored)[0]
    return len(means) == len(stored) and all(
        math.isclose(mean, stored[folds], rel_tol=1e-6) for folds, mean in enumerate(means, 1)
    )
