"""Accuracy and speed of the surrogates.

Usage: surrogates.py [PART]..., where each is the name of a function below.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATA, PUBLISHED, design_spaces, run_parts, somebus
from scipy.stats import gmean
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from somebus_sim import MEASURES, Design, design_grid, sweep
from somebus_sim.experiments import (
    compare,
    load_surrogate,
    pretrain,
    read_runs,
    suggest,
    train,
    tune,
)
from somebus_sim.experiments.decisions.acquisition import most_distant, most_informative
from somebus_sim.experiments.decisions.space import space_of
from somebus_sim.experiments.networks import pretraining
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.theory import Theory
from somebus_sim.experiments.surrogates.data.dataset import read_dataset
from somebus_sim.experiments.surrogates.training import fit_surrogate
from somebus_sim.models import model_spec
from somebus_sim.models.registry import PAPER_MODELS
from somebus_sim.names import BUS_TOPOLOGIES, PAPER_MODES, PAPER_PATTERNS
from somebus_sim.support.running.runner import Runner

warnings.simplefilter("ignore")
MEASURES, OUT = list(MEASURES), Path(tempfile.mkdtemp())


def published():
    runs = read_runs(PUBLISHED)[[*published_runs.INPUTS, *MEASURES]].set_axis(
        [*"abcdevwxyz"], axis=1
    )
    scores = []
    for seed in range(5):
        runs.sample(frac=1, random_state=seed).to_csv(OUT / "runs.csv", index=False)
        options = ("--targets", "v,w,x,y,z", "--models", "auto", "--seed", seed, "--out", OUT / "c")
        cost = somebus("compare", OUT / "runs.csv", "--error", "absolute", *options)
        scores.append(pd.read_csv(OUT / "c/metrics.csv").set_axis(MEASURES)[["rmse", "coverage"]])
        ratio = gmean(scores[-1]["rmse"] / published_results.SCORES["rmse"].unstack().min(axis=1))
        print("{:.0f} s, {:.2f} GB".format(*cost), f"ratio {ratio:.4f}")
    mean = sum(scores) / len(scores)
    mean["ratio"] = mean["rmse"] / published_results.SCORES["rmse"].unstack().min(axis=1)
    print(mean, f"Geometric mean of the ratios: {gmean(mean['ratio']):.3f}", sep="\n")


def _against_long_runs(model, designs, length):
    runs = pretraining.long_runs(designs, length, 77, Runner())
    answers = model.predict(runs.drop(columns=MEASURES)).iloc[:, -15:].to_numpy().T
    print(pretraining.relative_errors(answers.reshape(5, 3, -1), runs))
    alone = pretraining.relative_errors(Theory.of(runs).values[:, None].repeat(3, 1), runs)
    print("The approximation alone", alone.drop(columns="coverage"), sep="\n")


def _random_designs(count, patterns, nodes=None):
    draw = np.random.default_rng(1)
    for _ in range(count):
        topology, pattern, mode = (
            str(draw.choice(each)) for each in (BUS_TOPOLOGIES, patterns, PAPER_MODES)
        )
        size = nodes or draw.choice(pretraining.possible_nodes(topology, pattern, 256))
        load = {"threads": draw.integers(1, 33), "t_over_r": draw.uniform(0.05, 2)}
        yield Design(nodes=size, **load, topology=topology, pattern=pattern, mode=mode)


def _encoded(inputs):
    x = pd.get_dummies(inputs).astype(float)
    x = x.apply(lambda own: np.log(own) if own.min() > 0 else np.log1p(own - own.min()))
    return ((x - x.min()) / (x.max() - x.min())).fillna(0).to_numpy()


def spaces():
    """Learn `time` from 100 rows of each real design space, beside two of scikit-learn's models."""
    table = {}
    for name, inputs, time in design_spaces():
        x, draws = _encoded(inputs), []
        kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), (0.05, 100), 2.5) + WhiteKernel(
            0.01, (1e-6, 1)
        )
        for seed in range(3):
            known, asked, _ = np.split(np.random.default_rng(seed).permutation(len(x)), [100, 600])
            model = train(
                inputs.assign(time=time).iloc[known], targets="time", seed=seed, workers=1
            )
            ours, actual = model.predict(inputs.iloc[asked]), time[asked]
            peers = {
                "trees": ExtraTreesRegressor(300, random_state=seed),
                "process": GaussianProcessRegressor(kernel, normalize_y=True),
            }
            said = {
                n: np.exp(p.fit(x[known], np.log(time[known])).predict(x[asked]))
                for n, p in peers.items()
            }
            errors = {
                n: 100 * abs(values / actual - 1).mean()
                for n, values in (said | {"auto": ours["time"]}).items()
            }
            draws.append(
                errors
                | {
                    "covered": 100
                    * ((ours["time_low"] <= actual) & (actual <= ours["time_high"])).mean()
                }
            )
        table[name] = pd.DataFrame(draws).mean()
    table = pd.DataFrame(table).T.eval(
        "ratio = auto / (trees + process - abs(trees - process)) * 2"
    )
    print(table.round(2), f"Geometric mean of the ratios: {gmean(table['ratio']):.3f}", sep="\n")


def failures():
    model = train(DATA / "booksim/designs.csv", targets="latency", failed="status!=ok")
    found = model.predict(DATA / "booksim/designs-test.csv")
    error = abs(found["latency"] / found["latency_actual"] - 1).median()
    is_right = (found["feasible"] > 0.5) == (found["status"] == "ok")
    print(f"Median error of latency {error:.1%}; `feasible` is right for {is_right.mean():.0%}")


