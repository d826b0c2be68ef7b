"""The search as a sampler for Optuna."""

import math

import optuna
import pytest

from somebus_sim.experiments import SurrogateSampler


def studied(objective, trials):
    study = optuna.create_study(sampler=SurrogateSampler(seed=0))
    study.optimize(objective, trials)
    return study


def test_the_sampler_searches_a_conditional_space():
    def objective(trial):
        if trial.suggest_categorical("cache", [False, True]):
            return (trial.suggest_float("size", 0, 100) - 71) ** 2 / 100
        if trial.suggest_int("ports", 1, 9) > 7:
            raise optuna.TrialPruned
        return 2 + trial.suggest_float("delay", 0, 1)

    best = studied(objective, 20).best_params
    assert best == {"cache": True, "size": pytest.approx(71, abs=0.5)}


def test_the_sampler_follows_a_range_that_depends_on_another_parameter():
    def objective(trial):
        is_wide = trial.suggest_categorical("is_wide", [False, True])
        width = trial.suggest_int("width", *((100, 200) if is_wide else (1, 9)))
        return abs(width - 137)

    assert studied(objective, 16).best_value <= 1


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="this Optuna lacks it")
def test_the_sampler_keeps_the_constraints_that_a_trial_sets():
    def objective(trial):
        x = trial.suggest_float("x", 0, 100)
        trial.set_constraint("near 80", abs(x - 80) - 2)
        return x

    assert 78 <= studied(objective, 16).best_value < 78.3


def test_as_an_optuna_sampler():
    def objective(trial):
        x, n = trial.suggest_float("x", 1e-3, 10, log=True), trial.suggest_int("n", 0, 40, step=4)
        kind = trial.suggest_categorical("kind", [None, "fast"])
        return math.nan if x > 5 else -(math.log(x) ** 2) - (n - 20) ** 2 / 100 + (kind == "fast")

    sampler = SurrogateSampler(seed=0, constraints_func=lambda trial: [trial.params["n"] - 16])
    (study := optuna.create_study(direction="maximize", sampler=sampler)).optimize(objective, 28)
    assert study.best_params == {"x": pytest.approx(1, rel=0.25), "n": 16, "kind": "fast"}
