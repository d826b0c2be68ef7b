"""Accuracy and speed of the surrogates.

Usage: surrogates.py [PART]..., where each is the name of a function below.
"""

import importlib.util
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATA, PUBLISHED, design_spaces, run_parts, somebus
from scipy.linalg import cho_solve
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
from somebus_sim.experiments.networks import pretraining
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.priors.families import FamilyBaseline
from somebus_sim.experiments.search.acquisition.picking import Distance, pick
from somebus_sim.experiments.search.queries.proposal import most_informative
from somebus_sim.experiments.search.spaces.listed import Listed
from somebus_sim.experiments.search.spaces.of_models import ModelSpace
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.surrogates.data.dataset import read_dataset
from somebus_sim.experiments.surrogates.training import fit_surrogate
from somebus_sim.models import model_spec
from somebus_sim.models.auto.processes import main_prior
from somebus_sim.models.auto.warping import learn_warp
from somebus_sim.models.encoding import Encoding
from somebus_sim.models.gp.observations import Observations
from somebus_sim.models.registry import PAPER_MODELS
from somebus_sim.models.tuning.folds import assign_folds
from somebus_sim.names import BUS_TOPOLOGIES, PAPER_MODES, PAPER_PATTERNS
from somebus_sim.support.running.runner import Runner

warnings.simplefilter("ignore")
MEASURES = list(MEASURES)
OUT = Path(tempfile.mkdtemp())

SHUFFLES = 1000  # of the published runs
# In these three runs the processors' utilization is 0.98, where like runs have 0.5 to 0.7.
ODD_RUNS = (
    "nodes == 64 and threads == 8 and pattern == 'bit-reverse' and mode == 'client-server' "
    "and t_over_r > 0.75"
)
FOLDS = 10  # as in `compare`
DRAWS = 3  # of the training rows from each design space
KNOWN_ROWS = 100
ASKED_ROWS = 500
LARGE_ROWS = 100_000
BATCH = 20  # the runs that active learning adds at a time
ACTIVE_RUNS = 140
RANDOM_RUNS = (100, 140, 200)


def published():
    """Cross-validate `auto` on the published runs, beside the best model of the paper."""
    _compare_shuffle(seed=0)


def _papers_best():
    return published_results.SCORES["rmse"].unstack().min(axis=1)[MEASURES]


def _published_runs():
    return read_runs(PUBLISHED)[[*published_runs.INPUTS, *MEASURES]]


def _compare_shuffle(seed):
    """Print the scores of `auto` for one shuffle of the rows and folds."""
    # With other names for its columns, the table is not recognized, and gets no special treatment.
    targets = list("vwxyz")
    runs = _published_runs().set_axis([*"abcde", *targets], axis=1)
    runs.sample(frac=1, random_state=seed).to_csv(OUT / "runs.csv", index=False)
    cost = _cost_of(
        f"compare {OUT}/runs.csv --targets {','.join(targets)} --models auto "
        f"--error absolute --seed {seed} --out {OUT}/comparison"
    )
    metrics = pd.read_csv(OUT / "comparison/metrics.csv").set_axis(MEASURES)
    metrics["ratio"] = metrics["rmse"] / _papers_best()
    print(metrics[["rmse", "ratio", "coverage"]])
    print(f"Shuffle {seed}: {cost}, geometric mean of the ratios {gmean(metrics['ratio']):.4f}")


def shuffles():
    """Show how the ratio to the paper's error varies by shuffle, and run `auto` on the worst."""
    table = _stand_in_by_shuffle()
    print(table.head(1))
    print(table["ratio"].describe([0.05, 0.5, 0.95]).round(4))
    print(table.groupby("odd_folds")["ratio"].agg(["size", "min", "median", "max"]).round(4))
    _compare_shuffle(seed=table["ratio"].idxmax())


def _stand_in_by_shuffle():
    """Return for each shuffle a stand-in's `ratio`, and the number of folds that hold odd runs.

    The stand-in is the main process of `auto`, whose held-out errors have a closed form. Its
    hyperparameters are fitted once to all the rows, so it shows the spread but is no test.
    """
    runs = _published_runs().reset_index(drop=True)
    is_odd = runs.eval(ODD_RUNS).to_numpy()
    inputs = runs.drop(columns=MEASURES)
    x = Encoding.learn(inputs).encode(inputs)
    processes = [_precision_and_weights(x, runs[name].to_numpy()) for name in MEASURES]
    papers_best = _papers_best().to_numpy()

    rows = []
    fold_of = np.empty(len(runs), int)
    for seed in range(SHUFFLES):
        shuffled = inputs.sample(frac=1, random_state=seed)
        fold_of[shuffled.index] = assign_folds(shuffled, FOLDS, seed)
        errors = [_held_out_rmse(*process, fold_of) for process in processes]
        rows.append({"ratio": gmean(errors / papers_best), "odd_folds": len(set(fold_of[is_odd]))})
    return pd.DataFrame(rows)


