"""The models for tables, by name."""

import itertools
import pkgutil
from collections import Counter
from collections.abc import Iterable
from typing import Any

from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_choice

# A value is a `ModelSpec`, or the place of a function that returns one. The built-in models are
# given by place, so that only the networks wait for torch to load.
MODELS: dict[str, ModelSpec | str] = {
    "svr-rbf": "svr:rbf_spec",
    "mfann": "networks.regressors:marquardt_spec",
    "mfann-sgd": "networks.regressors:sgd_spec",
    "svr-linear": "svr:linear_spec",
    "mlr": "linear:mlr_spec",
    "auto": "auto.regressor:auto_spec",
    "feedforward": "networks.history_regressors:feedforward_spec",
    "elman": "networks.history_regressors:elman_spec",
}
PAPER_MODELS = ("svr-rbf", "mfann", "mfann-sgd", "svr-linear", "mlr")


def model_spec(name: str) -> ModelSpec:
    """The estimator and search space of a registered model, such as `svr-rbf`."""
    spec = MODELS[check_choice("model", name, MODELS)]
    return pkgutil.resolve_name(f"{__package__}.{spec}")() if isinstance(spec, str) else spec


def as_spec(model: Any) -> ModelSpec:
    """From a built-in model's name, a scikit-learn estimator or a `ModelSpec`."""
    if isinstance(model, str):
        return model_spec(model)
    spec = model if isinstance(model, ModelSpec) else ModelSpec(model)
    if isinstance(spec.estimator, type) or not hasattr(spec.estimator, "get_params"):
        raise InputError(
            f"{model!r} is not a model's name, a scikit-learn estimator or a ModelSpec"
        )
    for name in sorted({*spec.space, *spec.grid} - set(spec.estimator.get_params())):
        raise InputError(f"{type(spec.estimator).__name__} has no setting {name!r} to search")
    return spec


def model_name(model: Any) -> str:
    if isinstance(model, str):
        return check_choice("model", model, MODELS)
    return type(as_spec(model).estimator).__name__


def by_label(models: Iterable[Any]) -> dict[str, Any]:
    """Label each model by its name or class, and those of one class by their settings too."""
    listed = [(model_name(model), model) for model in models]
    counts = Counter(name for name, _ in listed)
    labelled: dict[str, Any] = {}
    for label, model in listed:
        if not isinstance(model, str):
            if counts[label] > 1:
                label = " ".join(repr(as_spec(model).estimator).split())
            numbered = (f"{label} ({number})" for number in itertools.count(2))
            label = next(
                each for each in itertools.chain([label], numbered) if each not in labelled
            )
        labelled[label] = model
    return labelled
