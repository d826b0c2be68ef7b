import signal
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from somebus_sim import Design, InputError, SomebusWarning, analyze
from somebus_sim.experiments import compare, load_surrogate, propose, suggest, train, tune
from somebus_sim.experiments.priors import sources
from somebus_sim.experiments.priors.networks import Theory
from somebus_sim.support.running.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")
QUICK = {"targets": "delay", "model": "mlr", "error": "relative", "folds": 3, "workers": 1}
NETWORK = {"nodes": "side^2", "message_size": "packet", "hop_delay": 3}


def ripple(design):
    """Too rough for a few rows to show, so only the prior can know it."""
    return (2 + np.sin(40 * design["load"])) * design["hops"]


def rippled_runs(rows=30, seed=0):
    generator = np.random.default_rng(seed)
    runs = pd.DataFrame({"load": generator.random(rows), "hops": generator.integers(1, 5, rows)})
    runs["rough"] = ripple(runs)
    runs["delay"] = runs["rough"] * (1.5 + 0.2 * runs["load"])
    return runs


def mesh_runs(sides, seed=0):
    """A simulator that is a tenth slower than our theory, and has other names for things."""
    generator = np.random.default_rng(seed)
    rows = []
    for side in np.repeat(sides, 8):
        packet = generator.choice([2, 4, 8])
        load = generator.uniform(0.02, 0.3)
        design = Design(
            mode="open", topology="mesh", nodes=side**2, message_size=packet, load=load, hop_delay=3
        )
        latency = 1.1 * analyze(design).network_latency * generator.lognormal(0, 0.005)
        rows.append(("mesh", side, packet, load, latency))
    return pd.DataFrame(rows, columns=["topology", "side", "packet", "load", "latency"])


def error_of(model, runs):
    [target] = model.targets
    return abs(model.predict(runs)[target] / runs[target] - 1).mean()


def test_a_column_is_corrected_and_needed(tmp_path):
    train(rippled_runs(), prior="Rough", out=tmp_path / "a.model", **QUICK)
    model = load_surrogate(tmp_path / "a.model")
    assert [column.name for column in model.inputs] == ["load", "hops"]
    assert error_of(model, rippled_runs(50, seed=1)) < 0.02
    one = model.predict({"load": 0.5, "hops": 2, "rough": 4})
    assert one["delay"][0] == pytest.approx(4 * 1.6, rel=0.02)
    with pytest.raises(InputError, match="corrects the column 'rough'"):
        model.predict({"load": 0.5, "hops": 2})


def test_estimates_keep_their_units():
    runs = rippled_runs()
    model = train(runs.assign(rough=runs["rough"].map("{}ms".format)), prior="rough", **QUICK)
    answer = model.predict({"load": 0.5, "hops": 2, "rough": "0.004s"})
    assert answer["delay"][0] == pytest.approx(4 * 1.6, rel=0.02)


def test_a_formula_of_the_inputs_serves_suggest_and_propose():
    runs = rippled_runs().drop(columns="rough")
    runs["delay"] = 2 * runs["hops"] / (1.05 - runs["load"])
    model = train(runs, prior={"delay": "hops / (1.05 - load)"}, **QUICK)
    best = suggest(model, maximize="load", where="delay<=10", choices={"hops": 1}, top=1)
    assert best["load"][0] == pytest.approx(0.85, abs=0.005)
    assert len(propose(model, 3)) == 3


def test_a_file_holds_no_function_and_says_so(tmp_path):
    path = tmp_path / "a.model"
    train(rippled_runs().drop(columns="rough"), prior=ripple, out=path, **QUICK)
    assert error_of(load_surrogate(path, prior=ripple), rippled_runs(seed=1)) < 0.02
    with pytest.raises(InputError, match=r"load_surrogate\(path, prior=ripple\)"):
        load_surrogate(path).predict({"load": 0.5, "hops": 2})
    with pytest.raises(InputError, match="is not the function ripple"):
        load_surrogate(path, prior=lambda design: design["load"])