def _held_out_rmse(precision, weights, fold_of):
    """Extend equation 5.12 of Rasmussen and Williams from one held-out row to a fold."""
    errors = np.empty(len(weights))
    for fold in range(FOLDS):
        rows = np.flatnonzero(fold_of == fold)
        errors[rows] = np.linalg.solve(precision[np.ix_(rows, rows)], weights[rows])
    return np.sqrt(np.mean(errors**2))


def _precision_and_weights(x, y):
    """Fit the main process, and return K⁻¹ and K⁻¹y, where K is its covariance."""
    warp = learn_warp(x, y, np.random.default_rng(0))
    data = Observations.of(warp.apply(x), y)
    process = main_prior(x.shape[1]).fit_by_newton(data, steps=20)
    precision = cho_solve((process.cholesky(data), True), np.eye(len(y)))
    return precision, precision @ (y - y.mean())


def _cost_of(command):
    seconds, gigabytes = somebus(*command.split())
    return f"{seconds:.1f} s, {gigabytes:.2f} GB"


def spaces():
    """Learn `time` from 100 rows of each real design space, beside scikit-learn's and CatBoost."""
    scores = {}
    for name, inputs, time in design_spaces():
        draws = [_score_draw(inputs, time, seed) for seed in range(DRAWS)]
        scores[name] = pd.DataFrame(draws).mean()
    table = pd.DataFrame(scores).T
    table["ratio"] = table["auto"] / table.drop(columns=["auto", "covered"]).min(axis=1)
    print(table.round(2))
    print(f"Geometric mean of the ratios: {gmean(table['ratio']):.3f}")


def _score_draw(inputs, time, seed):
    """Return each model's mean relative error, and the coverage of `auto`, in percent."""
    order = np.random.default_rng(seed).permutation(len(time))
    known = order[:KNOWN_ROWS]
    asked = order[KNOWN_ROWS : KNOWN_ROWS + ASKED_ROWS]
    actual = time[asked]

    x = _encoded_for_peers(inputs)
    matern = Matern(np.ones(x.shape[1]), length_scale_bounds=(0.05, 100), nu=2.5)
    kernel = ConstantKernel() * matern + WhiteKernel(0.01, noise_level_bounds=(1e-6, 1))
    peers = {
        "trees": ExtraTreesRegressor(300, random_state=seed),
        "process": GaussianProcessRegressor(kernel, normalize_y=True),
    }
    if importlib.util.find_spec("catboost"):
        from catboost import CatBoostRegressor

        peers["catboost"] = CatBoostRegressor(
            random_seed=seed, thread_count=1, verbose=False, allow_writing_files=False
        )
    predictions = {}
    for name, peer in peers.items():
        peer.fit(x[known], np.log(time[known]))
        predictions[name] = np.exp(peer.predict(x[asked]))

    model = train(inputs.assign(time=time).iloc[known], targets="time", seed=seed, workers=1)
    answers = model.predict(inputs.iloc[asked])
    predictions["auto"] = answers["time"]

    scores = {name: abs(values / actual - 1).mean() for name, values in predictions.items()}
    is_covered = (answers["time_low"] <= actual) & (actual <= answers["time_high"])
    scores["covered"] = is_covered.mean()
    return 100 * pd.Series(scores)


def _encoded_for_peers(inputs):
    """Return the logarithms of the one-hot encoded inputs, scaled to [0, 1]."""
    x = pd.get_dummies(inputs).astype(float)
    for name, column in x.items():
        x[name] = np.log(column) if column.min() > 0 else np.log1p(column - column.min())
    scaled = (x - x.min()) / (x.max() - x.min())
    return scaled.fillna(0).to_numpy()


def failures():
    """Learn from a BookSim2 sweep in which some runs saturated, and test on other designs."""
    model = train(DATA / "booksim/designs.csv", targets="latency", failed="status!=ok")
    answers = model.predict(DATA / "booksim/designs-test.csv")
    error = abs(answers["latency"] / answers["latency_actual"] - 1).median()
    is_right = (answers["feasible"] > 0.5) == (answers["status"] == "ok")
    print(f"Median error of latency {error:.1%}; `feasible` is right for {is_right.mean():.0%}")


