"""What a prior gains, and how wide the intervals are, on BookSim2's runs and real design spaces.

Usage: priors.py [PART]..., where each is the name of a function below.
"""

import warnings

import numpy as np
import pandas as pd
from measure import DATA, design_spaces, run_parts

from somebus_sim.experiments import train

warnings.simplefilter("ignore")
DRAWS = 6  # of the training rows
FOLDS = 2  # `train` measures its own error too, which is not needed here
ASKED_ROWS = 500
# BookSim2's columns as a design's fields. Its routers take four cycles.
NETWORK = {"nodes": "side^2", "message_size": "packet", "hop_delay": 4}
ROUTERS = {"virtual_channels": "vcs"}


def _stable_runs():
    runs = pd.read_csv(DATA / "booksim/designs.csv")
    return runs[runs["status"] == "ok"].drop(columns="status")


def _draws(runs, rows):
    """Yield a seed, some rows to learn and others to ask about."""
    for seed in range(DRAWS):
        shuffled = runs.iloc[np.random.default_rng(seed).permutation(len(runs))]
        yield seed, shuffled[:rows], shuffled[rows : rows + ASKED_ROWS]


def _splits(prepare):
    """Yield the name, the seed, the known rows and the asked rows of each test."""
    runs = prepare(_stable_runs())
    for rows in (30, 100):
        for draw in _draws(runs, rows):
            yield f"{rows} rows", *draw
    yield "side 4 to 8", 0, runs[runs["side"] == 4], runs[runs["side"] == 8]
    sides = prepare(pd.read_csv(DATA / "booksim/sides.csv"))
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


def _test(prepare=pd.DataFrame, **prior):
    rows = []
    for name, seed, known, asked in _splits(prepare):
        model = train(known, targets="latency", folds=FOLDS, seed=seed, workers=1, **prior)
        row = {"test": name, **_scores(model, asked)}
        if model.prior is not None:
            alone = model.prior.estimates(asked)["latency"].values
            row["prior alone"] = 100 * abs(alone / asked["latency"] - 1).mean()
            row["no estimate"] = 100 * np.isnan(alone).mean()
            row["trust"] = model.settings["prior"]["trust"]["latency"]
        rows.append(row)
    print(pd.DataFrame(rows).groupby("test", sort=False).mean().round(2))


def none():
    """Learn BookSim2's latency without a prior."""
    _test()


def theory():
    """The same with our queueing theory as the prior."""
    _test(prior="theory", mapping=NETWORK)


def simulator():
    """The same with our flit-level simulator as the prior."""

    def with_simulated(runs):
        """Simulate each design once, and not again for every draw."""
        options = {"prior": "simulator", "mapping": NETWORK | ROUTERS, "folds": FOLDS}
        model = train(runs, targets="latency", model="mlr", workers=1, **options)
        return runs.assign(simulated=model.prior.estimates(runs)["latency"].values)

    _test(with_simulated, prior="simulated")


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


def widths():
    """Give the intervals of several levels from 30 rows, without a prior."""
    tables = {"booksim": _stable_runs().rename(columns={"latency": "time"})}
    for name, inputs, time in design_spaces():
        tables[name] = inputs.assign(time=time)
    rows = []
    for name, runs in tables.items():
        for seed, known, asked in _draws(runs, 30):
            model = train(known, targets="time", folds=FOLDS, seed=seed, workers=1)
            for column in model.columns:
                if column.categories:  # a model refuses a category that it has not seen
                    asked = asked[asked[column.name].astype(str).isin(column.categories)]
            for level in (0.5, 0.8, 0.9, 0.95):
                rows.append({"table": name, "level": level, **_scores(model, asked, level)})
    scores = pd.DataFrame(rows)
    summary = {"covered": "mean", "ends": "median"}
    print(scores[scores["level"] == 0.9].groupby("table").agg(summary).round(2))
    print(scores.groupby("level").agg(summary).round(2))


if __name__ == "__main__":
    run_parts(none, theory, simulator, noise, failures, widths)
