import re

import pandas as pd
import pytest

from somebus_sim.experiments import explore, load_surrogate, optimize, train, tune

HOSTILE = "<script>$x$"
RUNS = pd.DataFrame({"size": range(1, 13), HOSTILE: [1.0 + size**0.5 for size in range(12)]})


@pytest.fixture(scope="module")
def model():
    return train(RUNS, targets=HOSTILE, model="mlr", folds=2, workers=1)


RESULTS = {
    "train": lambda model: model,
    "explore": lambda model: explore(model, workers=1),
    "tune": lambda _: tune(RUNS, "svr-linear", targets=HOSTILE, trials=2, folds=2, workers=1),
    "optimize": lambda _: optimize(
        lambda design: {HOSTILE: design["a"]},
        ranges={"a": [1, 2, 3]},
        minimize=f"`{HOSTILE}`",
        budget=2,
    ),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_shows_a_picture_and_keeps_names_as_text(name, model):
    html = RESULTS[name](model)._repr_html_()
    assert 'class="panel"' in html
    assert "&lt;script&gt;" in html
    assert "<script" not in html
    (style,) = re.findall(r"<style>(.*?)</style>", html, re.DOTALL)
    for selectors in re.findall(r"([^{}]+){", style):  # none may restyle the notebook
        assert all(each.strip().startswith(".somebus") for each in selectors.split(","))


def test_a_model_from_a_file_shows_its_tables():
    assert load_surrogate()._repr_html_().count("<table") == 2
