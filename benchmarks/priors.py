"""What a prior gains, and how wide the intervals are, on BookSim2's runs and real design spaces.

Usage: priors.py [PART]..., where each is the name of a function below.
"""

import time
import warnings

import numpy as np
import pandas as pd
from measure import DATA, design_spaces, run_parts

from somebus_sim import design_grid, sweep
from somebus_sim.experiments import train
from somebus_sim.experiments.priors.networks import Simulation

warnings.simplefilter("ignore")
DRAWS = 6  # of the training rows
FOLDS = 2  # `train` measures its own error too, which is not needed here
ASKED_ROWS = 500
# BookSim2's columns as a design's fields. Its routers take four cycles.
NETWORK = {"nodes": "side^2", "message_size": "packet", "hop_delay": 4}
ROUTERS = {"virtual_channels": "vcs"}
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
SWEEP_ROWS = 40  # that are learned; the rest of a sweep is asked about
SWEEPS = {
    "SOME-Bus": {
        "nodes": (16, 36, 64),
        "threads": (1, 2, 4, 8),
        "t_over_r": (0.1, 0.3, 0.6, 1, 1.5),
        "pattern": "uniform",
        "mode": ("asynchronous", "client-server"),
    },
    "open load, real routers": {
        "mode": "open",
        "pattern": "uniform",
        "topology": ("mesh", "torus"),
        "nodes": (9, 16),
        "message_size": (2, 8),
        "buffer": (2, 8),
        "load": (0.03, 0.08, 0.13, 0.18, 0.23),
    },
    "shared memory": {
        "mode": "shared-memory",
        "pattern": "uniform",
        "nodes": (4, 16, 36),
        "threads": (1, 2, 3, 4, 6, 8),
        "service_time": (20, 40, 80, 160),
    },
}


def _stable_runs():
    runs = pd.read_csv(DATA / "booksim/designs.csv")
    return runs[runs["status"] == "ok"].drop(columns="status")


def _draws(runs, rows):
    """Yield a seed, some rows to learn and others to ask about."""
    for seed in range(DRAWS):
        shuffled = runs.iloc[np.random.default_rng(seed).permutation(len(runs))]
        yield seed, shuffled[:rows], shuffled[rows : rows + ASKED_ROWS]


def _splits():
    """Yield the name, the seed, the known rows and the asked rows of each test."""
    runs = _stable_runs()
    for rows in (30, 100):
        for draw in _draws(runs, rows):
            yield f"{rows} rows", *draw
    yield "side 4 to 8", 0, runs[runs["side"] == 4], runs[runs["side"] == 8]
    # The method was not developed on this table.
    other = pd.read_csv(DATA / "booksim/designs-test.csv").query("status == 'ok'")
    yield "all rows to another table", 0, runs, other.drop(columns="status")
    sides = pd.read_csv(DATA / "booksim/sides.csv")
    yield "sides 3-6 to 12", 0, sides[sides["side"] <= 6], sides[sides["side"] == 12]


def _scores(model, asked, level=0.9):
    """Return the mean relative error and the coverage in percent, and the ratio of the ends."""
    [target] = model.targets
    answers = model.predict(asked.drop(columns=target), level=level, workers=1)
    low = answers[f"{target}_low"]
    high = answers[f"{target}_high"]
    return {
        "error": 100 * abs(answers[target] / asked[target] - 1).mean(),
        "covered": 100 * asked[target].between(low, high).mean(),
        "ends": (high / low).median(),
    }


def _test(**prior):
    rows = []
    for name, seed, known, asked in _splits():
        model = train(known, targets="latency", folds=FOLDS, seed=seed, workers=1, **prior)
        row = {"test": name, **_scores(model, asked)}
        for level in LEVELS:
            row[level] = _scores(model, asked, level)["covered"]
        if model.prior is not None:
            alone = model.prior.estimates(asked)["latency"].values
            row["prior alone"] = 100 * abs(alone / asked["latency"] - 1).mean()
            row["model there"] = _scores(model, asked[~np.isnan(alone)])["error"]
            row["no estimate"] = 100 * np.isnan(alone).mean()
            row["trust"] = model.settings["prior"]["trust"]["latency"]
        rows.append(row)
    print(pd.DataFrame(rows).groupby("test", sort=False).mean().round(2).to_string())


