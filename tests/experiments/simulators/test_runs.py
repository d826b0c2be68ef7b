import pandas as pd
import pytest

from helpers.real_data import real_data
from somebus_sim import MEASURES, InputError, SomebusWarning
from somebus_sim.experiments import compare, read_runs
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.simulators import published_runs

HEADER = (
    "Node Number;Thread Number;Spatial Distribution;Temporal Distribution;T/R;"
    "Processor Utilization ;Channel Waiting Time;Input Waiting Time;Network Response Time;"
    "Channel Utilization;;\r\n"
)


@pytest.fixture(scope="module")
def published():
    with pytest.warns(SomebusWarning, match="repaired 10 rows"):
        return read_runs(real_data("opnet/optical_interconnection_network.csv"))


def test_swaps_are_repaired_by_rule(tmp_path):
    rows = "16;4;UN;Asynchronous;0,1;0,8;2;300;700;0,3\n16;4;HR;Client-Server;1;0,8;2;300;0,5;600\n"
    (tmp_path / "runs.csv").write_text(HEADER + rows)
    with pytest.warns(SomebusWarning, match=r"repaired 1 rows.*lines 3\)"):
        runs = read_runs(tmp_path / "runs.csv")
    assert runs[["pattern", "channel_utilization", "network_latency"]].to_numpy().tolist() == [
        ["uniform", 0.3, 700],
        ["hot-region", 0.5, 600],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("16;4;XX;Asynchronous;0,1;0,8;2;300;700;0,3", "line 2.*unknown pattern 'XX'"),
        ("16;4;UN;Asynchronous;0,1;0,8;2;300;700;30", "line 2.*fraction from 0 to 1, not 30"),
        ("16;0;UN;Asynchronous;0,1;0,8;2;300;700;0,3", "Thread Number.*a count"),
    ],
)
def test_impossible_values_are_refused(tmp_path, row, message):
    (tmp_path / "runs.csv").write_text(HEADER + row)
    with pytest.raises(InputError, match=message):
        read_runs(tmp_path / "runs.csv")


def test_the_repaired_runs_give_tables_ii_and_iii(published):
    assert list(published.index[published["repaired"]]) == list(range(122, 132))
    pd.testing.assert_frame_equal(
        published_runs.describe(published), published_runs.DESCRIPTION, rtol=0, atol=0.01
    )


def test_the_network_beats_the_papers(published):
    metrics = compare(
        published,
        inputs=published_runs.INPUTS,
        targets=MEASURES,
        models=["mfann"],
        search="none",
        workers=1,
    ).metrics.set_index(["target", "model"])
    assert (metrics["rmse"] <= published_results.SCORES["rmse"][metrics.index]).all()
