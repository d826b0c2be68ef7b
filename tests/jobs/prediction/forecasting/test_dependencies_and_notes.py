"""Forecasts for jobs that are held, depend on others or can never run."""

import pandas as pd
import pytest

from helpers.sacct import NOON, clock, export_text, record
from somebus_sim.jobs import (
    ClusterSettings,
    inspect_log,
    predict_jobs,
    read_log,
)

pytestmark = pytest.mark.filterwarnings("ignore::somebus_sim.SomebusWarning")


@pytest.fixture
def queue_log(tmp_path):
    def waits(job, reason, dependency="", **more):
        said = {"Eligible": "Unknown", "Reason": reason, "Dependency": dependency}
        return record(job, 90_000, None, None, "PENDING", **said | more)

    records = [
        record(n, 1000 * n, 1000 * n + 5, 1000 * n + 3005, JobName="fit") for n in range(1, 70)
    ]
    records += [
        record(
            n, 1000 * n, 1000 * n, 1000 * n + 600, "TIMEOUT", JobName="slow", Timelimit="00:10:00"
        )
        for n in range(70, 74)
    ]
    records += [
        record(100, 89_000, 89_500, None, "RUNNING", JobName="fit"),
        waits(101, "Dependency", "afterok:100(unfulfilled)"),
        waits(99, "Dependency", "afterok:106_*(unfulfilled)"),
        waits(98, "Dependency", "afterok:102(unfulfilled),afterok:104(unfulfilled)"),
        waits(102, "JobHeldUser"),
        waits(103, "Dependency", "afterany:102(unfulfilled)"),
        waits(104, "DependencyNeverSatisfied", "afterok:70(failed)"),
        waits(105, "PartitionTimeLimit", Timelimit="9-00:00:00", Eligible=clock(90_000)),
        waits("106_[1-6%2]", "JobArrayTaskLimit", JobName="fit"),
        waits(107, "None", Eligible=clock(90_000), JobName="slow", Timelimit="00:10:00"),
        waits(108, "None", Eligible=clock(90_000), ReqCPUS=9, JobName="a-very-long-name-" * 9),
    ]
    usual = {"Eligible": clock(0), "Partition": "cpu"}
    (tmp_path / "jobs.log").write_text(export_text([usual | each for each in records]))
    inspect_log(tmp_path / "jobs.log", out=tmp_path / "jobs.parquet")
    return read_log(tmp_path / "jobs.parquet")


def test_answers_that_make_sense(queue_log):
    config = ClusterSettings({}).with_values(
        {("nodes", "n", "count"): 8, ("nodes", "n", "partitions"): "cpu"}
    )
    said = predict_jobs("auto", queue_log, config=config).set_index("job_id")
    assert (
        said["start"]["101"]
        >= said["finish"]["100"]
        > pd.Timestamp(NOON + 90_000, unit="s", tz="UTC")
    )
    causes = {
        "102": "its owner",
        "103": "job 102",
        "104": "has failed",
        "105": "time limit",
        "108": "than the 8",
    }
    for job, words in causes.items():
        assert words in said["why"][job] and pd.isna(said["start"][job])
    tasks = said.loc[[f"106_{n}" for n in range(1, 7)]]
    assert (tasks["start"].to_numpy()[2:] >= tasks["finish"].to_numpy()[:-2]).all()
    assert said["start"]["99"] >= tasks["finish"].max()
    assert "job 104, which can never run" in said["why"]["98"]
    assert "timed out; ask for 0:15:00" in said["why"]["107"]


def test_the_table_fits_100_columns_and_has_one_row_for_an_array(somebus, queue_log):
    lines = somebus("jobs", "predict", "jobs.log").out.splitlines()
    assert max(map(len, lines)) <= 100
    assert len([line for line in lines if line.startswith("106") and "pending" in line]) == 1
    assert "102: It is held, and waits on its owner or an operator to release it." in lines
