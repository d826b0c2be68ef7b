"""How a search reads what a simulator prints, and brings its results into one unit."""

import itertools
import re
from pathlib import Path

import pandas as pd
import pytest

from somebus_sim import InputError
from somebus_sim.experiments import Command, load_surrogate, optimize, suggest
from somebus_sim.experiments.search.results import ResultColumn

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def read(text, *patterns):
    return Command("sim", patterns).results_in(text, "")


def quantity(value):
    column = ResultColumn([value])
    return column.number(value), column.unit.name


def search(values, **options):
    """Run every design of a function whose result `t` for `x` is `values[x]`."""
    options = {"minimize": "t", "budget": len(values)} | options
    return optimize(lambda d: {"t": values[d["x"]]}, ranges={"x": (0, len(values) - 1)}, **options)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("3 min 4 s", (184, "s")),
        ("1m2.5s", (62.5, "s")),
        ("1:02:03", (3723, "s")),
        ("2.5   h", (2.5, "h")),
        ("7 [ms]", (7, "ms")),
        ("7 ± 0.2 ms", (7, "ms")),
        ("7 us +/- 20 ns", (7, "us")),
        ("3 GFLOPS", (3, "GFLOPS")),
        ("1\u202f234\u202f567", (1234567, "")),
        ("7 at load 0.3", (7, "")),
        ("7 in total", (7, "")),
        ("7 saturated", (7, "")),
        ("7 s=3", (7, "")),
        ("85%", (0.85, "")),
        ("\x1b[1;32m7\x1b[0m ms", (7, "ms")),
        ("1 ms\rt = 7 ms", (7, "ms")),
    ],
)
@pytest.mark.parametrize("patterns", [(), (r"t=t = (\S+)",)])
def test_a_value_is_read_whole(printed, expected, patterns):
    assert quantity(read(f"t = {printed}\n", *patterns)["t"]) == expected


@pytest.mark.parametrize("printed", ["1 h 30", "3 / 4", "2.5 x 10^3", "12 34", "2:36", "1,234"])
def test_a_part_of_a_value_never_passes_for_it(printed):
    with pytest.raises(InputError):
        quantity(read(f"t = {printed}")["t"])


def test_a_pattern_says_whether_digits_are_thousands_or_another_column():
    assert quantity(read("n = 31 250")["n"]) == (31250, "")
    assert read("n 31 250", r"n=n (\S+)") == {"n": "31 or 31 250"}
    assert read("n 31 250", r"n=n (\S+) \d+") == {"n": 31}
    assert quantity(read("n 31 250", r"n=n (.+)")["n"]) == (31250, "")
    assert read("n 31 torus", r"n=n (\S+)") == {"n": 31}


@pytest.mark.parametrize(
    "last",
    [
        '\t{"t": 2}',
        '12:00:01 [info] {"t": 2}',
        '{"t": \n{"t": 2}',
        '{"t": 2}\n{"event": "done"}',
        '{\n  "t": 2,\n  "early": {"t": 9}\n}',
        '[\n  {"t": 2}\n]',
        '{"log": "' + "x" * 50_000 + '", "t": 2}',
        "t = 2",
    ],
    ids=range(8),
)
def test_the_later_value_wins(last):
    assert read('t=8\n{"t": 9}\n' + last)["t"] == 2


@pytest.mark.parametrize("last", ['{"t": 2', '{"t": nan}', '{"a": inf,\n "t": 2}'])
def test_an_earlier_value_does_not_stand_in_for_broken_json(last):
    assert read('{"t": 9}\n' + last)["t"] == "in broken JSON"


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
