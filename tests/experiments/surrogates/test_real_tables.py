"""Tables as real sweeps leave them: with failures, units, blanks, heavy tails and gaps."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, neighbors, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from somebus_sim import InputError, SomebusWarning
from somebus_sim.experiments import compare, load_surrogate, propose, suggest, train
from somebus_sim.models import ModelSpec, model_spec
from somebus_sim.support.tables.table import open_table

QUICK = {"workers": 1, "folds": 2}
pytestmark = pytest.mark.filterwarnings("error::somebus_sim.SomebusWarning")


def grid(**levels):
    return pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))


def headroom(designs):
    return 0.3 + 0.1 * designs["lanes"] - designs["rate"]


def sweep(rows=70, seed=3):
    random = np.random.default_rng(seed)
    runs = pd.DataFrame(
        {"rate": random.uniform(0.05, 0.9, rows).round(3), "lanes": random.integers(1, 6, rows)}
    )
    is_ok = headroom(runs) > 0
    delay = (8 / (headroom(runs) + 0.1)).where(is_ok)
    return runs.assign(outcome=np.where(is_ok, "done", "timed out"), delay=delay)


def test_failed_runs_teach_where_not_to_go(somebus):
    sweep().to_csv("runs.csv", index=False)
    assert somebus("train", "runs.csv", "--targets", "delay", "--out", "m").refused(
        "--failed missing"
    )
    options = "--targets", "delay", "--failed", "outcome = timed out", "--workers", 1, "--folds", 2
    assert somebus("train", "runs.csv", *options, "--out", "m", "--json").json["inputs"] == [
        "rate",
        "lanes",
    ]
    model, unseen = load_surrogate("m"), sweep(300, 4).query("0.1 < rate < 0.85")
    answers = model.predict(unseen[["rate", "lanes"]])
    assert ((answers["feasible"] > 0.5) == (headroom(unseen) > 0)).mean() > 0.93
    assert abs(answers["delay"] / unseen["delay"] - 1).median() < 0.01
    assert headroom(suggest(model, maximize="rate", top=5)).min() > -0.04
    proposed = propose(model, 20).sort_values("rate")
    # The table leaves the edge uncertain, so a run just past it may be proposed, but only once.
    assert headroom(proposed).min() > -0.04 and (headroom(proposed) > 0).sum() >= 18
    assert proposed.groupby("lanes")["rate"].diff().min() > 0.005


@pytest.mark.parametrize(
    ("stand_in", "rule"),
    [
        (np.nan, "missing"),
        ("NaN", "Missing"),
        (np.inf, "missing"),
        (-1, "delay<0"),
        ("inf", "delay >= 1e6"),
        ("", "delay<0 or missing"),
    ],
)
def test_the_spellings_of_failure(stand_in, rule):
    runs = sweep().drop(columns="outcome")
    spelled = runs.assign(delay=runs["delay"].astype(object).fillna(stand_in))
    found = compare(spelled, targets="delay", failed=rule, models=["mlr"], **QUICK).predictions
    assert found["row"].tolist() == runs.dropna().index.tolist()
    assert found["actual"].tolist() == pytest.approx(runs["delay"].dropna().tolist())


@pytest.mark.parametrize("sentinel", [-1, -999, 99_999, 2**31 - 1])
def test_a_usual_stand_in_for_a_result_is_a_failed_run(sentinel):
    runs = sweep().drop(columns="outcome")
    options = {"targets": "delay", "model": "mlr", **QUICK}
    with pytest.warns(SomebusWarning, match="count as failed runs"):
        model = train(runs.fillna(sentinel), **options)
    assert model.errors.equals(train(runs, failed="missing", **options).errors)
    assert model.settings["failed"]["runs"] == runs["delay"].isna().sum()


def test_a_result_that_can_be_negative_keeps_its_minus_one():
    runs = grid(first=range(1, 7), second=range(3))
    runs["slack"] = 2 * runs["first"] + runs["second"] - 3
    assert train(runs, targets="slack", model="mlr", **QUICK).settings["rows"] == 18


def test_what_gives_failure_away_is_named():
    runs, options = sweep(), {"targets": "delay", "model": "mlr", **QUICK}
    with pytest.warns(SomebusWarning, match="'outcome' tells which runs failed"):
        assert [each.name for each in train(runs, failed="missing", **options).inputs] == [
            "rate",
            "lanes",
        ]
    with pytest.warns(SomebusWarning, match="failed='delay>=86400'"):
        train(runs.drop(columns="outcome").fillna(86_400), **options)
    with pytest.raises(InputError, match="every run has failed"):
        train(runs, failed="outcome!=ok", **options)


@pytest.mark.parametrize(("name", "error"), [("auto", None), ("mlr", None), ("mlr", "relative")])
def test_a_positive_target_stays_positive(name, error):
    random = np.random.default_rng(1)
    runs = pd.DataFrame(random.random((460, 2)), columns=["p", "q"])
    runs["misses"] = np.exp(7 * runs["p"] - 2 * runs["q"] + random.normal(0, 0.4, 460))
    model = train(runs[:60], targets="misses", model=name, error=error, **QUICK)
    unseen = runs[60:].query("0.1 < p < 0.9 and 0.1 < q < 0.9")
    answers = model.predict_unchecked(unseen)
    assert answers.min().min() >= 0
    if (name, error) != ("mlr", None):
        assert (
            abs(answers["misses"] / unseen["misses"] - 1).mean() < 0.4
        )  # the noise alone gives 0.31
        assert (
            0.8
            < unseen["misses"].between(answers["misses_low"], answers["misses_high"]).mean()
            < 0.99
        )
    with pytest.raises(InputError, match="positive values"):
        train(runs - 5, targets="misses", model=name, error="relative", **QUICK)


def test_powers_of_ten_that_include_zero():
    def speed(designs):
        return 80 - designs["depth"] * np.log10(1 + designs["loss"] * 1e6)

    runs = grid(loss=[0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1], depth=range(1, 6))
    unseen = grid(loss=[4e-5, 4e-4, 4e-3, 4e-2], depth=range(1, 6))
    model = train(runs.assign(speed=speed(runs)), targets="speed", **QUICK)
    assert abs(model.predict(unseen)["speed"] - speed(unseen)).max() < 1


def test_one_factor_at_a_time_is_named():
    runs = pd.DataFrame([{"u": 4, "v": 4} | {name: n} for name in "uv" for n in range(1, 12)])
    with pytest.warns(SomebusWarning, match="u, v were varied one at a time"):
        model = train(runs.eval("area = u * v"), targets="area", model="mlr", **QUICK)
    assert model.predict({"u": 4, "v": 9.5})["area"][0] == pytest.approx(38)
    with pytest.warns(SomebusWarning, match="far from every run"):
        model.predict({"u": 10, "v": 10})


def test_an_input_that_one_category_lacks(somebus):
    runs = pd.concat(
        [grid(kind=["Ring"], size=range(1, 6)), grid(kind=["Tree"], size=range(1, 6), radix=[2, 4])]
    )
    runs["hops"] = 10 + runs["size"] - runs["radix"].fillna(0)
    runs.to_csv("runs.csv", index=False, na_rep="n/a")
    model = train("runs.csv", targets="hops", model="mlr", out="m", **QUICK)
    assert model.predict("runs.csv")["hops"].tolist() == pytest.approx(runs["hops"].tolist())
    asked = "predict", "--model", "m", "--set", "size=3", "--set"
    assert somebus(*asked, "kind=ring", "--json").json["hops"] == pytest.approx(13)
    assert somebus(*asked, "kind=tree").refused("radix")
    for designs in (
        suggest("m", maximize="hops", top=99),
        propose("m", 3, choices={"size": [2.5]}),
    ):
        assert (designs["radix"].isna() == (designs["kind"] == "Ring")).all()
        assert not designs.duplicated(["kind", "size", "radix"]).any()
    with pytest.raises(InputError, match="'radix': the value is missing"):
        train(runs.assign(radix=runs["radix"].mask(runs["size"] == 1)), targets="hops", **QUICK)


def test_cells_with_units(somebus):
    runs = grid(
        link=["800 Mb/s", "2Gb/s", "10Gbps"], wire=["500ps", "1ns", "4ns"], shape=["1d", "2d"]
    )
    speed, wire = runs["link"].factorize()[0], runs["wire"].factorize()[0]
    runs["time"] = [
        f"{t}us" for t in 30 - np.take([0.8, 2, 10], speed) + np.take([0.5, 1, 4], wire)
    ]
    model = train(runs, targets="time", model="mlr", out="m", **QUICK)
    assert model.settings["units"] == {"link": "Mb/s", "wire": "ps", "time": "us"}
    assert model.inputs[2].categories == ["1d", "2d"]
    asked = "predict", "--model", "m", "--set", "shape=1d", "--set", "wire=2ns", "--set"
    assert somebus(*asked, "link=0.5GB/s", "--json").json["time"] == pytest.approx(28)
    assert somebus(*asked, "link=3GHz").refused("not a quantity like")
    best = suggest(model, minimize="time", where="link <= 5Gb/s", top=1)
    assert best[["link", "wire"]].to_numpy().tolist() == [["2000Mb/s", "500ps"]]
    with pytest.raises(InputError, match="'4' has no unit"):
        train(runs.assign(wire=["4", *runs["wire"][1:]]), targets="time", **QUICK)


def test_intervals_widen_between_two_far_levels():
    runs = grid(ways=[1, 2, 16], size=range(1, 7)).eval("time = size + sqrt(ways)")
    answers = train(runs, targets="time", **QUICK).predict(grid(ways=[2, 8], size=[3]))
    assert answers["time_low"][1] < 3 + 8**0.5 < answers["time_high"][1]
    assert answers["time_high"][0] - answers["time_low"][0] < 0.2


def test_a_markdown_table(tmp_path):
    rows = "".join(f"| {n} | **{3 * n}** |\n" for n in range(1, 13))
    (path := tmp_path / "notes.md").write_text(
        f"# Runs, so far\n\n| n | `y` |\n|:--|--:|\n{rows}\nMore to come.\n"
    )
    assert train(path, targets="y", model="mlr", **QUICK).predict({"n": 5})["y"][
        0
    ] == pytest.approx(15)


def test_arithmetic_in_aims_and_constraints(somebus):
    runs = (
        grid(x=range(1, 8), y=range(1, 8)).eval("power = 3 * x + y").eval("time = 40 - 4 * x - y")
    )
    train(runs, targets=["power", "time"], model="mlr", out="m", **QUICK)
    for options, best in {
        ("--maximize", "power*time"): (3, 7),
        ("--minimize=-time",): (1, 1),
        ("--minimize", "time", "--where", "x+y<=9"): (7, 2),
        ("--minimize", "time", "--where", "-x>-3", "--where", "y<x"): (2, 1),
        ("--minimize", "max(power, time)", "--where", "y=2"): (5, 2),
    }.items():
        first = somebus("suggest", "--model", "m", *options, "--json").json[0]
        assert (first["x"], first["y"]) == best, options
    assert somebus("suggest", "--model", "m", "--minimize", "__import__('os')").refused(
        "unknown quantity"
    )


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.Ridge(),
        ensemble.RandomForestRegressor(8, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0),
        make_pipeline(StandardScaler(), linear_model.PoissonRegressor()),
        make_pipeline(StandardScaler(), svm.SVR()),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_users_estimator_is_saved_as_it_predicts(estimator, tmp_path):
    runs, unseen = grid(m=range(1, 7), n=range(1, 7)), grid(m=np.arange(1, 6, 0.5), n=[1, 2.5, 6])
    y = runs["m"] ** 2 * runs["n"]
    train(runs.assign(y=y), targets="y", model=estimator, out=tmp_path / "m", **QUICK)
    expected = estimator.fit(runs, y).predict(unseen)
    np.testing.assert_allclose(load_surrogate(tmp_path / "m").predict(unseen)["y"], expected, 1e-7)


def test_what_cannot_be_saved_truly_is_refused():
    runs, stages = grid(m=range(1, 7), n=range(1, 7)).eval("y = exp(m / 2)"), []
    with pytest.raises(InputError, match="KNeighborsRegressor cannot be saved"):
        train(
            runs,
            targets="y",
            model=neighbors.KNeighborsRegressor(),
            progress=lambda *s: stages.append(s),
        )
    assert stages == []
    untrue = ModelSpec(
        make_pipeline(StandardScaler(), linear_model.PoissonRegressor()),
        freeze=model_spec("mlr").freeze,
    )
    with pytest.raises(InputError, match="would predict otherwise"):
        train(runs, targets="y", model=untrue, **QUICK)


def test_one_stray_cell_among_units_is_refused_and_a_recurring_word_is_a_category():
    runs = grid(cache=["16kB", "64kB", "1MB", "4MB"], ways=[1, 2, 4])
    runs["misses"] = 100.0 - 5 * runs.index
    slipped = runs.assign(cache=runs["cache"].mask(runs.index == 4, "sixty-four"))
    with pytest.raises(InputError, match="row 4, column 'cache': 'sixty-four' is not"):
        train(slipped, targets="misses", model="mlr", **QUICK)
    chosen = runs.assign(cache=runs["cache"].replace("4MB", "unlimited"))
    assert "unlimited" in train(chosen, targets="misses", model="mlr", **QUICK).inputs[0].categories


@pytest.mark.parametrize(
    ("sizes", "ratios"),
    [
        (["800mhz", "1.6ghz", "2400MHZ"], [1, 2, 3]),
        (["250kb", "500kb", "1mb"], [1, 2, 4]),
        (["none", "32kB", "64kB"], None),
        (["512", "1kB", "2kB"], None),
        (["5ms", "1kB", "2kB"], None),
    ],
)
def test_sizes_are_numbers_only_if_all_are_alike(sizes, ratios):
    runs = grid(size=sizes, ways=range(1, 6)).assign(delay=np.arange(15.0) + 1)
    column = train(runs, inputs=["size", "ways"], targets="delay", model="mlr", **QUICK).columns[0]
    if ratios:
        assert [level / column.low for level in column.levels] == ratios
    else:
        assert column.categories == sorted(sizes)


@pytest.mark.parametrize(("rule", "routings"), [("missing", ["a", "b"]), ("rate>11", ["a"])])
def test_a_setting_that_decides_failure_stays_an_input(rule, routings):
    runs = grid(routing=routings, lanes=[1, 2], rate=range(1, 15)).drop(
        columns=["routing"] * (len(routings) < 2)
    )
    delay = (runs["rate"] + runs["lanes"]).map("{}us".format)
    runs["delay"] = delay.mask(runs.get("routing", delay) == "b", "timeout")
    model = train(runs, targets="delay", failed=f"{rule} or delay>1ms", model="mlr", **QUICK)
    assert [column.name for column in model.columns] == list(runs)[:-1]


def test_a_markdown_table_ends_where_the_text_resumes(tmp_path):
    table = "| a | b |\n|---|---|\n| 1 | 2 |\n\nNotes\n"
    (path := tmp_path / "runs.md").write_text(table + "Made by sim | tee log\n")
    assert open_table(path).cells.to_numpy().tolist() == [["1", "2"]]
    path.write_text(table + table)
    with pytest.raises(InputError, match="line 6: a second table"):
        open_table(path)
    path.write_text("a|b\n1|2\n3|4\n-|-\n5|6\n")
    assert open_table(path).columns == ["a", "b"]
