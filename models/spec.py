"""Describe a model: its estimator, its search space, and how to save it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from sklearn.base import BaseEstimator, clone

from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.models.saving.frozen import Frozen
from somebus_sim.models.saving.records import FORMS
from somebus_sim.support.errors import InputError, check_choice


@dataclass(frozen=True)
class ModelSpec:
    """A scikit-learn estimator, with the hyperparameters to search and a way to save it.

    The keys of `space` and `grid` are parameter names, as `set_params` takes them.

    Attributes:
        estimator: The unfitted estimator. Its own settings are used when there is no search.
        space: The Optuna distribution of each setting, for a search by TPE (the tree-structured
            Parzen estimator).
        grid: The values of each setting, for a grid search.
        trials: The default number of TPE trials. `tune` runs twice as many.
        searched: Whether `compare` and `train` search the settings by default. `tune` always does.
        max_rows: The most rows that the estimator can fit in reasonable time, or `None` for no
            limit.
        freeze: A function that turns the fitted estimator into what a model file holds: a dataclass
            of arrays, numbers and text with a method `predict(x)`. scikit-learn's linear models,
            trees and SVR need none.
        forms: Your own dataclasses that `freeze` returns. A model file names them but holds no
            code, so they must be defined again wherever the file is opened.
        freeze_interval: A function that returns the fitted estimator's own prediction intervals.
            Without it, the intervals are learned from the errors of a cross-validation.
    """

    estimator: BaseEstimator
    space: Mapping[str, BaseDistribution] = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    trials: int = 20
    searched: bool = True
    max_rows: int | None = None
    freeze: Callable[[Any], Frozen] | None = None
    forms: Sequence[type] = ()
    freeze_interval: Callable[[Any], ConformalInterval] | None = None

    def __post_init__(self) -> None:
        FORMS.update({form.__name__: form for form in self.forms})

    def build(self, settings: Mapping[str, Any], seed: int) -> BaseEstimator:
        """Return an unfitted estimator with `settings`, and `seed` in each unset `random_state`."""
        estimator = clone(self.estimator).set_params(**settings)
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if short_name(name) == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def with_settings(self, **settings: Any) -> "ModelSpec":
        """Return a copy whose estimator has these settings, ignoring any that it does not take."""
        taken = self.estimator.get_params()
        known = {name: value for name, value in settings.items() if name in taken}
        return replace(self, estimator=clone(self.estimator).set_params(**known))

    def on(self, device: str, dtype: str) -> "ModelSpec":
        """Return a spec whose networks run on `device` with the floating-point type `dtype`.

        The spec is returned unchanged if its estimator has no `accelerator` setting. It is also
        unchanged for `cpu` with `float64`, so that these defaults do not override your own choice.
        """
        is_default = device == "cpu" and dtype == "float64"
        if is_default or "accelerator" not in self.estimator.get_params():
            return self
        return self.with_settings(accelerator=device, dtype=dtype)


def error_for(error: str | None, target: np.ndarray, name: str = "the target") -> str:
    """Return `relative` or `absolute`: the one that is asked for, or else relative if it can be."""
    if error is None:
        return "relative" if target.min() > 0 else "absolute"
    error = check_choice("error", error, ("relative", "absolute"))
    if error == "relative" and target.min() <= 0:
        raise InputError(
            f"a relative error needs positive values, but {name} reaches {target.min():g}; "
            'use `error="absolute"`'
        )
    return error


def short_name(setting: str) -> str:
    """Return the last part of a nested setting's name: `C` for `regressor__svr__C`."""
    return setting.rsplit("__", 1)[-1]


def short_names(settings: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Map each setting to its short name, if that is unique and not `taken`.

    Any other setting is mapped to the word "setting" followed by its full name.
    """
    uses = Counter(short_name(setting) for setting in settings) + Counter(list(taken))
    names = {}
    for setting in settings:
        short = short_name(setting)
        names[setting] = short if uses[short] == 1 else f"setting {setting}"
    return names
