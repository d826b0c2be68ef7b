"""What the page of `simulate` and `trace` says."""

import pandas as pd

from helpers.browser import Report
from somebus_sim import Design, replay_trace, simulate
from somebus_sim.experiments import write_servers


def test_a_burst_is_named_although_its_link_is_mostly_idle(tmp_path):
    burst = pd.DataFrame({"source": [1] * 40, "destination": 2, "bytes": 64, "time": 0})
    trickle = burst.assign(source=3, destination=0, time=range(1000, 41_000, 1000))
    trace = pd.concat([burst, trickle], ignore_index=True)
    write_servers(replay_trace(trace, topology="mesh", nodes=4), tmp_path)
    report = Report(tmp_path / "report.html")
    assert report.texts("finding")[0].startswith("Bursts fill the injection link of node 1")
    assert "nothing is nearly full" in report.texts("caveat")[0]
    assert "95% confidence" not in report.text  # a single replay has no intervals


def test_no_single_node_is_blamed_for_a_hot_region(tmp_path):
    design = Design(nodes=64, threads=6, t_over_r=0.5, pattern="hot-region")
    write_servers(simulate(design, replications=2), tmp_path)
    (finding,) = Report(tmp_path / "report.html").texts("finding")
    assert finding.startswith("The bottleneck is shared by 8 processors")
