"""The models for tables, by name."""

import pkgutil

from somebus_sim.errors import check_choice
from somebus_sim.models.spec import ModelSpec

# Named rather than imported, so that only the networks wait for torch.
MODELS = {
    "svr-rbf": "svr:rbf_spec",
    "mfann": "networks.regressors:marquardt_spec",
    "mfann-sgd": "networks.regressors:sgd_spec",
    "svr-linear": "svr:linear_spec",
    "mlr": "linear:mlr_spec",
}


def model_spec(name: str) -> ModelSpec:
    """The estimator and search space of a built-in model, such as `svr-rbf`."""
    return pkgutil.resolve_name(f"{__package__}.{MODELS[check_choice('model', name, MODELS)]}")()