def pretrained():
    _against_long_runs(load_surrogate(), [*_random_designs(200, PAPER_PATTERNS)], 25)
    print("Trained on at most 64 nodes, at 1,024")
    small = pretrain(designs=1600, max_nodes=64)
    _against_long_runs(small, [*_random_designs(40, PAPER_PATTERNS[:2], 1024)], 3)


def suggestions():
    grid = {"nodes": (16, 64), "threads": (1, 2, 3, 4, 6, 8, 12), "topology": BUS_TOPOLOGIES}
    grid |= {
        "t_over_r": (0.6, 0.8, 1, 1.25, 1.5),
        "pattern": PAPER_PATTERNS[:2],
        "mode": PAPER_MODES[1],
    }
    runs = sweep(design_grid(**grid), seed=5).set_index(list(grid))
    for bound in (350, 450, 600, 800, 1000):
        best = runs.query(f"network_latency < {bound}")["processor_utilization"].max()
        asked = {"maximize": "processor_utilization", "where": f"network_latency < {bound}"}
        chosen = runs.loc[tuple(suggest(**asked, choices=grid).iloc[0][list(grid)])]
        print(bound, f"{chosen['processor_utilization'] / best:.4f} of the optimum,", end=" ")
        print(f"latency {chosen['network_latency']:.0f}")


def _active_error(task):
    """The mean, over measures, of the RMSE on fresh designs divided by the measure's spread."""
    pool, test, seed, is_active, sizes = task
    pool, errors = pool.sample(frac=1, random_state=seed), {}
    rows = most_distant(pool.drop(columns=MEASURES), 20).index
    for size in range(20, max(sizes) + 1, 20) if is_active else sizes:
        data = read_dataset(pool.loc[rows] if is_active else pool.head(size), None, None, None)
        specs = dict.fromkeys(MEASURES, model_spec("auto"))
        model = fit_surrogate("auto", data, specs, None, seed, Runner(1), {})
        with warnings.catch_warnings(action="ignore"):
            misses = model.predict(test.drop(columns=MEASURES))[MEASURES] - test[MEASURES]
        errors[size] = (np.sqrt((misses**2).mean()) / test[MEASURES].std()).mean()
        if is_active:
            rows = rows.append(most_informative(model, pool.drop(columns=MEASURES), 20).index)
    return errors


def active():
    choices = {"nodes": (16, 64), "threads": "2:12", "t_over_r": "0.1:1.5", "topology": "2d"}
    designs = space_of(load_surrogate(), choices).sample(1400, np.random.default_rng(1))
    runs = sweep([Design(**row) for row in designs.to_dict("records")], replications=3)
    runs = runs[[*published_runs.INPUTS, *MEASURES]]
    for name, sizes in {"active": [140], "random": [100, 140, 200]}.items():
        tasks = [(runs[400:], runs[:400], seed, name == "active", sizes) for seed in range(5)]
        print(name, pd.DataFrame(Runner().map(_active_error, tasks, "")).mean().round(4).to_dict())


def tables():
    data = {
        "diabetes": load_diabetes(return_X_y=True),
        "Friedman 1": make_friedman1(500, noise=1, random_state=0),
    }
    models = ["auto", *PAPER_MODELS, HistGradientBoostingRegressor()]
    for name, (x, y) in data.items():
        found = compare(pd.DataFrame(x).assign(y=y), targets="y", models=models, error="absolute")
        rows = found.predictions.assign(square=lambda p: (p["actual"] - p["predicted"]) ** 2)
        by_fold = rows.pivot_table("square", "fold", "model") ** 0.5
        print(
            name,
            by_fold.agg(["mean", "sem"]).T,
            f"covered: {found.metrics['coverage'][0]:.3f}",
            sep="\n",
        )


def searches():
    options = {"targets": ["network_latency", "processor_utilization"]}
    for seed in range(3):
        for search in ("grid", "tpe"):
            trials = tune(
                PUBLISHED, "svr-rbf", search=search, trials=36, seed=seed, **options
            ).trials
            best = trials[trials["state"] == "complete"].groupby("target")["error"].min()
            print(seed, search, best.round(5).to_dict(), f"{trials['seconds'].sum():.0f} s")


def speed():
    x, y = make_friedman1(100_000, noise=1, random_state=0)
    pd.DataFrame(x).add_prefix("x").assign(y=y, z=y * x[:, 5]).to_csv(
        OUT / "large.csv", index=False
    )
    draw = np.random.default_rng(0)
    designs = pd.DataFrame([vars(each) for each in _random_designs(2000, PAPER_PATTERNS)])
    designs = designs[["nodes", "topology", "pattern", "mode"]].sample(100_000, replace=True)
    designs = designs.assign(
        threads=draw.integers(1, 33, 100_000), t_over_r=draw.uniform(0.05, 2, 100_000)
    )
    designs.to_csv(OUT / "designs.csv", index=False)
    designs.drop(columns="topology").assign(nodes=64).to_csv(OUT / "few.csv", index=False)
    for command in (
        f"train {OUT}/large.csv --targets y,z --out {OUT}/large.model",
        f"predict --model {OUT}/large.model --table {OUT}/large.csv --out {OUT}/p.csv",
        "predict --nodes 64",
        f"predict --table {OUT}/designs.csv --out {OUT}/p.csv",
        f"train {PUBLISHED} --out {OUT}/small.model",
        f"predict --model {OUT}/small.model --table {OUT}/few.csv --out {OUT}/p.csv",
    ):
        print("{}: {:.1f} s, {:.2f} GB".format(command, *somebus(*command.split())), flush=True)
    print(load_surrogate(OUT / "large.model").errors)


if __name__ == "__main__":
    run_parts(published, spaces, failures, pretrained, suggestions, active, tables, searches, speed)
