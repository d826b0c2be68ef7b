"""What the page of `curves` says."""

import pandas as pd

from helpers.browser import Report
from somebus_sim import Design
from somebus_sim.experiments import curves
from somebus_sim.experiments.networks import load_curves_report


def test_every_curve_is_named_and_only_equal_sizes_compete(tmp_path):
    designs = []
    for topology in ("1d", "2d"):
        for nodes in (4, 9, 16, 25):
            designs.append(Design(topology=topology, nodes=nodes, mode="open", load=0))
    curves(designs, points=2, replications=1, workers=1, out=tmp_path)
    report = Report(tmp_path / "report.html")
    assert report.legend == [f"{each.topology} ({each.nodes} nodes)" for each in designs]
    (finding,) = report.texts("finding")
    assert finding.startswith("On 4 nodes, ")
    assert "flits per node per cycle" in finding
    assert "the piece of a packet" in report.text


def test_a_winner_with_few_links_is_priced_by_its_switch():
    designs = pd.DataFrame(
        {"saturation_load": [0.4, 0.6], "hardware_cost": [700, 250], "crosspoints": [1300, 4096]}
    )
    contests = {"Here": designs}
    names = pd.Series(["mesh", "crossbar"])
    assert load_curves_report._finding(contests, names) == (
        "Here, crossbar carries the most load, 0.6 flits per node per cycle, against 0.4 for mesh."
    )
    caveat = load_curves_report._caveat(contests, names)
    assert "4,096 crosspoints and a hardware cost of 250, against 1,300 and 700 for mesh" in caveat
