"""`propose`: the designs whose runs would improve a model most."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from somebus_sim.experiments.search.acquisition.picking import Uncertainty, VarianceReduction, pick
from somebus_sim.experiments.search.problem import Texts, model_vocabulary, narrowed
from somebus_sim.experiments.search.spaces.dimensions import Choices
from somebus_sim.experiments.search.spaces.of_models import ModelSpace, are_likely_to_succeed
from somebus_sim.experiments.surrogates.model import Surrogate, as_surrogate
from somebus_sim.experiments.surrogates.predictors import Learned
from somebus_sim.models.gp.kernels import Matern
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.gp.posterior import Posterior
from somebus_sim.models.gp.process import GaussianProcess
from somebus_sim.models.intervals.conformal import ConformalInterval
from somebus_sim.support.errors import InputError, check_integer, check_seed, warn
from somebus_sim.support.outputs import StrPath, claim, write_table
from somebus_sim.support.running.runner import core_limit

CANDIDATES = 2000  # each target needs a covariance matrix of this size
MAX_PROPOSALS = 500
_MAX_TARGETS = 10  # the least certain ones decide
_NOISE = 1e-3  # of a run, as a share of the prior variance
_SAME_DESIGN = 1e-9  # a distance in the unit cube


def propose(
    model: Surrogate | StrPath,
    count: int = 10,
    *,
    choices: Choices | None = None,
    where: Texts = (),
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> pd.DataFrame:
    """Return the untried designs whose runs would improve a model most.

    Args:
        model: A surrogate from `train`, or its file.
        count: The number of designs to return.
        choices: The values that each input may take; see `suggest`.
        where: Constraints on the inputs, as in `"l1 + l2 <= 3MB"`.
        out: A CSV file to write the designs to.
        seed: The random seed.
        workers: The most cores to use; by default all.
    """
    surrogate = as_surrogate(model)
    count = check_integer("count", count, 1, MAX_PROPOSALS)
    generator = np.random.default_rng(check_seed(seed))
    if surrogate.name == "pretrained":
        raise InputError("the pretrained surrogate takes no new runs; use `somebus learn`")
    with claim(out, inputs=[model]), core_limit(workers):
        space = ModelSpace.of(surrogate, choices)
        space = narrowed(space, model_vocabulary(space), where)
        candidates = space.sample(CANDIDATES, generator)
        if candidates.empty:
            space.check_buildable()
            raise InputError("no design meets `where=`")
        candidates = candidates[are_likely_to_succeed(space.success_probabilities(candidates))]
        if candidates.empty:
            raise InputError(
                "all of these designs are likely to fail; widen the inputs with `choices=`"
            )
        chosen = most_informative(surrogate, space.complete(candidates), count)
        if len(chosen) < count:
            how_many = f"all but {len(chosen)}" if len(chosen) else "all"
            warn(f"{how_many} of these designs have been run; widen the inputs with `choices=`")
        chosen = space.as_in_the_table(chosen).reset_index(drop=True)
        write_table(chosen, out)
    return chosen


def most_informative(model: Surrogate, candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    """Choose up to `count` new candidates whose runs would lower the model's uncertainty most.

    Any kind of model will do. A Gaussian process on its training designs says how far each run's
    lesson reaches, and the model's own prediction intervals say how uncertain each candidate is.
    """
    learned = model.predictor
    assert isinstance(learned, Learned)
    x = learned.encoding.encode(candidates)
    predicted, low, high = model.bands(candidates).transpose(1, 0, 2)
    widths = (high - low) / predicted.std(axis=1, keepdims=True).clip(1e-300)

    uncertainties = []
    for target in np.argsort(-widths.mean(axis=1))[:_MAX_TARGETS]:
        covariance = _posterior_covariance(learned.intervals[target], x)
        weights = widths[target] ** 2 / covariance.diagonal().clip(_NOISE)
        uncertainties.append(Uncertainty(covariance, _NOISE, weights))

    interval = learned.intervals[0]  # every target has the same training designs
    runs, points = interval.among_points(x)
    distances, _ = KDTree(runs).query(points)
    acquisition = VarianceReduction(points, uncertainties)
    return candidates.iloc[pick(acquisition, count, is_open=distances > _SAME_DESIGN)]


def _posterior_covariance(interval: ConformalInterval, x: np.ndarray) -> np.ndarray:
    """Return the covariance between the rows of `x`, given runs at the training designs."""
    # Scaling each input by its relevance gives them all a length scale of 1.
    relevance = interval.relevance[: x.shape[1]]
    known, new = (points * relevance for points in interval.among_points(x))
    process = GaussianProcess(Matern(np.ones(x.shape[1])), _NOISE)
    runs = Observations.of(known, np.zeros(len(known)))  # a covariance needs no results
    return Posterior(process, runs).covariance(new).astype(np.float32)
