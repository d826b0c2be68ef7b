import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from helpers.real_data import ROOT
from somebus_sim import MEASURES, Design, analyze, design_grid, simulate
from somebus_sim.experiments import load_surrogate, pretrain
from somebus_sim.experiments.networks.pretraining import sample_designs
from somebus_sim.experiments.priors.families import FamilyBaseline

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def frame(designs):
    return pd.DataFrame([design.to_dict() for design in designs]).drop(columns="traffic")


def test_merging_like_stations_changes_no_answer():
    designs = design_grid(topology=("1d", "2d"), nodes=(16, 64), threads=5, t_over_r=0.7)
    direct = [[getattr(analyze(d, approximately=True), name) for d in designs] for name in MEASURES]
    np.testing.assert_allclose(FamilyBaseline.of(frame(designs)).values, direct, rtol=1e-5)


def test_it_follows_the_simulator():
    designs = [d for d in sample_designs(64, 64, seed=9) if d.threads < 12][::2]
    runs = pd.DataFrame([simulate(design).to_dict() for design in designs])[list(MEASURES)]
    errors = abs(load_surrogate().predict(frame(designs))[list(MEASURES)] / runs - 1)
    assert (errors.median() < 0.015).all()
    assert (ROOT / "checkpoints/somebus.model").stat().st_size < 5e6


def test_answers_stay_physical_at_the_corners():
    corners = design_grid(topology=("1d", "2d"), nodes=(16, 256), threads=(1, 64), t_over_r=(0, 4))
    answers = load_surrogate().predict(frame(corners))
    assert (answers.filter(regex="|".join(MEASURES)) >= 0).all(axis=None)
    assert (answers.filter(like="utilization") <= 1).all(axis=None)


def test_it_answers_without_torch_and_refuses_what_it_never_saw(somebus):
    code = (
        "import sys; from somebus_sim import *; from somebus_sim.experiments import "
        "load_surrogate; "
        "load_surrogate().predict(Design(nodes=64, threads=6, t_over_r=1)); "
        "sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    expected = load_surrogate().predict(Design(nodes=64, threads=6, t_over_r=0.5))
    assert (
        somebus("predict", "--nodes", 64, "--json").json["network_latency"]
        == expected["network_latency"][0]
    )
    for option in (
        ["--preset", "opnet"],
        ["--transfer", "constant"],
        ["--no-bypass"],
        ["--set", "service_time=50"],
    ):
        assert somebus("predict", *option).refused("somebus simulate")
    assert somebus("predict", "--nodes", 50).refused("square")
    assert somebus("predict", "--threads", 2.5).refused("whole")
    assert "outside" in somebus("predict", "--nodes", 1024).err


def test_a_small_one_can_be_built(tmp_path):
    pretrain(tmp_path / "m", designs=160, max_nodes=64, length=1, workers=1)
    assert (load_surrogate(tmp_path / "m").errors["median_error"] < 0.1).all()
