import numpy as np
import pytest

from somebus_sim.models import model_spec
from somebus_sim.models.classical import COST, ScaledFold


@pytest.mark.parametrize("name", ["svr-rbf", "svr-linear"])
def test_a_search_scores_the_estimators_own_predictions(name):
    x = np.random.default_rng(0).uniform(5, 900, (60, 3))
    y, spec = np.log(x[:, 0]) * x[:, 1], model_spec(name)
    expected = spec.build({COST: 7.0}, 0).fit(x[:40], y[:40]).predict(x[40:])
    assert ScaledFold.suits(spec.estimator, [COST])
    assert (
        ScaledFold(spec.estimator, x[:40], y[:40], x[40:]).predict({COST: 7.0}) == expected
    ).all()
    assert not ScaledFold.suits(spec.estimator, ["transformer__with_std"])
