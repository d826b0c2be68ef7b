"""How well `optimize` searches: on real design spaces, and on the real BookSim2.

Usage: search.py [spaces | booksim]... The second needs the program `booksim` on the PATH.
"""

import itertools
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from measure import design_spaces, run_parts, somebus

from somebus_sim.experiments import Command, optimize

warnings.simplefilter("ignore")
BUDGET, SEEDS = 40, 5
CONFIGURATION = """topology = mesh; k = 4; n = 2; routing_function = dim_order; traffic = uniform;
packet_size = 8; vc_buf_size = 4; injection_rate_uses_flits = 1; sample_period = 2000;
"""
READ = r"latency=Packet latency average = (\S+)"


def _by_tpe(inputs: pd.DataFrame, times: np.ndarray, seed: int) -> list[int]:
    """Each of TPE's points is moved to the nearest design that has not been run."""
    x = pd.get_dummies(inputs).astype(float).rank(method="dense", pct=True).to_numpy()
    study, rows = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), []
    for trial in (study.ask() for _ in range(BUDGET)):
        point = [trial.suggest_float(str(n), own.min(), 1) for n, own in enumerate(x.T)]
        distances = np.square(x - point).sum(axis=1)
        distances[rows] = np.inf
        rows.append(distances.argmin())
        study.tell(trial, np.log(times[rows[-1]]))
    return rows


def spaces():
    """The score is the mean, over runs 11 to 40, of log(best so far / optimum)."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table, seconds = {}, []
    for name, inputs, times in design_spaces():
        inputs, times = inputs[is_first := ~inputs.duplicated().to_numpy()], times[is_first]
        known, scores = dict(zip(inputs.itertuples(index=False, name=None), times, strict=True)), []

        def run(design, known=known):
            return {"time": known[tuple(design.values())]}

        for seed in range(SEEDS):
            began = time.perf_counter()
            ours = optimize(run, candidates=inputs, minimize="time", budget=BUDGET, seed=seed)
            seconds.append((time.perf_counter() - began) / BUDGET)
            found = {"random": np.random.default_rng(seed).permutation(times)[:BUDGET]}
            found |= {
                "tpe": times[_by_tpe(inputs, times, seed)],
                "ours": ours.runs["time"].to_numpy(),
            }
            scores.append(
                {
                    n: np.log(np.minimum.accumulate(t)[10:] / times.min()).mean()
                    for n, t in found.items()
                }
            )
        table[name] = pd.DataFrame(scores).mean()
    table = pd.DataFrame(table)
    print(
        table.assign(mean=table.mean(axis=1)).round(3),
        f"At most {max(seconds):.2f} s a proposal",
        sep="\n",
    )


def booksim():
    """The manual's example, against a grid of loads in steps of 0.005."""
    (configuration := Path(tempfile.mkdtemp(), "my.cfg")).write_text(CONFIGURATION)
    line = f"booksim {configuration} num_vcs={{vcs}} injection_rate={{load}}"
    grid = pd.DataFrame(
        itertools.product((2, 4, 8), np.linspace(0.01, 0.5, 99).round(3)), columns=["vcs", "load"]
    )
    command = Command(line, READ, success_status=[255])
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda design: command.run(design, 0, 0), grid.to_dict("records"))
        grid["latency"] = [each.results.get("latency", np.nan) for each in outcomes]
    print(f"A grid of {len(grid)} runs:", grid.query("latency < 60").nlargest(1, "load"), sep="\n")
    for seed in range(3):
        out = configuration.with_name(f"search{seed}")
        seconds, _ = somebus(
            *(
                "optimize",
                "--run",
                line,
                "--set",
                "vcs=2,4,8",
                "--set",
                "load=0.01:0.5",
                "--read",
                READ,
            ),
            *("--maximize", "load", "--where", "latency<60", "--budget", 60, "--workers", 2),
            *("--seed", seed, "--out", out),
        )
        good = pd.read_csv(out / "runs.csv").query("latency < 60")
        near = good[good["load"] >= 0.99 * grid.query("latency < 60")["load"].max()]["run"].min()
        best = good.nlargest(1, "load")[["vcs", "load", "latency"]].to_dict("records")
        print(f"60 runs in {seconds:.0f} s: {best}; within 1% of the grid's load by run {near}")


if __name__ == "__main__":
    run_parts(spaces, booksim)
