"""Multiple linear regression."""

from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from somebus_sim.models.saving.frozen import Linear
from somebus_sim.models.spec import ModelSpec


def mlr_spec() -> ModelSpec:
    """Return the `mlr` model: ordinary least squares, which has no settings to search.

    The inputs are standardized first. Otherwise the solver would discard a column of small numbers
    as rounding noise when another column holds large ones.
    """
    return ModelSpec(make_pipeline(StandardScaler(), LinearRegression()), freeze=_freeze)


def _freeze(fitted: Pipeline) -> Linear:
    scaler, linear = fitted
    slopes = linear.coef_ / scaler.scale_
    return Linear(slopes, linear.intercept_ - slopes @ scaler.mean_)
