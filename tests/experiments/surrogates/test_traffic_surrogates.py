"""A model of a sweep with a traffic matrix confirms its suggestions, as one with a pattern does."""

import shutil

import numpy as np
import pandas as pd
import pytest

from somebus_sim import Design, InputError, SomebusWarning, design_grid, simulate, sweep
from somebus_sim.experiments import load_surrogate, suggest, train

QUICK = {"workers": 1, "folds": 2, "model": "mlr"}
SHORT = {"workers": 1, "cycles": 20_000, "replications": 2}
CLOSED = {"threads": [1, 2, 4], "t_over_r": [0.2, 0.4, 0.6, 0.8], "mode": "asynchronous"}
MIRROR = np.eye(4)[::-1]
NEIGHBOURS = np.roll(np.eye(4), 1, axis=1) + np.roll(np.eye(4), -1, axis=1)


@pytest.fixture
def swept(tmp_path):
    """A folder with a sweep's table, and its matrix in a subfolder."""
    folder = tmp_path / "study"
    (folder / "apps").mkdir(parents=True)
    np.savetxt(folder / "apps/mirror.csv", MIRROR, "%d", ",")
    sweep(
        design_grid(traffic=folder / "apps/mirror.csv", **CLOSED), out=folder / "runs.csv", **SHORT
    )
    return folder


def best_of(model, **options):
    return suggest(model, minimize="network_latency", top=1, workers=1, **options).iloc[0]


def latency_of(best, names, **fields):
    return simulate(Design(**{name: best[name] for name in names}, **fields)).network_latency


def test_the_model_file_keeps_the_matrix(swept, tmp_path):
    moved = swept.rename(tmp_path / "moved")
    train(moved / "runs.csv", out=tmp_path / "m", **QUICK)
    shutil.rmtree(moved)
    model = load_surrogate(tmp_path / "m")
    best = best_of(model)
    assert best["confirmed"]
    expected = latency_of(best, CLOSED, nodes=4, traffic=MIRROR)
    assert best["network_latency_simulated"] == expected
    fields = {"nodes": 4, "threads": 2, "t_over_r": 0.4}
    assert len(model.predict(Design(traffic=MIRROR, **fields))) == 1
    with pytest.raises(InputError, match="not trained on"):
        model.predict(Design(traffic=NEIGHBOURS, **fields))


def test_another_matrix_under_the_same_name_is_not_used(swept):
    np.savetxt(swept / "apps/mirror.csv", NEIGHBOURS, "%d", ",")
    runs = pd.read_csv(swept / "runs.csv").assign(traffic_checksum="sha256:0")
    with pytest.warns(SomebusWarning, match="mirror.csv has changed"):
        model = train(runs, **QUICK)
    with pytest.warns(SomebusWarning, match="not confirmed by simulation, because .* has changed"):
        assert "confirmed" not in best_of(model)


def test_a_table_without_checksums_finds_the_matrix_beside_it(swept):
    runs = pd.read_csv(swept / "runs.csv").drop(columns=["traffic_file", "traffic_checksum"])
    runs.to_csv(swept / "apps/runs.csv", index=False)
    assert best_of(train(swept / "apps/runs.csv", **QUICK))["confirmed"]


def test_matrices_and_placements_that_vary_are_inputs():
    levels = {"mode": "open", "topology": "mesh", "nodes": 4, "load": [0.05, 0.1, 0.15, 0.2]}
    designs = [
        *design_grid(traffic=MIRROR, **levels),
        *design_grid(traffic=MIRROR, placement=[0, 2, 3, 1], **levels),
        *design_grid(traffic=NEIGHBOURS, **levels),
        *design_grid(pattern="uniform", **levels),
    ]
    runs = sweep(designs, **SHORT)
    model = train(runs, **QUICK)
    assert [column.name for column in model.inputs] == ["pattern", "load", "traffic", "placement"]
    answers = model.predict(runs)
    assert answers["network_latency"].to_numpy() == pytest.approx(runs["network_latency"], rel=0.05)
    # Only with this placement does every message of the mirror go to a neighbour.
    mirror = f"array {runs['traffic_checksum'][0]}"
    best = best_of(model, choices={"pattern": "matrix", "traffic": mirror, "load": 0.1})
    assert best["placement"] == "array"
    expected = latency_of(best, levels, traffic=MIRROR, placement=[0, 2, 3, 1])
    assert best["network_latency_simulated"] == expected
