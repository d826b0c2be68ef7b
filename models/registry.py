"""The models for tables, by name."""

import pkgutil
from typing import Any

from somebus_sim.models.spec import ModelSpec
from somebus_sim.support.errors import InputError, check_choice

# Named rather than imported, so that only the networks wait for torch.
MODELS = {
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
    """The estimator and search space of a built-in model, such as `svr-rbf`."""
    return pkgutil.resolve_name(f"{__package__}.{MODELS[check_choice('model', name, MODELS)]}")()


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
