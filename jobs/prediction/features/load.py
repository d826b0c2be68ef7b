"""Features of the machine's load: how full it is when a job arrives, and when there may be room.

A `fits` feature is the seconds until enough processors are free. Those `by_limits` assume that
running jobs end at their time limits, and those `by_estimates` at their rough estimates.
"""

from typing import Any

from somebus_sim.jobs.prediction.features.releases import time_until
from somebus_sim.jobs.prediction.similar import NO_JOB
from somebus_sim.support.compilation import inlined

FEATURES = (
    "estimate",  # a rough estimate of the run time, which the tracker writes
    "last_two",  # the mean of the user's last two run times, which it writes too
    "share",  # the job's processors, as a share of the machine
    "free",  # the idle share of the machine
    "spare",  # the idle processors over the job's
    "spare_after_queue",  # over the job's and the queue's
    "fits_by_limits",  # for the job alone
    "fits_by_estimates",
    "queue_fits_by_limits",  # for the job and the whole queue
    "queue_fits_by_estimates",
    "own_fits_by_estimates",  # for the job and its user's queued jobs
    "head_fits_by_limits",  # for the first job in the queue
    "head_share",  # that job's share of the machine
    "backfill_room",  # above 1, the job would end before that one can start
)


@inlined
def describe(cluster: Any, job: Any, own_queue: Any, now: float, out: Any) -> None:
    """Write a new job's `FEATURES` into the record `out`.

    `cluster` is the tracker's state, and `own_queue` is the queue group of the job's user.
    """
    size = cluster.size[0]
    machine = cluster.queue_groups[0]
    queued = machine["queued_processors"]
    free = size - machine["running_processors"]  # negative if the log overfills the machine
    idle = max(free, 0.0)
    out["share"] = job["requested"] / size
    out["free"] = idle / size
    out["spare"] = idle / job["requested"]
    out["spare_after_queue"] = idle / (job["requested"] + queued)

    by_limits = cluster.releases_by_limits
    by_estimates = cluster.releases_by_estimates
    lacking = job["requested"] - free
    own_queued = own_queue["queued_processors"]
    out["fits_by_limits"] = time_until(by_limits, now, lacking)
    out["fits_by_estimates"] = time_until(by_estimates, now, lacking)
    out["queue_fits_by_limits"] = time_until(by_limits, now, lacking + queued)
    out["queue_fits_by_estimates"] = time_until(by_estimates, now, lacking + queued)
    out["own_fits_by_estimates"] = time_until(by_estimates, now, lacking + own_queued)

    if machine["first_queued"] != NO_JOB:
        head = cluster.jobs[machine["first_queued"]]
        out["head_fits_by_limits"] = time_until(by_limits, now, head["requested"] - free)
        out["head_share"] = head["requested"] / size
        length = job["limit"] if job["limit"] > 0 else max(out["estimate"], 1.0)
        out["backfill_room"] = out["head_fits_by_limits"] / length
