"""The models for jobs, by name."""

from somebus_sim.jobs.prediction.predictors import auto, baselines, networks
from somebus_sim.jobs.prediction.predictors.base import Predictor
from somebus_sim.support.registries import Registry

PREDICTORS: Registry[type[Predictor]] = Registry(
    "PREDICTORS",
    "a subclass of Predictor itself",
    lambda entry: isinstance(entry, type) and issubclass(entry, Predictor),
    {
        "auto": auto.Auto,
        "feedforward": networks.Feedforward,
        "elman": networks.Elman,
        "request": baselines.Request,
        "last2": baselines.LastTwo,
        "no-wait": baselines.NoWait,
    },
)
BASELINES = ("request", "last2", "no-wait")
