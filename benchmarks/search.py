"""How well `optimize` searches: on real design spaces, and on the real BookSim2.

Usage: search.py [spaces | booksim | with_prior | poor_priors]...
All but the first need the program `booksim` on the PATH. The runs of the last two are stored in the
folder for temporary files, so that none is made twice.
"""

import functools
import itertools
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from measure import DATA, design_spaces, run_parts, stored

from somebus_sim.experiments import Command, optimize

warnings.simplefilter("ignore")
BUDGET = 40
FIRST_RUNS = 10  # these are not scored, since every method starts blind
SEEDS = 5
BOOKSIM_CONFIGURATION = """\
topology = mesh; k = 4; n = 2; routing_function = dim_order; traffic = uniform;
packet_size = 8; vc_buf_size = 4; injection_rate_uses_flits = 1; sample_period = 2000;
"""

# The search with a prior. It asks for Kleinrock's power, throughput over latency, for the router's
# cost, which is a fixed part plus its buffers. So the best of each input lies inside its range.
ROUTER_RANGES = {
    "num_vcs": [1, 2, 3, 4, 6, 8],
    "vc_buf_size": [2, 4, 6, 8, 16],
    "injection_rate": [0.2, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7],
}
MERIT = "injection_rate / latency / (100 + num_vcs * vc_buf_size)"
NEAR = 0.98  # a design with this share of the best merit counts as found
# These follow the lines of reference.cfg, and so replace some of them.
ORDINARY_MESH = """
topology = mesh; k = 4; n = 2; routing_function = dim_order; traffic = uniform; packet_size = 4;
input_speedup = 1; hold_switch_for_packet = 0;
"""


def _by_optimize(inputs: pd.DataFrame, times: np.ndarray, seed: int) -> np.ndarray:
    """Return the times of the designs that `optimize` runs, in their order."""
    time_of = dict(zip(inputs.itertuples(index=False, name=None), times, strict=True))

    def run(design):
        return {"time": time_of[tuple(design.values())]}

    found = optimize(run, candidates=inputs, minimize="time", budget=BUDGET, seed=seed)
    return found.runs["time"].to_numpy()


def _by_tpe(inputs: pd.DataFrame, times: np.ndarray, seed: int) -> np.ndarray:
    """The same for Optuna's TPE. Each of its points moves to the nearest design not yet run."""
    x = pd.get_dummies(inputs).astype(float).rank(method="dense", pct=True).to_numpy()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    rows = []
    for _ in range(BUDGET):
        trial = study.ask()
        point = [trial.suggest_float(str(n), low, 1) for n, low in enumerate(x.min(axis=0))]
        distances = np.square(x - point).sum(axis=1)
        distances[rows] = np.inf
        rows.append(distances.argmin())
        study.tell(trial, np.log(times[rows[-1]]))
    return times[rows]


def _at_random(inputs: pd.DataFrame, times: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(times)[:BUDGET]


def _score(found: np.ndarray, optimum: float) -> float:
    best_so_far = np.minimum.accumulate(found)
    return np.log(best_so_far[FIRST_RUNS:] / optimum).mean()


def spaces():
    """The score is the mean, over runs 11 to 40, of log(best so far / optimum)."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    methods = {"optimize": _by_optimize, "tpe": _by_tpe, "random": _at_random}
    rows = []
    for space, inputs, times in design_spaces():
        is_first = ~inputs.duplicated().to_numpy()
        inputs = inputs[is_first]
        times = times[is_first]
        for method, seed in itertools.product(methods, range(SEEDS)):
            began = time.process_time()
            found = methods[method](inputs, times, seed)
            seconds = (time.process_time() - began) / BUDGET
            rows.append((space, method, _score(found, times.min()), seconds))

    results = pd.DataFrame(rows, columns=["space", "method", "score", "seconds"])
    scores = results.pivot_table(index="method", columns="space", values="score")
    print(scores.assign(mean=scores.mean(axis=1)).round(3))
    slowest = results.loc[results["method"] == "optimize", "seconds"].max()
    print(f"At most {slowest:.2f} s of CPU time a proposal")


def booksim():
    """The manual's example, against a grid of loads in steps of 0.005."""
    configuration = Path(tempfile.mkdtemp(), "my.cfg")
    configuration.write_text(BOOKSIM_CONFIGURATION)
    command = Command(
        f"booksim {configuration} num_vcs={{vcs}} injection_rate={{load}}",
        read=r"latency=Packet latency average = (\S+)",
        success_status=[255],
    )

    loads = np.linspace(0.01, 0.5, 99).round(3)
    grid = pd.DataFrame(itertools.product((2, 4, 8), loads), columns=["vcs", "load"])
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda design: command.run(design, 0, 0), grid.to_dict("records"))
        grid["latency"] = [outcome.results.get("latency", np.nan) for outcome in outcomes]
    grid_load = grid.query("latency < 60")["load"].max()
    print(f"A grid of {len(grid)} runs finds the load {grid_load}")

    ranges = {"vcs": [2, 4, 8], "load": (0.01, 0.5)}
    problem = {"maximize": "load", "where": "latency<60"}
    for seed in range(3):
        began = time.perf_counter()
        found = optimize(command, ranges=ranges, **problem, budget=60, workers=2, seed=seed)
        seconds = time.perf_counter() - began
        feasible = found.runs.query("latency < 60")
        first_near = feasible.loc[feasible["load"] >= 0.99 * grid_load, "run"].min()
        best = found.best.iloc[0][["vcs", "load", "latency"]].to_dict()
        print(f"60 runs in {seconds:.0f} s: {best}; within 1% of the grid's by run {first_near}")


