"""What the page of `simulate` and `trace` says."""

import pandas as pd

from helpers.browser import Report
from somebus_sim import replay_trace
from somebus_sim.experiments import write_servers


def test_a_burst_is_named_although_its_link_is_mostly_idle(tmp_path):
    burst = pd.DataFrame({"source": [1] * 40, "destination": 2, "bytes": 64, "time": 0})
    trickle = burst.assign(source=3, destination=0, time=range(1000, 41_000, 1000))
    trace = pd.concat([burst, trickle], ignore_index=True)
    write_servers(replay_trace(trace, topology="mesh", nodes=4), tmp_path)
    report = Report(tmp_path / "report.html")
    assert report.texts("finding")[0].startswith("Nothing is nearly full")
    assert "Bursts do fill the injection link of node 1" in report.texts("caveat")[0]
    assert "95% confidence" not in report.text  # a single replay has no intervals
