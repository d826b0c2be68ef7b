"""Memory advice and the usage report."""

import numpy as np
import pytest

from helpers.jobs import log_of
from somebus_sim.jobs import job_usage

SACCT = """\
JobID|User|Account|Partition|Submit|Start|End|Timelimit|ReqCPUS|NNodes|ReqTRES|TRESUsageInTot|TotalCPU|State|JobName
1|ann|lab|cpu|2025-03-03T08:00:00|2025-03-03T08:10:00|2025-03-03T10:10:00|04:00:00|4|1|mem=8G|mem=2G|04:00:00|COMPLETED|fit
2|ann|lab|cpu|2025-03-03T09:00:00|2025-03-03T09:30:00|2025-03-03T10:30:00|01:00:00|8|2|mem=4G|mem=2G||TIMEOUT|=big
3|bob|art|gpu|2025-03-03T09:00:00|2025-03-03T09:00:00|2025-03-03T12:00:00|06:00:00|1|1|gres/gpu=2|||FAILED|draw
4|bob|art|gpu|2025-03-03T11:00:00|2025-03-03T11:00:00|Unknown|06:00:00|64|1||||RUNNING|draw
"""


def history(peaks, **columns):
    jobs = {"submit": 1e9 + 1000 * np.arange(len(peaks)), "wait": 0, "run": 600, "processors": 1}
    jobs |= {"user": "ann", "name": "fit", "state": "completed", "memory": 8000, "time_limit": 700}
    return log_of(jobs | {"memory_used": peaks} | columns)


def test_usage_by_hand(somebus, tmp_path, open_page):
    (tmp_path / "jobs.log").write_text(SACCT)
    found = somebus("jobs", "usage", "jobs.log", "--out", "usage", "--json").json
    assert found["total"] == pytest.approx(
        {
            **{
                "jobs": 3,
                "processor_hours_requested": 16 + 8 + 6,
                "processor_hours_held": 8 + 8 + 3,
            },
            **{"processor_hours_used": 4, "gpu_hours_requested": 12, "gpu_hours_held": 6},
            **{"memory_gb_hours_requested": 32 + 4, "memory_gb_hours_held": 16 + 4},
            "memory_gb_hours_used": 4 + 2,
            **{"processor_hours_lost_to_timeouts": 8, "processor_hours_lost_to_failures": 3},
            **{"processor_hours_idle": 4, "processor_hours_wasted": 8 + 3 + 4},
            "processor_hours_inferred": 0,
            **{"processor_efficiency": 4 / 8, "memory_efficiency": 6 / 20},
        }
    )
    assert [(row["account"], row["processor_hours_used"]) for row in found["by_account"]] == [
        ("lab", 4),
        ("art", None),
    ]
    assert [(row["partition"], row["processors"], row["mean_wait"]) for row in found["waits"]] == [
        ("cpu", "2–8", 1200),
        ("gpu", "1", 0),
        ("gpu", "9–64", 0),
    ]
    assert [(row["kind"], row["processor_hours"]) for row in found["changes"]] == [
        ("timeouts", 8),
        ("failures", 3),
    ]
    assert "3 jobs held 19 processor-hours" in open_page(tmp_path / "usage/report.html").text
    assert "'=big" in (tmp_path / "usage/changes.csv").read_text()
    somebus("jobs", "inspect", "jobs.log", "--out", "jobs.parquet")
    assert somebus("jobs", "usage", "jobs.parquet", "--json").json == found


def test_smaller_requests_are_priced_in_processor_hours():
    log = history([1000] * 6, processors=8, cpu_time=2 * 600, time_limit=7200)
    changes = job_usage(log).changes.set_index("kind")
    assert changes["change"].tolist() == [
        "Lower the memory from 8000M to 1200M.",
        "Lower the processors from 8 to 2.",
        "Lower the time limit from 2:00:00 to 0:12:00.",
    ]
    # Six jobs of ten minutes make an hour, and a processor comes with 1,000 MB.
    assert changes["processor_hours"].tolist() == pytest.approx([6.8, 6, 6 * 8 * 1.8])
    assert job_usage(history([7500] * 6, cpu_time=600)).changes.empty


def test_usage_of_a_log_without_timeouts_or_limits():
    total = job_usage(history([1, 1], state="failed", time_limit=[600, 7200], run=600)).total
    assert (
        total["processor_hours_lost_to_timeouts"]
        == total["processor_hours_lost_to_failures"]
        == 1 / 6
    )
    assert np.isnan(job_usage(history([1], time_limit=np.nan)).total["processor_hours_requested"])