def none():
    """Learn BookSim2's latency without a prior."""
    _test()


def theory():
    """The same with our queueing theory as the prior."""
    _test(prior="theory", mapping=NETWORK)


def simulator():
    """The same with our flit-level simulator as the prior."""
    # One source simulates each design once, and not again for every draw.
    _test(prior=Simulation(attachments={}, seed=0), mapping=NETWORK | ROUTERS)


def noise():
    """The same with a prior of pure noise."""
    generator = np.random.default_rng(0)
    drawn = {}

    def random_estimate(design):
        return drawn.setdefault(repr(design), 30 * generator.lognormal())

    _test(prior=random_estimate)


def failures():
    """Learn which runs saturate from 60 rows, and test on the others."""
    runs = pd.read_csv(DATA / "booksim/designs.csv")
    for prior in ({}, {"prior": "theory", "mapping": NETWORK}):
        accuracies = []
        for seed, known, asked in _draws(runs, 60):
            model = train(
                known,
                targets="latency",
                failed="status!=ok",
                folds=FOLDS,
                seed=seed,
                workers=1,
                **prior,
            )
            is_feasible = model.predict(asked)["feasible"] > 0.5
            accuracies.append((is_feasible == (asked["status"] == "ok")).mean())
        print(f"Prior {prior.get('prior')}: `feasible` is right for {np.mean(accuracies):.1%}")


def sweeps():
    """Learn our own sweeps with their default prior and without, and time that."""
    rows = []
    for name, grid in SWEEPS.items():
        runs = sweep(design_grid(**grid), replications=2, workers=1).sample(frac=1, random_state=0)
        runs = runs.dropna(subset="network_latency")
        for prior in (None, "none"):
            scores = _scores_on_sweep(runs[:SWEEP_ROWS], runs[SWEEP_ROWS:], prior)
            rows.append({"sweep": name, "prior": prior or "theory", **scores})
    print(pd.DataFrame(rows).set_index(["sweep", "prior"]).round(2).T.to_string())


def _scores_on_sweep(known, asked, prior):
    """Return each measure's mean error in percent of its mean, and the processor's seconds."""
    start = time.process_time()
    model = train(known, prior=prior, folds=FOLDS, workers=1)
    scores = {"seconds to train": time.process_time() - start}
    answers = model.predict(asked.drop(columns=model.targets), workers=1)
    for target in model.targets:
        scores[target] = 100 * abs(answers[target] - asked[target]).mean() / asked[target].mean()
    many = asked.drop(columns=model.targets).sample(10_000, replace=True, random_state=0)
    start = time.process_time()
    model.predict(many, workers=1)
    return scores | {"seconds for 10,000 designs": time.process_time() - start}


def widths():
    """Give the intervals of several levels from 30 rows, without a prior."""
    tables = {"booksim": _stable_runs().rename(columns={"latency": "time"})}
    for name, inputs, run_times in design_spaces():
        tables[name] = inputs.assign(time=run_times)
    rows = []
    for name, runs in tables.items():
        for seed, known, asked in _draws(runs, 30):
            model = train(known, targets="time", folds=FOLDS, seed=seed, workers=1)
            for column in model.columns:
                if column.categories:  # a model refuses a category that it has not seen
                    asked = asked[asked[column.name].astype(str).isin(column.categories)]
            for level in LEVELS:
                rows.append({"table": name, "level": level, **_scores(model, asked, level)})
    scores = pd.DataFrame(rows)
    summary = {"covered": "mean", "ends": "median"}
    print(scores[scores["level"] == 0.9].groupby("table").agg(summary).round(2))
    print(scores.groupby("level").agg(summary).round(2))


if __name__ == "__main__":
    run_parts(none, theory, simulator, noise, failures, sweeps, widths)
