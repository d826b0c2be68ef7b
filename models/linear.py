"""Multiple linear regression."""

from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from somebus_sim.models.saving.frozen import Linear
from somebus_sim.models.spec import ModelSpec


def mlr_spec() -> ModelSpec:
    # Unscaled, a column of small numbers beside one of large would be cut as rounding noise.
    return ModelSpec(make_pipeline(StandardScaler(), LinearRegression()), freeze=_freeze)


def _freeze(fitted: Pipeline) -> Linear:
    scaler, linear = fitted
    slopes = linear.coef_ / scaler.scale_
    return Linear(slopes, linear.intercept_ - slopes @ scaler.mean_)
