"""What the page of `curves` says."""

from helpers.browser import Report
from somebus_sim import Design
from somebus_sim.experiments import curves


def test_every_curve_is_named_and_only_equal_sizes_compete(tmp_path):
    designs = []
    for topology in ("1d", "2d"):
        for nodes in (4, 9, 16, 25):
            designs.append(Design(topology=topology, nodes=nodes, mode="open", load=0))
    curves(designs, points=2, replications=1, workers=1, out=tmp_path)
    report = Report(tmp_path / "report.html")
    assert report.legend == [f"{each.topology} ({each.nodes} nodes)" for each in designs]
    (finding,) = report.texts("finding")
    assert finding.startswith("On 4 nodes under uniform traffic the most load, ")
    assert "flits a node a cycle" in finding
    assert "the piece of a packet" in report.text
