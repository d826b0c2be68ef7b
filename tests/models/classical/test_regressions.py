import numpy as np
import pytest

from somebus_sim.models import model_spec
from somebus_sim.models.classical.regressions import COST, EPSILON, ScaledFold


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


@pytest.mark.parametrize("name", ["svr-rbf", "svr-linear"])
@pytest.mark.parametrize(("cost", "epsilon"), [(0.03, 0.1), (7.0, 0.01), (100.0, 0.2), (1.0, 9.0)])
def test_the_rough_solver_comes_near_scikit_learns(name, cost, epsilon):
    generator = np.random.default_rng(0)
    x = np.tile(generator.uniform(5, 900, (60, 3)), (2, 1))  # equal rows have no curvature
    y = np.log(x[:, 0]) * x[:, 1] + generator.normal(0, 100, len(x))
    fold = ScaledFold(model_spec(name).estimator, x[:100], y[:100], x[100:])
    settings = {COST: cost, EPSILON: epsilon}
    rough = fold.predict(settings, is_rough=True)
    np.testing.assert_allclose(rough, fold.predict(settings), atol=0.03 * y.std())


def test_another_kernel_is_left_to_scikit_learn():
    x = np.random.default_rng(0).random((30, 2))
    fold = ScaledFold(model_spec("svr-rbf").estimator, x[:20], x[:20, 0] ** 2, x[20:])
    for settings in ({"regressor__svr__kernel": "poly"}, {"regressor__svr__gamma": "scale"}):
        assert (fold.predict(settings, is_rough=True) == fold.predict(settings)).all()
