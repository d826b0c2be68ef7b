"""The one definition of waste: processor-hours that a job held and that gave no result.

A job that timed out or failed wastes all that it held. Any other job wastes the hours in which its
processors were idle. No hour is counted twice, and what the log cannot tell is NaN and never zero.
"""

import pandas as pd

from somebus_sim.jobs.prediction.forecasting.timeouts import ended_at_limit

WASTED = "processor_hours_wasted"
TIMEOUTS = "processor_hours_lost_to_timeouts"
FAILURES = "processor_hours_lost_to_failures"
IDLE = "processor_hours_idle"
PARTS = (TIMEOUTS, FAILURES, IDLE)  # which add up to `WASTED`
INFERRED = "processor_hours_inferred"  # the part of `TIMEOUTS` that the log does not mark as such

OWN_FAILURES = ("failed", "out_of_memory")  # as opposed to those of the machine
_FAILURES = (*OWN_FAILURES, "node_fail", "boot_fail")
_OTHER_ENDS = ("completed", "cancelled", "timeout", "preempted", "deadline", "requeued")
MANY_JOBS = 200  # on a real machine, so many do not all end in the same way


def has_known_end(jobs: pd.DataFrame) -> pd.Series:
    """Say for which jobs the log tells how they ended, in a word that is understood."""
    if has_placeholder_states(jobs):
        return pd.Series(False, jobs.index)
    return jobs["state"].isin([*_FAILURES, *_OTHER_ENDS])


def has_placeholder_states(jobs: pd.DataFrame) -> bool:
    """Say whether all of many jobs are logged as failed, as when SWF's status is filled with 0."""
    return len(jobs) >= MANY_JOBS and bool((jobs["state"] == "failed").all())


def wasted_hours(jobs: pd.DataFrame, held: pd.Series, used: pd.Series) -> pd.DataFrame:
    """Return each finished job's waste and its parts, from its processor-hours held and used."""
    is_inferred = _is_inferred_timeout(jobs)
    is_timeout = (jobs["state"] == "timeout") | is_inferred
    is_failure = jobs["state"].isin(_FAILURES) & has_known_end(jobs) & ~is_timeout

    idle = (held - used).clip(lower=0)
    idle = idle.mask(jobs["gpus"] > 0)  # its processors may be waiting for its GPUs
    idle = idle.mask(idle.notna() & (is_timeout | is_failure), 0)
    parts = pd.DataFrame(
        {
            TIMEOUTS: (held * is_timeout).where(_shows_timeouts(jobs)),
            FAILURES: (held * is_failure).where(has_known_end(jobs)),
            IDLE: idle,
        }
    )
    wasted = parts.sum(axis=1, min_count=1)
    return parts.assign(**{WASTED: wasted, INFERRED: held * is_inferred})


def _is_inferred_timeout(jobs: pd.DataFrame) -> pd.Series:
    """Say which jobs ended at their limit, where the log has no state that would rule a kill out.

    SWF and many tables have no state for a timeout, and log one as a failure or a cancellation.
    """
    if _marks_timeouts(jobs):
        return ended_at_limit(jobs) & ~has_known_end(jobs)
    return ended_at_limit(jobs) & (jobs["state"] != "completed")


def _shows_timeouts(jobs: pd.DataFrame) -> pd.Series:
    """Say for which jobs the log tells, or lets us infer, whether they timed out."""
    has_limit = jobs["time_limit"].notna()
    has_completed = jobs["state"] == "completed"
    if _marks_timeouts(jobs):
        return has_limit | has_known_end(jobs)
    if has_limit.any() or has_completed.all():
        return has_limit | has_completed
    return has_limit  # of none; the completed jobs alone would add up to a false zero


def _marks_timeouts(jobs: pd.DataFrame) -> bool:
    return bool((jobs["state"] == "timeout").any())


def ranked_by_waste(table: pd.DataFrame) -> pd.DataFrame:
    """Return the groups of a table of hours that wasted any, with the largest waste first.

    `share_of_waste` is a group's part of all the waste, and `wasted_share` the part of its own
    hours that it wasted.
    """
    group = table.columns[0]
    wasters = table[table[WASTED] > 0]
    wasters = wasters.sort_values(WASTED, ascending=False, kind="stable", ignore_index=True)
    ranking = wasters[[group, "jobs", "processor_hours_held", WASTED, *PARTS, INFERRED]]
    return ranking.assign(
        share_of_waste=wasters[WASTED] / wasters[WASTED].sum(),
        wasted_share=wasters[WASTED] / wasters["processor_hours_held"],
    )
