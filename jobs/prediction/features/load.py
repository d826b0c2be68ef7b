"""Features of the machine's load: how full it is when a job arrives, and when there may be room.

`estimate` and `last_two` are rough estimates of the job's run time in seconds, which the tracker
writes. The `fits` features are the seconds until enough processors are free: for the job alone, for
it and the whole `queue`, for it and its user's `own` queued jobs, or for the `head` of the queue.
Those `by_limits` assume that running jobs end at their time limits, and those `by_estimates` that
they end at their rough estimates.
"""

from typing import Any

from somebus_sim.jobs.prediction.features.records import NO_JOB
from somebus_sim.jobs.prediction.features.releases import time_until
from somebus_sim.support.compilation import inlined

FEATURES = (
    *("estimate", "last_two", "share", "free", "spare", "spare_after_queue"),
    *("fits_by_limits", "fits_by_estimates", "queue_fits_by_limits", "queue_fits_by_estimates"),
    *("own_fits_by_estimates", "head_fits_by_limits", "head_share", "backfill_room"),
)


@inlined
def describe(cluster: Any, job: Any, own_queue: Any, now: float, out: Any) -> None:
    """Write a new job's `FEATURES` into the record `out`. `own_queue` is its user's queue group."""
    size, machine = cluster.size[0], cluster.queue_groups[0]
    by_limits, by_estimates = cluster.releases_by_limits, cluster.releases_by_estimates
    free, queued = size - machine["running_processors"], machine["queued_processors"]
    idle, lacking = max(free, 0.0), job["asked"] - free
    out["share"], out["free"] = job["asked"] / size, idle / size
    out["spare"], out["spare_after_queue"] = idle / job["asked"], idle / (job["asked"] + queued)
    out["fits_by_limits"] = time_until(by_limits, now, lacking)
    out["fits_by_estimates"] = time_until(by_estimates, now, lacking)
    out["queue_fits_by_limits"] = time_until(by_limits, now, lacking + queued)
    out["queue_fits_by_estimates"] = time_until(by_estimates, now, lacking + queued)
    own = own_queue["queued_processors"]
    out["own_fits_by_estimates"] = time_until(by_estimates, now, lacking + own)
    if machine["first_queued"] != NO_JOB:
        head = cluster.jobs[machine["first_queued"]]
        out["head_fits_by_limits"] = time_until(by_limits, now, head["asked"] - free)
        out["head_share"] = head["asked"] / size
        # Above 1, the job would end before the head of the queue can start.
        length = job["limit"] if job["limit"] > 0 else max(out["estimate"], 1.0)
        out["backfill_room"] = out["head_fits_by_limits"] / length
