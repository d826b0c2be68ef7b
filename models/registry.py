"""The models for tables, by name."""

import pkgutil
from collections import Counter
from collections.abc import Iterable
from typing import Any

from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_choice
from somebus_sim.support.registries import Registry

MODELS: Registry[ModelSpec | str] = Registry(
    "MODELS",
    "a ModelSpec, such as ModelSpec(Ridge())",
    lambda entry: isinstance(entry, ModelSpec) or (isinstance(entry, str) and ":" in entry),
    {
        "svr-rbf": "classical.regressions:rbf_spec",
        "mfann": "neural.regressors.mfann:marquardt_spec",
        "mfann-sgd": "neural.regressors.mfann:sgd_spec",
        "svr-linear": "classical.regressions:linear_spec",
        "mlr": "classical.regressions:mlr_spec",
        "auto": "auto.regressor:auto_spec",
        "feedforward": "neural.regressors.feedforward:feedforward_spec",
        "elman": "neural.regressors.feedforward:elman_spec",
    },
)
"""The registered models, by name. Add a `ModelSpec` here to use it wherever a name is accepted.

A built-in entry is instead the `module:function` path of a function that returns its `ModelSpec`,
so that torch is imported only when a network is asked for. `model_spec` resolves both kinds.
"""
PAPER_MODELS = ("svr-rbf", "mfann", "mfann-sgd", "svr-linear", "mlr")


def model_spec(name: str) -> ModelSpec:
    """Return the estimator and search space of a registered model, such as `svr-rbf`.

    Raises:
        InputError: If `name` is not in `MODELS`.
    """
    entry = MODELS[check_choice("model", name, MODELS)]
    if not isinstance(entry, str):
        return as_spec(entry)
    make_spec = pkgutil.resolve_name(f"{__package__}.{entry}")
    return make_spec()


def as_spec(model: Any) -> ModelSpec:
    """Return the `ModelSpec` for a model's name, a scikit-learn estimator or a `ModelSpec`."""
    if isinstance(model, str):
        return model_spec(model)
    spec = model if isinstance(model, ModelSpec) else ModelSpec(model)
    if isinstance(spec.estimator, type) or not hasattr(spec.estimator, "get_params"):
        raise InputError(
            f"{model!r} is not a model's name, a scikit-learn estimator or a ModelSpec"
        )
    unknown = {*spec.space, *spec.grid} - set(spec.estimator.get_params())
    if unknown:
        estimator = type(spec.estimator).__name__
        raise InputError(f"{estimator} has no setting {min(unknown)!r} to search")
    return spec


def model_name(model: Any) -> str:
    """Return a model's registered name, or else the name of its estimator's class."""
    if isinstance(model, str):
        return check_choice("model", model, MODELS)
    return type(as_spec(model).estimator).__name__


def by_label(models: Iterable[Any]) -> dict[str, Any]:
    """Return the models in a dictionary, each under a label of its own.

    The label is the model's name or class. Estimators of the same class are told apart by their
    settings, and identical ones by a number.
    """
    named = [(model_name(model), model) for model in models]
    counts = Counter(name for name, _ in named)
    labelled: dict[str, Any] = {}
    for name, model in named:
        if isinstance(model, str):
            labelled[name] = model
            continue
        if counts[name] > 1:
            description = repr(as_spec(model).estimator)
            name = " ".join(description.split())  # a long one has several lines
        label = name
        number = 1
        while label in labelled:
            number += 1
            label = f"{name} ({number})"
        labelled[label] = model
    return labelled
