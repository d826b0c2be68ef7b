"""The models for jobs, by name."""

from somebus_sim.jobs.prediction.predictors import baselines, forests, networks
from somebus_sim.jobs.prediction.predictors.base import Predictor

PREDICTORS: dict[str, type[Predictor]] = {
    "auto": forests.Auto,
    "feedforward": networks.Feedforward,
    "elman": networks.Elman,
    "request": baselines.Request,
    "last2": baselines.LastTwo,
    "no-wait": baselines.NoWait,
}
BASELINES = ("request", "last2", "no-wait")
