import numpy as np
import pandas as pd
import pytest
from optuna.distributions import IntDistribution
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

from helpers.real_data import real_data
from helpers.tables import cache_law, cache_table
from somebus_sim import MEASURES, InputError, SomebusWarning
from somebus_sim.experiments import compare, load_surrogate, suggest, train
from somebus_sim.experiments.surrogates.data.dataset import read_dataset
from somebus_sim.models import ModelSpec

TARGETS = ["delay", "gain"]


@pytest.fixture(scope="module")
def model():
    return train(cache_table(), targets=TARGETS, folds=2, workers=1)


SAVES = {
    "a.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t"),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    "a.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_every_format_gives_the_same_data(name, tmp_path):
    SAVES[name](cache_table(), tmp_path / name)
    read, clean = (
        read_dataset(each, None, [" Delay", "GAIN"], None)
        for each in (tmp_path / name, cache_table())
    )
    pd.testing.assert_frame_equal(read.inputs, clean.inputs)
    pd.testing.assert_frame_equal(read.targets, clean.targets)


@pytest.mark.parametrize(
    ("cell", "words"), [("", "missing"), ("inf", "not a finite"), ("x", "'x'")]
)
def test_a_bad_cell_is_named(somebus, cell, words):
    table = cache_table().astype(object)
    table.loc[5, "load"] = cell
    table.to_csv("t.csv", index=False)
    outcome = somebus("train", "t.csv", "--targets", "delay,gain", "--out", "m")
    assert outcome.refused("line 7, column 'load'", words)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_refused(somebus, tmp_path, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    assert somebus("compare", name, "--out", "c").refused(name, "damaged")


def test_doubtful_columns_are_named(small_sweep):
    table = cache_table().assign(id=range(80), version=3)
    with pytest.warns(SomebusWarning) as caught:
        data = read_dataset(table, None, TARGETS, None)
    assert ["identifier" in str(caught[0].message), "constant" in str(caught[1].message)] == [1, 1]
    assert (list(data.inputs), data.fixed) == (["size", "load", "policy"], {"version": 3})
    columns = ["nodes", "threads", "t_over_r", "pattern", *MEASURES[1:3]]
    runs = small_sweep[columns].set_axis([*"abcdef"], axis=1)
    with pytest.warns(SomebusWarning, match="'f' looks like a result"):
        assert list(read_dataset(runs, None, "e", None).inputs) == [*"abcd"]


def test_sweeps_and_the_published_runs_need_no_options(small_sweep):
    data = read_dataset(small_sweep, None, None, None)
    assert data.simulator == "somebus" and list(data.inputs) == [
        "nodes",
        "threads",
        "t_over_r",
        "pattern",
        "mode",
    ]
    with pytest.warns(SomebusWarning, match="repaired 10"):
        data = read_dataset(
            real_data("opnet/optical_interconnection_network.csv"), None, None, None
        )
    assert list(data.targets) == list(MEASURES) and data.fixed["preset"] == "opnet"


def test_compare_writes_a_report_in_which_names_stay_text(somebus, open_page, tmp_path):
    name = "=<script>$x^$"
    cache_table().rename(columns={"delay": name}).to_csv("t.csv", index=False)
    options = ("--targets", f"{name},gain", "--models", "auto,mlr", "--folds", 2, "--workers", 1)
    assert somebus("compare", "t.csv", *options, "--out", "c").status == 0
    rows = pd.read_csv("c/predictions.csv")
    assert len(rows) == 320 and (rows["low"].isna() == (rows["model"] == "mlr")).all()
    assert set(rows["target"]) == {f"'{name}", "gain"}
    (finding,) = open_page(tmp_path / "c/report.html").texts("finding")
    assert finding.startswith(f"For {name}, auto is the most accurate")
    assert "for mlr." in finding


def test_compare_searches_any_estimator_and_goes_on_past_a_failure():
    tree = ModelSpec(DecisionTreeRegressor(), space={"max_depth": IntDistribution(1, 8)}, trials=6)
    models = {"tree": tree, "mean": DummyRegressor(), "broken": DummyRegressor(strategy="constant")}
    with pytest.warns(SomebusWarning, match="broken failed on delay"):
        found = compare(
            cache_table(),
            inputs=["size", "load", "policy"],
            targets="delay",
            models=models,
            folds=2,
            workers=1,
        )
    rmse = found.metrics.set_index("model")["rmse"]
    assert list(rmse.index) == ["tree", "mean"] and rmse["tree"] < rmse["mean"] / 2


def test_a_saved_model_predicts_the_same_and_knows_its_error(model, tmp_path):
    model.save(tmp_path / "m")
    loaded, designs = load_surrogate(tmp_path / "m"), cache_table(200, seed=1).drop(columns=TARGETS)
    designs = designs[designs["load"].between(0.05, 0.95)]
    answers = loaded.predict(designs)
    pd.testing.assert_frame_equal(answers, model.predict(designs))
    assert list(answers)[:6] == ["size", "load", "policy", "delay", "delay_low", "delay_high"]
    np.testing.assert_allclose(answers[TARGETS], cache_law(designs), atol=0.03, rtol=0.01)
    assert loaded.inputs == model.inputs and (loaded.errors["r"] > 0.99).all()


@pytest.mark.parametrize("name", ["mlr", "svr-rbf"])
def test_every_saved_model_has_intervals(name):
    fitted = train(
        cache_table(120, noise=0.1),
        inputs=["size", "load"],
        targets="gain",
        model=name,
        folds=3,
        workers=1,
    )
    rows = fitted.predict(cache_table(500, seed=1, noise=0.1).query("0.05 < load < 0.95"))
    assert 0.8 < rows["gain_actual"].between(rows["gain_low"], rows["gain_high"]).mean() < 0.98


def test_predict_checks_designs_against_the_training(somebus, model):
    model.save("m")
    design = ("predict", "--model", "m", "--set", "Load=0.5", "--set", "policy=lru", "--json")
    assert somebus(*design, "--set", "size=16").json["delay"] == pytest.approx(15, rel=0.01)
    assert "size 512 lies outside" in somebus(*design, "--set", "size=512").err
    assert somebus(*design).refused("lacks", "size")
    assert somebus(*design, "--nodes", 4).refused("no input 'nodes'")
    cache_table(3).assign(policy=["LRU", "LRU", "MRU"]).to_csv("d.csv", index=False)
    table = ("predict", "--model", "m", "--table", "d.csv", "--out")
    assert somebus(*table, "p.csv").refused("line 4, column 'policy'", "FIFO, LRU")
    assert somebus(*table, "m").refused("also an input")


def test_limits_are_refused_at_once():
    with pytest.raises(InputError, match="10 different designs"):
        train(cache_table(6), targets=TARGETS)
    with pytest.raises(InputError, match="at most 10,000 rows"):
        train(cache_table(10_001), targets=TARGETS, model="svr-rbf")


def test_seeds_do_not_tell_repeated_designs_apart():
    table = pd.concat([cache_table(20).assign(Seed=seed) for seed in range(3)])
    with pytest.warns(SomebusWarning, match="'Seed' looks like an identifier"):
        assert len(read_dataset(table, None, TARGETS, None).inputs.drop_duplicates()) == 20


def test_an_outcome_after_the_targets_is_named_in_a_random_sample():
    with pytest.warns(SomebusWarning, match="'gain' looks like a result"):
        read_dataset(cache_table(), None, "delay", None)


def test_names_with_commas_or_the_ending_of_an_interval():
    table = cache_table().rename(columns={"delay": "Delay, ns", "gain": "Gain, ns"})
    data = read_dataset(table, None, ["Delay", "ns", "Gain", "ns"], None)
    assert list(data.targets) == ["Delay, ns", "Gain, ns"]
    with pytest.raises(InputError, match="'gain_low' is the name of an interval's end"):
        read_dataset(cache_table().assign(gain_low=0), None, TARGETS, None)


@pytest.mark.parametrize(("unit", "highest"), [(1, 1), (100, 200)])
def test_another_simulators_utilization_is_bounded_only_as_a_fraction(unit, highest):
    table = cache_table()[["load"]].assign(processor_utilization=lambda t: unit * t["load"])
    with pytest.warns(SomebusWarning, match="outside"):
        answer = train(table, model="mlr", workers=1).predict({"load": 2})
    assert answer["processor_utilization"][0] == pytest.approx(highest)


def test_predict_says_which_inputs_it_assumed(somebus):
    assert "pattern uniform, mode asynchronous" in somebus("predict", "--nodes", 16).out
    assert somebus("predict", "--nodes", 16, "--json").json["nodes"] == 16
    with pytest.warns(SomebusWarning, match="every row has topology 2d"):
        load_surrogate().predict(pd.DataFrame({"nodes": [16], "threads": 2, "t_over_r": 1}))


def test_two_estimators_of_one_class_get_a_row_each():
    models = [Ridge(alpha=1e-6), Ridge(alpha=1e6), Ridge(alpha=1e6)]
    found = compare(cache_table(), inputs="load", targets="gain", models=models, workers=1).metrics
    assert found["model"].nunique() == 3
    assert found["rmse"][0] < 0.02 < found["rmse"][1] == found["rmse"][2]


def test_our_own_sweep_is_not_taken_for_the_published_runs(small_sweep):
    runs = small_sweep.drop(columns=["topology", "preset"])
    with pytest.warns(SomebusWarning, match="preset architecture; to change that"):
        model = train(runs, targets="processor_utilization", workers=1)
        best = suggest(model, maximize="processor_utilization", choices={"t_over_r": 1}, workers=1)
    assert model.fixed["preset"] == "architecture"
    simulated = best["processor_utilization_simulated"][0]
    assert simulated == pytest.approx(best["processor_utilization"][0], abs=0.1)


def test_an_error_of_over_100_percent_is_explained_by_the_range_of_the_target(open_page, tmp_path):
    table = pd.DataFrame({"size": range(20), "time": [2.0**size for size in range(20)]})
    found = compare(table, targets="time", models="mlr", folds=2, workers=1, out=tmp_path)
    (caveat,) = open_page(tmp_path / "report.html").texts("caveat")
    assert "because time runs from 1.00 to 524,288" in caveat
    assert "How well does mlr predict the table?" in found._repr_html_()
