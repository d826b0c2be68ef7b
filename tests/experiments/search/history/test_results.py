"""How a search brings its results into one unit."""

import itertools
import re
from pathlib import Path

import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.experiments import load_surrogate, optimize, suggest, train
from somebus_sim.experiments.search.history.results import ResultColumn

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def search(values, **options):
    """Run every design of a function whose result `t` for `x` is `values[x]`."""
    options = {"minimize": "t", "budget": len(values)} | options
    return optimize(lambda d: {"t": values[d["x"]]}, ranges={"x": (0, len(values) - 1)}, **options)


def test_a_columns_unit_does_not_depend_on_the_order_of_the_runs():
    numbers = {"0.5 h": 1800, "45 min": 2700, "1,500 s": 1500, 0.0: 0}
    for values in itertools.permutations(numbers):
        column = ResultColumn(values)
        assert column.unit == ("s", True)
        assert {value: column.number(value) for value in values} == numbers


def test_a_result_that_measures_something_else_fails_its_run():
    runs = search(["3 ms", "1 s", "2 kB", 1, "soon", "5 ms"]).runs.set_index("x").sort_index()
    assert runs["t"].dropna().to_dict() == {0: 3, 1: 1000, 5: 5}
    assert "'2 kB', but the others are in ms" in runs["failure"][2]
    assert "'soon' is not a finite number" in runs["failure"][4]


def test_a_unit_may_stand_beside_its_number():
    results = [{"t": 2, "t_unit": "s"}, {"t": 30, "t_unit": "ms"}]
    found = optimize(lambda d: results[d["x"]], ranges={"x": [0, 1]}, minimize="t")
    assert found.best[["t", "t_unit"]].to_numpy().tolist() == [[30, "ms"], [2000, "ms"]]


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_needs_a_unit_where_the_results_have_several(seed, tmp_path):
    values = ["2 ms", "700 us", "0.9 ms", "1500 us"]
    with pytest.raises(InputError, match="ambiguous"):
        search(values, where="t<1", seed=seed, out=tmp_path)
    assert len(pd.read_csv(tmp_path / "runs.csv")) >= 2
    assert search(values, where="t<1ms", seed=seed, out=tmp_path).best["x"].tolist() == [1, 2]


def test_a_bound_must_fit_the_results():
    assert search(["2 ms", "7 ms"], where="t<5").best["x"].tolist() == [0]
    with pytest.raises(InputError, match="do not fit"):
        search(["2 ms", "7 ms"], where="t<5MB")
    with pytest.raises(InputError, match="t has no unit"):
        search([2, 7], where="t<5ms")
    with pytest.raises(InputError, match="not a fraction"):
        search([20, 70], where="t<50%")


def test_earlier_runs_are_compared_in_one_unit():
    values = ["30 ms", "20 ms", "40 ms"]
    start = pd.DataFrame({"x": [0, 2], "t": ["0.03 s", "0.04 s"]})
    assert search(values, start=start).best["t"].tolist() == [20, 30, 40]
    with pytest.raises(InputError, match=re.escape("in a column t_unit")):
        search(values, start=start.assign(t=[0.03, 0.04]))
    with pytest.raises(InputError, match="gives it without a unit"):
        search([30, 20, 40], start=start)


def test_units_reach_the_next_search_and_the_surrogate(tmp_path):
    values = [f"{100 * (x + 1)} us" for x in range(11)]
    search(values, out=tmp_path / "first")
    later = search([*values, "0.05 ms"], start=Path(tmp_path, "first/runs.csv"))
    assert later.best["t"].tolist()[:2] == [50, 100]
    model = load_surrogate(tmp_path / "first/surrogate.model")
    assert suggest(model, maximize="x", where="t<0.45ms")["x"][0] == 3


def test_a_table_of_runs_trains_with_its_units():
    runs = search([f"{100 * (x + 1)} us" for x in range(11)]).runs
    slower = pd.DataFrame({"x": [19, 29], "t": [2.0, 3.0], "t_unit": "ms"})
    table = pd.concat([runs, slower])[["x", "t", "t_unit"]]
    model = train(table, targets="t", model="mlr", folds=2, workers=1)
    assert [column.name for column in model.columns] == ["x"]
    assert suggest(model, maximize="x", where="t<2.5ms")["x"][0] == 19


def test_mixed_units_that_name_no_result_do_not_pass_in_silence(tmp_path):
    results = [{"t": 2, "unit": "s"}, {"t": 30, "unit": "ms"}]
    with pytest.raises(InputError, match=r"'unit' has several units .* as in t_unit"):
        optimize(lambda d: results[d["x"]], ranges={"x": [0, 1]}, minimize="t", out=tmp_path)
    assert sorted(pd.read_csv(tmp_path / "runs.csv")["unit"]) == ["ms", "s"]

    table = pd.DataFrame({"x": range(12), "t": range(1, 13), "Time unit": ["us", "ms"] * 6})
    with pytest.raises(InputError, match="as in t_unit"):
        train(table, targets="t", model="mlr", workers=1)
    with pytest.raises(InputError, match="as in t_unit"):
        search(range(12), start=table)


def test_a_functional_unit_is_an_input():
    table = pd.DataFrame({"x": range(12), "unit": ["alu", "fpu"] * 6, "t": range(1, 13)})
    model = train(table, targets="t", model="mlr", folds=2, workers=1)
    assert "unit" in [column.name for column in model.columns]
