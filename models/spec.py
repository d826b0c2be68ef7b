"""An estimator with the settings worth searching."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from optuna.distributions import BaseDistribution
from sklearn.base import BaseEstimator, clone

from somebus_sim.models.saving.frozen import FORMS, Frozen
from somebus_sim.models.spread import Spread


@dataclass(frozen=True)
class ModelSpec:
    """A scikit-learn estimator and its search space, keyed as `set_params` takes them.

    Attributes:
        estimator: Unfitted. Its own settings are used where there is no search.
        space: The Optuna distribution of each setting that TPE searches.
        grid: The values of each setting that the exhaustive search tries.
        trials: TPE's default budget.
        searched: Whether `compare` and `train` search it by default. `tune` always does.
        max_rows: The most rows that it fits in reasonable time.
        freeze: Turns the fitted estimator into what a model file holds: a dataclass of arrays,
            numbers and text with a method `predict(x)`. Without it the model cannot be saved.
        forms: The classes that `freeze` returns, if they are your own. A model file names them
            but holds no code, so they must be defined again wherever the file is opened.
        freeze_spread: Gives the fitted estimator's own intervals. Without it, the intervals are
            learned from the errors of a cross-validation.
    """

    estimator: BaseEstimator
    space: Mapping[str, BaseDistribution] = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    trials: int = 20
    searched: bool = True
    max_rows: int | None = None
    freeze: Callable[[Any], Frozen] | None = None
    forms: Sequence[type] = ()
    freeze_spread: Callable[[Any], Spread] | None = None

    def __post_init__(self) -> None:
        FORMS.update({form.__name__: form for form in self.forms})

    def build(self, settings: Mapping[str, Any], seed: int) -> BaseEstimator:
        """A fresh estimator, in which every random state left open follows `seed`."""
        estimator = clone(self.estimator).set_params(**settings)
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if short_name(name) == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def with_settings(self, **settings: Any) -> "ModelSpec":
        """Those that the estimator does not have are passed over."""
        known = {k: v for k, v in settings.items() if k in self.estimator.get_params()}
        return replace(self, estimator=clone(self.estimator).set_params(**known))

    def on(self, device: str, dtype: str) -> "ModelSpec":
        """With its networks on that hardware. The defaults leave a user's own choice alone."""
        is_default = (device, dtype) == ("cpu", "float64")
        if is_default or "accelerator" not in self.estimator.get_params():
            return self
        return self.with_settings(accelerator=device, dtype=dtype)


def short_name(setting: str) -> str:
    """`C` for `regressor__svr__C`."""
    return setting.rsplit("__", 1)[-1]


def short_names(settings: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Shorten each setting's name, unless it would then equal another or one that is `taken`."""
    shortened = [*map(short_name, settings), *taken]
    return {
        name: short_name(name) if shortened.count(short_name(name)) == 1 else f"setting {name}"
        for name in settings
    }