def pretrained():
    """Test the pretrained surrogate, and a smaller one far outside its range, on long runs."""
    _test_on_long_runs(load_surrogate(), _random_designs(200, PAPER_PATTERNS), length=25)
    print("Trained on at most 64 nodes, at 1,024")
    small = pretrain(designs=1600, max_nodes=64)
    _test_on_long_runs(small, _random_designs(40, PAPER_PATTERNS[:2], nodes=1024), length=3)


def _test_on_long_runs(model, designs, length):
    runs = pretraining.long_runs(designs, length, seed=77, runner=Runner())
    predicted = model.predict(runs.drop(columns=MEASURES))
    answers = [predicted[[name, f"{name}_low", f"{name}_high"]].T for name in MEASURES]
    print(pretraining.relative_errors(np.array(answers), runs))

    print("The approximation alone")
    without_intervals = FamilyBaseline.of(runs).values[:, None].repeat(3, axis=1)
    print(pretraining.relative_errors(without_intervals, runs).drop(columns="coverage"))


def _random_designs(count, patterns, nodes=None):
    generator = np.random.default_rng(1)
    designs = []
    for _ in range(count):
        topology = str(generator.choice(BUS_TOPOLOGIES))
        pattern = str(generator.choice(patterns))
        mode = str(generator.choice(PAPER_MODES))
        design = Design(
            nodes=nodes or generator.choice(pretraining.possible_nodes(topology, pattern, 256)),
            threads=generator.integers(1, 33),
            t_over_r=generator.uniform(0.05, 2),
            topology=topology,
            pattern=pattern,
            mode=mode,
        )
        designs.append(design)
    return designs


def suggestions():
    """Compare the pretrained surrogate's suggestions with the optimum of a simulated grid."""
    grid = {
        "nodes": [16, 64],
        "threads": [1, 2, 3, 4, 6, 8, 12],
        "topology": list(BUS_TOPOLOGIES),
        "t_over_r": [0.6, 0.8, 1, 1.25, 1.5],
        "pattern": list(PAPER_PATTERNS[:2]),
        "mode": PAPER_MODES[1],
    }
    runs = sweep(design_grid(**grid), seed=5).set_index(list(grid))
    for bound in (350, 450, 600, 800, 1000):
        constraint = f"network_latency < {bound}"
        optimum = runs.query(constraint)["processor_utilization"].max()
        suggested = suggest(maximize="processor_utilization", where=constraint, choices=grid)
        run = runs.loc[tuple(suggested.iloc[0][list(grid)])]
        share = run["processor_utilization"] / optimum
        print(f"{bound} {share:.4f} of the optimum, latency {run['network_latency']:.0f}")


def active():
    """Compare the error after runs that `propose` chose with the error after random runs."""
    choices = {"nodes": [16, 64], "threads": "2:12", "t_over_r": "0.1:1.5", "topology": "2d"}
    designs = ModelSpace.of(load_surrogate(), choices).sample(1400, np.random.default_rng(1))
    runs = sweep([Design(**row) for row in designs.to_dict("records")], replications=3)
    runs = runs[[*published_runs.INPUTS, *MEASURES]]
    test = runs[:400]
    pool = runs[400:]
    for name, errors_of in {"active": _active_errors, "random": _random_errors}.items():
        errors = Runner().map(partial(errors_of, pool, test), list(range(5)), "")
        print(name, pd.DataFrame(errors).mean().round(4).to_dict())


def _active_errors(pool, test, seed):
    """Start with runs that lie far apart, add batches, and return the error at each size."""
    pool = pool.sample(frac=1, random_state=seed)
    designs = pool.drop(columns=MEASURES)
    points = Listed(designs, {}).embedding.points(designs)
    rows = pool.index[pick(Distance(points, tried=points[:0]), BATCH)]
    errors = {}
    for size in range(BATCH, ACTIVE_RUNS + 1, BATCH):
        model = _fit_auto(pool.loc[rows], seed)
        errors[size] = _scaled_error(model, test)
        rows = rows.append(most_informative(model, designs, BATCH).index)
    return errors


def _random_errors(pool, test, seed):
    pool = pool.sample(frac=1, random_state=seed)
    return {size: _scaled_error(_fit_auto(pool.head(size), seed), test) for size in RANDOM_RUNS}


def _fit_auto(runs, seed):
    """Train as `train` does, without the cross-validation that only reports an error."""
    data = read_dataset(runs, inputs=None, targets=None, encoding=None)
    specs = dict.fromkeys(MEASURES, model_spec("auto"))
    return fit_surrogate("auto", data, specs, folds=None, seed=seed, runner=Runner(1), settings={})