@functools.cache
def _mesh_file():
    path = Path(tempfile.mkdtemp(), "mesh.cfg")
    path.write_text((DATA / "booksim/reference.cfg").read_text() + ORDINARY_MESH)
    return path


def _booksim_latency(design):
    """Run BookSim2 on a 4 by 4 mesh, or read the answer from an earlier run of this script."""
    keys = " ".join(f"{key}={design[key]}" for key in ROUTER_RANGES)
    command = Command(
        f"booksim {_mesh_file()} {keys}",
        read=r"latency=Packet latency average = (\S+)",
        success_status=[255],
    )
    return stored(f"booksim {keys}", lambda: command.run(design, 0, 0).results)


def _router_grid():
    """Return all the designs, with BookSim2's latency."""
    grid = pd.DataFrame(itertools.product(*ROUTER_RANGES.values()), columns=list(ROUTER_RANGES))
    latencies = [_booksim_latency(row).get("latency") for row in grid.to_dict("records")]
    return grid.assign(latency=np.array(latencies, float))


class _Found(BaseException):
    """Ends a search. It is no `Exception`, since that would only be a failed run."""


def _runs_until_near(best_merit, seed, **arguments):
    """Return the number of runs after which a search is within 2% of the grid's best."""
    designs = []

    def run(design):
        designs.append(design)
        results = _booksim_latency(design)
        if results and pd.eval(MERIT, local_dict=design | results) >= NEAR * best_merit:
            raise _Found
        return results

    try:
        optimize(run, maximize=MERIT, budget=BUDGET, seed=seed, **arguments)
    except _Found:
        return len(designs)
    return BUDGET + 1


def _print_counts(label, counts):
    print(f"{label}: {counts} runs, or {np.mean(counts):.1f} on average")


def with_prior():
    """Find BookSim2's best router and load, with our simulator or our theory as the prior."""
    grid = _router_grid()
    merits = grid.eval(MERIT)
    near = (merits >= NEAR * merits.max()).sum()
    print(f"Of {len(grid)} designs, {merits.isna().sum()} fail and {near} are near the best:")
    print(grid.loc[[merits.idxmax()]])
    search = functools.partial(_runs_until_near, merits.max(), ranges=ROUTER_RANGES)
    for prior in ("simulator", "theory"):
        counts = [search(seed, prior=prior, booksim=_mesh_file()) for seed in range(SEEDS)]
        _print_counts(f"Our {prior}", counts)
    _print_counts("No prior", [search(seed) for seed in range(SEEDS)])


def poor_priors():
    """The same search, with priors that say nothing or the wrong thing."""
    grid = _router_grid()
    search = functools.partial(_runs_until_near, grid.eval(MERIT).max())
    counts = []
    for seed in range(SEEDS):
        noise = np.random.default_rng(seed).lognormal(size=len(grid))
        candidates = grid[list(ROUTER_RANGES)].assign(noise=noise)
        counts.append(search(seed, candidates=candidates, prior="noise"))
    _print_counts("Noise", counts)

    # A search of so few designs with a formula is the same for every seed, so the formulas vary.
    misleading = (
        "1 / (num_vcs * vc_buf_size * injection_rate) ^ 2",
        "num_vcs * vc_buf_size / injection_rate",
        "vc_buf_size / num_vcs ^ 2",
        "num_vcs / vc_buf_size ^ 2",
        "injection_rate ^ 3",
    )
    counts = [search(0, ranges=ROUTER_RANGES, prior=formula) for formula in misleading]
    _print_counts("Misleading", counts)


if __name__ == "__main__":
    run_parts(spaces, booksim, with_prior, poor_priors)