def test_a_saved_model_travels_inside_the_file(tmp_path):
    cheap = pd.DataFrame({"size": np.arange(1.0, 41)}).eval("time = 10 + size")
    train(cheap, targets="time", model="mlr", folds=2, workers=1, out=tmp_path / "cheap.model")
    runs = pd.DataFrame({"half": np.linspace(1, 8, 12)}).eval("delay = 3 * (10 + 2 * half)")
    mapping = {"size": "2*half", "time": "delay"}
    train(runs, prior=tmp_path / "cheap.model", mapping=mapping, out=tmp_path / "b.model", **QUICK)
    with pytest.raises(InputError, match="also an input"):
        train(runs, prior=tmp_path / "cheap.model", out=tmp_path / "cheap.model", **QUICK)
    (tmp_path / "cheap.model").unlink()
    answer = load_surrogate(tmp_path / "b.model").predict({"half": 15})
    assert answer["delay"][0] == pytest.approx(120, rel=0.01)


def test_a_useless_prior_changes_nothing():
    runs = rippled_runs().assign(rough=np.random.default_rng(5).lognormal(size=30))
    with pytest.warns(SomebusWarning, match="does not help to predict delay"):
        model = train(runs, prior="rough", **QUICK)
    asked = rippled_runs(seed=1)[["load", "hops"]]
    plain = train(runs.drop(columns="rough"), **QUICK)
    pd.testing.assert_frame_equal(model.predict(asked), plain.predict(asked))


def test_a_prior_that_fails_informs_feasible():
    def fragile(design):
        if ripple(design) / design["hops"] > 2.6:
            raise ValueError("unstable")
        return ripple(design)

    def with_failures(runs):
        is_stable = runs["rough"] / runs["hops"] <= 2.6
        return runs.assign(delay=runs["delay"].where(is_stable)).drop(columns="rough")

    model = train(with_failures(rippled_runs(50)), prior=fragile, failed="missing", **QUICK)
    asked = with_failures(rippled_runs(60, seed=1))
    answers = model.predict(asked)
    assert ((answers["feasible"] > 0.5) == asked["delay"].notna()).all()
    assert np.isfinite(answers["delay"]).all()


def test_a_formula_that_turns_negative_has_failed():
    generator = np.random.default_rng(0)
    runs = pd.DataFrame({"load": generator.uniform(0.1, 0.75, 30), "hops": generator.random(30)})
    runs["delay"] = (1 + 9 * runs["hops"]) / (1 - runs["load"])
    model = train(runs, prior="(1 + 9 * hops) / (1 - load)", **QUICK)
    with pytest.warns(SomebusWarning, match="the prior fails or saturates for 2 designs"):
        beyond = model.predict(pd.DataFrame({"load": [1, 1.2], "hops": 0.5}))
    assert (beyond["delay"] > 5.5 / (1 - 0.7)).all()

    with_stand_ins = rippled_runs()
    with_stand_ins.loc[:2, "rough"] = -1
    with pytest.warns(SomebusWarning, match="no estimate for 3 of the 30 runs"):
        model = train(with_stand_ins, prior="rough", **QUICK)
    assert error_of(model, rippled_runs(seed=1)) < 0.1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs the alarm signal")
def test_a_function_that_hangs_has_failed(monkeypatch):
    monkeypatch.setattr(sources, "_LEAST_SECONDS", 0.3)
    monkeypatch.setattr(sources, "_MOST_SECONDS", 0.3)
    runs = rippled_runs().drop(columns="rough")

    def endless(design):
        while design["load"] == runs["load"].max():
            with suppress(Exception):
                ripple(design)
        return np.array([ripple(design)])  # as a scikit-learn model answers

    handler = signal.getsignal(signal.SIGALRM)
    with pytest.warns(SomebusWarning, match="1 of the 30 runs.*no answer in 0.3 seconds"):
        model = train(runs, prior=endless, **QUICK)
    assert model.settings["prior"]["trust"]["delay"] == pytest.approx(1, abs=0.05)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_tune_scores_the_correction_and_hands_its_prior_on(tmp_path):
    runs = rippled_runs()
    options = {"targets": "delay", "trials": 2, "folds": 3, "workers": 1}
    plain = tune(runs.drop(columns="rough"), "svr-rbf", **options)
    corrected = tune(runs, "svr-rbf", prior="rough", out=tmp_path, **options)
    assert corrected.trials["error"].min() < plain.trials["error"].min() / 5
    assert error_of(train(runs, tuned=tmp_path, folds=2, workers=1), rippled_runs(seed=1)) < 0.05

    of_function = tune(runs.drop(columns="rough"), "mlr", prior=ripple, **options)
    with pytest.raises(InputError, match="for the function ripple; give it again"):
        train(runs, tuned=of_function)


