import pandas as pd
import pytest

from helpers.browser import Report
from helpers.real_data import real_data
from somebus_sim.experiments import validate
from somebus_sim.experiments.paper.validation import agreement
from somebus_sim.experiments.paper.validation_report import _finding, broken_laws

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


def test_a_sweep_agrees_with_itself(somebus, small_sweep, tmp_path):
    small_sweep.to_csv("runs.csv", index=False)
    plan = ("--cycles", 4000, "--warmup", 1000, "--replications", 1, "--workers", 1)
    assert "architecture" in somebus("validate", "runs.csv", "--out", "v", *plan).out
    assert pd.read_csv("v/metrics.csv")["r2"].to_numpy() == pytest.approx(1)
    page = Report(tmp_path / "v/report.html")
    assert len(page.pictures) == 2
    assert page.texts("finding")[0].startswith("Yes")


@pytest.mark.parametrize(
    ("errors", "unsteady_share", "answer"),
    [([0.3, 0.2], 0, "No:"), ([0.3, 0], 0.2, "only 1 of 2"), ([0.3, 0.2], 0.8, "cannot tell")],
)
def test_a_poor_match_is_called_one_if_the_test_was_fair(errors, unsteady_share, answer):
    overall = pd.DataFrame({"median_error": errors}, ["Latency", "Wait"])
    assert answer in _finding(overall, unsteady_share)


def test_the_opnet_preset_follows_the_published_runs():
    runs = validate(
        real_data("opnet/optical_interconnection_network.csv"), replications=5, workers=1
    ).runs
    usual = runs[runs["pattern"].isin(["uniform", "perfect-shuffle"])]
    assert (agreement(usual)["r2"][1:5] >= [0.93, 0.62, 0.95, 0.97]).all()
    assert broken_laws(runs).sum().min() > 50


def test_heat_maps(somebus, tmp_path):
    assert (
        "Bottleneck: processor of node"
        in somebus("simulate", "--nodes", 16, "--pattern", "hot-region", "--out", "s").out
    )
    assert len(pd.read_csv("s/servers.csv")) == 48
    assert len(Report(tmp_path / "s/report.html").pictures) == 2
