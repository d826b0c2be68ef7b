"""A cell means what its user wrote: a version, a blank, a quantity or another result."""

import itertools
import math
import unicodedata

import numpy as np
import pandas as pd
import pytest

from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import explore, load_surrogate, suggest, train

QUICK = {"workers": 1, "folds": 2, "model": "mlr"}
pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")


def grid(**levels):
    return pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))


def input_names(model):
    return [column.name for column in model.inputs]


@pytest.mark.parametrize(
    "labels",
    [
        ("3.1", "3.9", "3.10"),
        ("1.2", "1.20", "2.0"),
        ("0011", "011", "11"),
        ("18014398509481984", "18014398509481985", "18014398509481986"),
    ],
)
def test_labels_that_look_like_numbers_stay_apart(tmp_path, labels):
    runs = grid(build=labels, ranks=[1, 2, 3, 4])
    runs["time"] = runs["build"].map(dict(zip(labels, (70, 10, 40), strict=True))) + runs["ranks"]
    runs.to_csv(tmp_path / "runs.csv", index=False)
    model = train(tmp_path / "runs.csv", targets="time", **QUICK)
    times = [model.predict({"build": label, "ranks": 2})["time"][0] for label in labels]
    assert times == pytest.approx([72, 12, 42])
    best = suggest(model, minimize="time", where=f"build!={labels[1]}", top=1)
    assert best["build"].tolist() == [labels[2]]


def test_decimals_with_trailing_zeros_are_numbers():
    runs = grid(voltage=["1.00", "1.10", "1.20", "1.25"], ranks=[1, 2, 3])
    runs["power"] = 10 * runs["voltage"].astype(float) + runs["ranks"]
    model = train(runs, targets="power", **QUICK)
    assert model.predict({"voltage": 1.15, "ranks": 2})["power"][0] == pytest.approx(13.5)