def _scaled_error(model, test):
    """Return the mean, over the measures, of the RMSE divided by the measure's deviation."""
    with warnings.catch_warnings(action="ignore"):
        predicted = model.predict(test.drop(columns=MEASURES))
    rmse = np.sqrt(((predicted[MEASURES] - test[MEASURES]) ** 2).mean())
    return (rmse / test[MEASURES].std()).mean()


def tables():
    """Compare the models on two of scikit-learn's tables."""
    datasets = {
        "diabetes": load_diabetes(return_X_y=True),
        "Friedman 1": make_friedman1(500, noise=1, random_state=0),
    }
    models = ["auto", *PAPER_MODELS, HistGradientBoostingRegressor()]
    for name, (x, y) in datasets.items():
        found = compare(pd.DataFrame(x).assign(y=y), targets="y", models=models, error="absolute")
        rows = found.predictions
        rows = rows.assign(square=(rows["actual"] - rows["predicted"]) ** 2)
        rmse_by_fold = np.sqrt(rows.pivot_table("square", index="fold", columns="model"))
        print(name)
        print(rmse_by_fold.agg(["mean", "sem"]).T)
        print(f"covered: {found.metrics['coverage'][0]:.3f}")


def searches():
    """Compare a grid search of an SVR's hyperparameters with TPE, in equally many trials."""
    targets = ["network_latency", "processor_utilization"]
    for seed in range(3):
        for search in ("grid", "tpe"):
            found = tune(PUBLISHED, "svr-rbf", targets=targets, search=search, trials=36, seed=seed)
            complete = found.trials[found.trials["state"] == "complete"]
            best = complete.groupby("target")["error"].min()
            print(seed, search, best.round(5).to_dict(), f"{found.trials['seconds'].sum():.0f} s")


def first_commands():
    """Time `train` on the published runs, and `reproduce`, as in a fresh clone."""
    os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=OUT)  # so that all code is compiled anew
    for command in (f"reproduce --out {OUT}/study", f"train {PUBLISHED} --out {OUT}/small.model"):
        before = os.times()
        cost = _cost_of(f"{command} --workers 2")
        after = os.times()
        user = after.children_user - before.children_user
        system = after.children_system - before.children_system
        print(f"{command}: {cost}, {user + system:.0f} s of processor time")
    del os.environ["NUMBA_CACHE_DIR"]
    print(pd.read_csv(OUT / "study/metrics.csv").pivot_table("rmse", "target", "model"))
    print(load_surrogate(OUT / "small.model").errors)


def speed():
    """Time whole commands, on a large table and on many designs."""
    x, y = make_friedman1(LARGE_ROWS, noise=1, random_state=0)
    large = pd.DataFrame(x).add_prefix("x").assign(y=y, z=y * x[:, 5])
    large.to_csv(OUT / "large.csv", index=False)

    generator = np.random.default_rng(0)
    machines = pd.DataFrame([vars(design) for design in _random_designs(2000, PAPER_PATTERNS)])
    machines = machines[["nodes", "topology", "pattern", "mode"]]
    designs = machines.sample(LARGE_ROWS, replace=True, random_state=generator)
    designs["threads"] = generator.integers(1, 33, LARGE_ROWS)
    designs["t_over_r"] = generator.uniform(0.05, 2, LARGE_ROWS)
    designs.to_csv(OUT / "designs.csv", index=False)

    # The published runs have 4 to 10 threads and a T/R of 0.1 to 1, so nine in ten lie outside.
    outside = designs.drop(columns="topology").assign(nodes=64)
    outside.to_csv(OUT / "outside.csv", index=False)
    inside = outside.assign(
        threads=generator.integers(4, 11, LARGE_ROWS),
        t_over_r=generator.uniform(0.1, 1, LARGE_ROWS),
    )
    inside.to_csv(OUT / "inside.csv", index=False)

    for command in (
        f"train {OUT}/large.csv --targets y,z --out {OUT}/large.model",
        f"predict --model {OUT}/large.model --table {OUT}/large.csv --out {OUT}/answers.csv",
        "predict --nodes 64",
        f"predict --table {OUT}/designs.csv --out {OUT}/answers.csv",
        f"train {PUBLISHED} --out {OUT}/small.model",
        f"predict --model {OUT}/small.model --table {OUT}/inside.csv --out {OUT}/answers.csv",
        f"predict --model {OUT}/small.model --table {OUT}/outside.csv --out {OUT}/answers.csv",
    ):
        print(f"{command}: {_cost_of(command)}")
    print(load_surrogate(OUT / "large.model").errors)


if __name__ == "__main__":
    run_parts(
        published,
        shuffles,
        spaces,
        failures,
        pretrained,
        suggestions,
        active,
        tables,
        searches,
        first_commands,
        speed,
    )