def test_a_study_without_a_prior_goes_on_without(small_sweep, tmp_path):
    options = {"targets": "network_latency", "folds": 2, "workers": 1}
    assert tune(small_sweep, "mlr", **options).settings["prior"] == "theory"
    first = tune(small_sweep, "mlr", prior="none", out=tmp_path, **options)
    with pytest.warns(SomebusWarning, match="goes on without a prior"):
        again = tune(small_sweep, "mlr", out=tmp_path, **options)
    assert again.settings["studies"] == first.settings["studies"]
    assert train(small_sweep, tuned=again, folds=2, workers=1).prior is None


def test_a_fold_learns_nothing_from_its_own_targets():
    runs = rippled_runs()
    options = {"targets": "delay", "models": "mlr", "prior": "rough", "folds": 3, "workers": 1}
    before = compare(runs, **options).predictions
    is_changed = (before["fold"] == 0).to_numpy()
    runs.loc[is_changed, "delay"] = np.random.default_rng(1).uniform(50, 900, is_changed.sum())
    after = compare(runs, **options).predictions
    np.testing.assert_allclose(after["predicted"][is_changed], before["predicted"][is_changed])


def test_theory_carries_a_model_to_larger_networks(somebus):
    mesh_runs([3, 4]).to_csv("runs.csv", index=False)
    mapping = "nodes=side^2,message_size=packet,hop_delay=3"
    options = ("--targets", "latency", "--prior", "theory", "--map", mapping, "--folds", 2)
    outcome = somebus("train", "runs.csv", *options, "--workers", 1, "--out", "a.model")
    assert "It corrects the theory for latency (9." in outcome.out
    model = load_surrogate("a.model")
    assert error_of(model, mesh_runs([8], seed=1)) < 0.03

    with pytest.warns(SomebusWarning, match="the prior fails or saturates for 1 design"):
        saturated = model.predict({"side": 4, "packet": 4, "load": 1.5})
    assert np.isfinite(saturated["latency"][0])


def test_compare_corrects_the_prior_in_each_fold():
    options = {"targets": "delay", "models": "mlr", "folds": 3, "workers": 1}
    assert compare(rippled_runs(), prior="rough", **options).metrics["mape"][0] < 2
    assert compare(rippled_runs(), inputs=["load", "hops"], **options).metrics["mape"][0] > 20


def test_our_own_sweeps_get_their_theory(small_sweep):
    options = {"targets": "network_latency", "model": "mlr", "folds": 4, "workers": 1}
    model = train(small_sweep, **options)
    plain = train(small_sweep, prior="none", **options)
    assert plain.prior is None
    assert model.settings["prior"]["trust"]["network_latency"] > 0.8
    assert model.errors["mape"][0] < plain.errors["mape"][0] / 2


def test_the_simulator_as_a_prior():
    runs = mesh_runs([2, 3])[2:-2]
    mapping = NETWORK | {"buffer": "unbounded"}
    model = train(runs, prior="simulator", mapping=mapping, **QUICK | {"targets": "latency"})
    assert error_of(model, mesh_runs([5], seed=1)[:2]) < 0.15


@pytest.mark.parametrize("loads", [3, 60])
def test_many_designs_agree_with_analyze(loads):
    designs = pd.DataFrame({"topology": "mesh", "nodes": 16, "load": np.linspace(0, 0.9, loads)})
    latencies = Theory({}).results(designs, Runner()).values["network_latency"]
    for row, latency in zip(designs.to_dict("records"), latencies, strict=True):
        expected = analyze(Design(mode="open", **row)).network_latency
        assert latency == pytest.approx(expected, rel=0.005)


def test_an_estimate_depends_neither_on_the_others_nor_on_a_patterns_spelling():
    designs = pd.DataFrame({"topology": "mesh", "nodes": 16, "load": np.linspace(0.01, 0.4, 50)})
    together = Theory({}).results(designs.assign(pattern="bit-complement"), Runner()).values
    alone = Theory({}).results(designs[20:21].assign(pattern="bitcomp"), Runner()).values
    assert alone["network_latency"][0] == together["network_latency"][20]


