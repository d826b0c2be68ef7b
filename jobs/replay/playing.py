"""Play a log's finished jobs through the scheduler model."""

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.scheduler.compiled.simulation import schedule
from somebus_sim.jobs.scheduler.problem import NONE
from somebus_sim.jobs.scheduler.settings.cluster import ClusterSettings
from somebus_sim.jobs.scheduler.traces import parents
from somebus_sim.jobs.scheduler.translation import problem_of


def played_waits(
    jobs: pd.DataFrame, settings: ClusterSettings, estimates: np.ndarray | None = None
) -> np.ndarray:
    """Return each job's wait in seconds. Of the logged waits, only the time on hold is kept.

    A `load` above 1 moves the submissions closer together, and leaves the run times as they are.
    """
    first, parent = jobs["submit"].min(), parents(jobs)
    submit = first + (jobs["submit"] - first) / settings.get("load")
    on_hold = (jobs["eligible"] - jobs["submit"]).where(parent == NONE).fillna(0)
    on_hold = on_hold.clip(lower=0) + settings.get("unexplained_delay") * expected_lengths(jobs)
    problem = problem_of(jobs.assign(submit=submit, eligible=submit + on_hold), settings, estimates)
    times = first + (problem.machine.change_times - first) / settings.get("load")
    problem = problem._replace(
        jobs=problem.jobs._replace(parent=parent),
        machine=problem.machine._replace(change_times=times),
    )
    return schedule(problem) - submit.to_numpy()


def expected_lengths(jobs: pd.DataFrame) -> np.ndarray:
    """Return each job's logged time limit up to a week, or an hour if it has none."""
    return jobs.get("logged_limit", jobs["time_limit"]).fillna(3600).clip(upper=7 * DAY).to_numpy()