def test_one_name_in_two_unicode_forms_is_one_category():
    composed, decomposed = (unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD"))
    runs = grid(site=["Bern", "Zürich"], ranks=range(6))
    runs["time"] = 5.0 * (runs["site"] == "Bern") + runs["ranks"]
    runs.loc[[6, 7, 8, 9], "site"] = decomposed
    model = train(runs, targets="time", **QUICK)
    assert model.inputs[0].categories == ["Bern", composed]
    assert model.predict({"site": decomposed, "ranks": 3})["time"][0] == pytest.approx(3)


@pytest.fixture(scope="module")
def plane():
    runs = grid(load=[0.1, 0.2, 0.4, 0.5], ranks=[1, 2, 4])
    return train(runs.assign(time=10 * runs["load"] + runs["ranks"]), targets="time", **QUICK)


def test_given_cells_come_back_as_typed(plane, tmp_path):
    lines = [
        "load,ranks,firmware,change,order,mask,count",
        "0.20,02,7.10,-5%,4E21,0x10,3",
        "50%,4,7.1,+2%,1e3,007,12",
    ]
    (tmp_path / "ask.csv").write_text("\n".join(lines))
    answers = plane.predict(tmp_path / "ask.csv", out=tmp_path / "answers.csv")
    written = (tmp_path / "answers.csv").read_text().splitlines()
    assert [line.rsplit(",", 4)[0] for line in written] == lines
    assert answers["time"].tolist() == pytest.approx([4, 9])
    assert answers[["load", "ranks", "count"]].to_numpy().tolist() == [[0.2, 2, 3], [0.5, 4, 12]]
    assert answers["firmware"].tolist() == ["7.10", "7.1"]


def test_a_design_is_never_taken_for_a_total(plane):
    designs = pd.DataFrame({"load": [0.1, 0.1, 0.1, 0.1, 0.4], "ranks": [1, 1, 1, 1, 4]})
    assert len(plane.predict(designs)) == 5


def test_designs_outside_the_table_are_marked(plane):
    with pytest.warns(SomebusWarning, match="ranks 9 lies outside"):
        answers = plane.predict(pd.DataFrame({"load": [0.3, 0.3], "ranks": [3, 9]}))
    assert answers["extrapolated"].tolist() == [False, True]
    with pytest.warns(SomebusWarning, match="lies outside"):
        best = suggest(plane, maximize="time", choices={"ranks": [4, 9], "load": 0.5})
    assert best[["ranks", "extrapolated"]].to_numpy().tolist() == [[9, True], [4, False]]


def test_a_bare_number_is_refused_where_several_units_were_used(tmp_path):
    runs = grid(cache=["256kB", "512kB", "1MB", "2MB"], delay=["2 ns", "3 ns", "5 ns"])
    sizes = runs["cache"].map({"256kB": 256, "512kB": 512, "1MB": 1000, "2MB": 2000})
    seconds = 200 - sizes / 20 + runs["delay"].str[0].astype(int)
    runs["time"] = [f"{each // 60:.0f} min {each % 60:.1f} s" for each in seconds]
    train(runs, targets="time", out=tmp_path / "m", **QUICK)
    model = load_surrogate(tmp_path / "m")
    best = suggest(model, minimize="cache", where=["time<2.6min", "delay>=5"], top=1)
    assert best[["cache", "delay"]].to_numpy().tolist() == [["1000kB", "5ns"]]
    assert best["time"].tolist() == pytest.approx([155])
    with pytest.raises(InputError, match="ambiguous, because cache came in several units"):
        suggest(model, minimize="time", where="cache<=1")
    with pytest.raises(InputError, match="'1' has no unit"):
        model.predict({"cache": 1, "delay": "2ns"})


@pytest.fixture(scope="module")
def compressing():
    runs = grid(codec=["off", "zstd"], level=[3, 6, 9], threads=[1, 2, 3, 4])
    runs.loc[runs["codec"] == "off", "level"] = math.nan
    runs["time"] = 20 - runs["threads"] + runs["level"].fillna(-5)
    return train(runs.drop_duplicates(), targets="time", **QUICK)


@pytest.mark.parametrize(
    ("question", "codecs"),
    [
        ({"where": "level<=3"}, {"zstd"}),
        ({"where": "level==3"}, {"zstd"}),
        ({"where": "level>0"}, {"zstd"}),
        ({"where": "level<=3 or codec==off"}, {"off", "zstd"}),
        ({"where": "level!=3"}, {"off", "zstd"}),
        ({"minimize": "time*level"}, {"zstd"}),
        ({"minimize": ["time", "level"]}, {"zstd"}),
    ],
)
def test_a_blank_is_no_number(compressing, question, codecs):
    found = suggest(compressing, **{"minimize": "time", "top": 100} | question)
    assert set(found["codec"]) == codecs
    assert found["level"].isna().equals(found["codec"] == "off")


def test_a_blank_is_not_below_every_bound(compressing):
    with pytest.warns(SomebusWarning, match="the nearest has level 3"):
        assert suggest(compressing, minimize="time", where="level<3").empty
    with pytest.warns(SomebusWarning, match="the nearest has no level"):
        assert suggest(compressing, minimize="level", choices={"codec": "off"}).empty


def test_an_input_has_a_curve_only_where_it_applies(compressing):
    curve = explore(compressing).curves.query("input == 'level'")
    assert np.diff(curve["predicted"]) == pytest.approx([3, 3])
    switched_off = explore(compressing, at={"codec": "off"})
    assert "level" not in {*switched_off.base, *switched_off.curves["input"]}


def random_runs(rows=60):
    random = np.random.default_rng(5)
    runs = pd.DataFrame({"rate": random.random(rows), "depth": random.integers(1, 30, rows)})
    runs["skew"] = random.random(rows)
    runs["delay"] = 1 / (1.2 - runs["rate"]) + runs["depth"] / 9 + runs["skew"]
    runs["energy"] = runs["depth"] * (1 + runs["rate"]) * random.normal(1, 0.02, rows)
    return runs


@pytest.mark.parametrize(
    "order",
    [
        "rate depth skew delay energy",
        "rate depth skew energy delay",
        "delay energy rate depth skew",
    ],
)
def test_another_result_is_no_input(order):
    with pytest.warns(SomebusWarning, match="'energy' looks like a result"):
        model = train(random_runs()[order.split()], targets="delay", **QUICK)
    assert input_names(model) == ["rate", "depth", "skew"]
    named = train(random_runs(), inputs=["rate", "energy"], targets="delay", **QUICK)
    assert input_names(named) == ["rate", "energy"]


def test_any_further_column_of_a_full_grid_is_a_result():
    runs = grid(banks=[1, 2, 4, 8], ports=[1, 2, 3])
    runs.insert(0, "stalls", np.random.default_rng(0).random(12))
    runs["delay"] = runs["banks"] + runs["ports"] / 2
    with pytest.warns(SomebusWarning, match="'stalls' looks like a result"):
        assert input_names(train(runs, targets="delay", **QUICK)) == ["banks", "ports"]


def test_a_load_that_is_swept_up_to_each_designs_limit_is_an_input():
    runs = grid(lanes=range(1, 6), buffers=range(1, 5), share=[0.1, 0.3, 0.6, 0.9])
    runs["load"] = runs.pop("share") * (runs["lanes"] + np.sqrt(runs["buffers"]))
    runs["delay"] = runs["load"] / runs["lanes"]
    assert input_names(train(runs, targets="delay", **QUICK)) == ["lanes", "buffers", "load"]


def test_settings_stay_inputs_wherever_they_stand():
    runs = grid(banks=[1, 2, 4, 8], ports=[1, 2, 3])
    runs.insert(1, "delay", runs["banks"] + runs["ports"] / 2)
    assert input_names(train(runs, targets="delay", **QUICK)) == ["banks", "ports"]
    with pytest.warns(SomebusWarning, match="'skew' stands after a target"):
        model = train(random_runs()[["rate", "depth", "delay", "skew"]], targets="delay", **QUICK)
    assert input_names(model) == ["rate", "depth", "skew"]