def test_each_kind_of_design_gets_its_own_theory():
    rows = [
        {"topology": "mesh", "nodes": 16, "load": 0.2},
        {"topology": "torus", "nodes": 16, "threads": 3, "t_over_r": 0.4},
        {"topology": "mesh", "nodes": 9, "threads": 2, "message_size": 30},
        {"topology": "2d", "nodes": 16, "threads": 2, "mode": "shared-memory"},
    ]
    impossible = [rows[0] | {"load": -0.1}, rows[1] | {"threads": 0}, {"nodes": 16}]
    values = Theory({}).results(pd.DataFrame(rows + impossible), Runner()).values
    designs = [Design(**rows[0], mode="open"), *(Design(**row) for row in rows[1:])]
    expected = [analyze(design, approximately=True).network_latency for design in designs]
    np.testing.assert_allclose(values["network_latency"], expected + [np.nan] * 3, rtol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": "thoery"}, "no model file, nor theory"),
        ({"prior": "latency*2"}, "'latency' is a target"),
        ({"prior": "topology"}, "no estimate for any design"),
        ({"prior": 3}, "takes a column"),
        ({"prior": "missing.model"}, "no model file missing.model"),
        ({"prior": "theory"}, "needs its nodes"),
        ({"prior": "theory", "mapping": {"nodes": "sid^2"}}, "unknown quantity 'sid'"),
        ({"prior": "theory", "mapping": {"knots": "side"}}, "has no input 'knots'"),
        ({"prior": "theory", "mapping": {"nodes": "latency"}}, "'latency' is a target"),
        ({"prior": "theory", "mapping": {"nodes": 4, "speed": "latency"}}, "result 'speed'"),
        ({"prior": lambda design: design["size"]}, "no estimate for any design: KeyError"),
        ({"prior": lambda design: {"time": 1}}, "no target has such a name"),
        ({"prior": {"latency": ripple}}, "a column or a formula for each target"),
        ({"prior": "theory", "mapping": NETWORK, "inputs": ["side", "load"]}, "'packet', so add"),
        ({"mapping": NETWORK}, "needs `prior=`"),
        ({"prior": "theory", "mapping": "nodes=side^2,packet"}, "write 'packet' as NAME=VALUE"),
        ({"prior": "theory", "mapping": "nodes=4,load=rate"}, "a number, not 'rate'"),
    ],
)
def test_a_wrong_prior_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        train(mesh_runs([2, 3]), targets="latency", **arguments)


def test_intervals_of_any_level_and_for_an_input_that_never_varied():
    runs = rippled_runs().assign(width=4).drop(columns="rough")
    model = train(runs, prior=ripple, **QUICK)

    def width(level, **design):
        answer = model.predict({"load": 0.5, "hops": 2, **design}, level=level)
        return (answer["delay_high"] - answer["delay_low"])[0]

    assert width("50%") < width(0.9) < width(0.99)
    assert width(0.9, width=8) > 2 * width(0.9)
    with pytest.raises(InputError, match="must be a share"):
        width(90)


def test_a_model_that_has_learned_the_same_runs_is_no_fair_prior():
    generator = np.random.default_rng(0)
    runs = pd.DataFrame(generator.random((40, 7)), columns=list("abcdefg"))
    runs["delay"] = np.exp(runs["a"] + generator.normal(0, 0.3, 40))
    earlier = train(runs[:20], **QUICK)
    with pytest.raises(InputError, match="has learned 20 of these 25 runs"):
        train(runs[:25], prior=earlier, **QUICK)
    for fair in (runs[20:], runs[:20].eval("delay = 5 * delay")):
        assert train(fair, prior=earlier, **QUICK).settings["prior"]["mape_alone"]["delay"] > 10


def test_what_a_prior_is_not_told_is_named():
    runs = mesh_runs([2, 3])
    options = QUICK | {"targets": "latency"}
    with pytest.warns(SomebusWarning, match="takes no account of packet"):
        train(runs, prior="theory", mapping="nodes=side^2", **options)
    with pytest.warns(SomebusWarning, match="the estimate of latncy is unused"):
        train(runs, prior={"latency": "side + packet", "latncy": "2 * side"}, **options)


def test_a_larger_network_is_feasible_where_the_theory_finds_it_idle():
    runs = mesh_runs([3, 4, 6])
    saturated = runs[runs["side"] == 6].assign(load=np.linspace(0.7, 1, 8), latency=np.nan)
    options = QUICK | {"targets": "latency", "failed": "missing"}
    model = train(pd.concat([runs, saturated]), prior="theory", mapping=NETWORK, **options)
    answers = model.predict(pd.DataFrame({"side": 20, "packet": 4, "load": [0.02, 0.5]}))
    assert (answers["feasible"] > 0.5).tolist() == [True, False]
