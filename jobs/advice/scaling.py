"""How an application's run time, speedup, efficiency and cost change with its processors."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.laws import FEWEST_SIZES_TO_TEST, Law
from somebus_sim.jobs.advice.partitions import slowness
from somebus_sim.jobs.advice.scaling_page import FILES, finding, law_text, write_scaling
from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.forecasting import timeouts
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.support.errors import (
    InputError,
    check_seed,
    check_share,
    counted,
    recording_warnings,
    warn,
)
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import core_limit

_FEWEST_RUNS = 3  # at one size, for a median
_NEEDED = f"scaling advice needs {_FEWEST_RUNS} completed runs at each of two sizes or more"
_MOST_CUT_OFF = 0.4  # with a larger share of such runs, a size's median is in doubt
_SIZES_SEARCHED = 2000  # for the one at which efficiency falls under the threshold
_MOST_LISTED = 8  # names or sizes in a message


@dataclass(frozen=True)
class Scaling:
    """The result of `advise_scaling`.

    Attributes:
        doubt: Why the runs show no consistent scaling, or `None` if they do.
        law: The name of the scaling law that fits best, or `None` if there is a doubt.
        parameters: The law's parameters, such as the `serial` fraction of the work.
        efficient_up_to: The processor count beyond which efficiency falls under the fraction
            `threshold`, or `None` if it stays above that at all the sizes seen.
        table: A row for each size, with its `processors`, its number of `runs` and their `observed`
            median in seconds. The law adds `run` in seconds, `speedup`, `efficiency` and `cost` in
            processor-hours, each with `_low` and `_high` for a 90% interval.
        partition: Where most of the runs ran. Times from a faster or slower partition are
            converted to this one's speed.
    """

    application: str
    user: str | None
    doubt: str | None
    law: str | None
    parameters: dict[str, float]
    threshold: float
    efficient_up_to: int | None
    table: pd.DataFrame
    partition: str
    _fit: Law = field(repr=False)
    _is_cut_off: np.ndarray = field(repr=False)  # for each of the law's residuals

    @property
    def fitted_law(self) -> Law:
        """The law that fits best, even where there is a doubt."""
        return self._fit

    @property
    def scatter(self) -> np.ndarray:
        """Each run's time over the law's. A run that was cut off counts with a longer time."""
        ratios = np.exp(self._fit.residuals)
        return np.where(self._is_cut_off, timeouts.EXTENSION * ratios, ratios)

    @property
    def share_cut_off(self) -> float:
        """The share of the runs that their limit cut off."""
        return float(self._is_cut_off.mean())

    @property
    def verdict(self) -> str:
        """The finding, in a sentence or two."""
        if self.doubt:
            verdict = (
                f"{finding(self)} A log does not record the size of the problem, which may differ "
                "between these runs."
            )
            if not self.user:
                verdict += " If users run different problems, ask about one user's runs."
            return verdict
        return f"{finding(self)} Law: {law_text(self)}."


@recording_warnings()
def advise_scaling(
    log: JobLog | LogFiles,
    application: str,
    *,
    user: str | None = None,
    efficiency: float | str = 0.5,
    out: StrPath | None = None,
    seed: int = 0,
    workers: int | None = None,
) -> Scaling:
    """Fit a scaling law to the completed runs of an application, and say how far it scales.

    Args:
        application: A job name.
        user: Use only this user's runs. By default everyone's count.
        efficiency: The lowest acceptable parallel efficiency, as a fraction or text like `50%`.
        out: A folder for the report and its table.
    """
    threshold = check_share("the efficiency", efficiency)
    seed = check_seed(seed)
    log = as_log(log)
    with claim(out, FILES, log.files), core_limit(workers):
        runs = scaling_runs(log, str(application), user)
        scaling = _fit_scaling(runs, str(application), user, threshold, seed)
        if out is not None:
            settings = {
                "logs": log.files,
                "application": application,
                "user": user,
                "efficiency": threshold,
                "seed": seed,
            }
            write_scaling(scaling, log, runs, settings, out)
    return scaling


def _fit_scaling(
    runs: pd.DataFrame, application: str, user: str | None, threshold: float, seed: int
) -> Scaling:
    law = Law.fit(runs["processors"].to_numpy(), runs["run"].to_numpy(), seed)
    table = runs.groupby("processors")["run"].agg(runs="size", observed="median").reset_index()
    table = table.astype({"processors": int})
    name = None
    parameters = {}
    efficient_up_to = None
    if not law.doubt:
        if len(table) < FEWEST_SIZES_TO_TEST:
            warn("so few sizes can follow a law by accident; more would test it")
        name = law.name
        parameters = law.usual_parameters()
        efficient_up_to = _largest_efficient_size(law, threshold)
        table = table.join(law.figures_at(law.sizes))
    return Scaling(
        application=application,
        user=user,
        doubt=law.doubt or None,
        law=name,
        parameters=parameters,
        threshold=threshold,
        efficient_up_to=efficient_up_to,
        table=table,
        partition=_usual_partition(runs),
        _fit=law,
        _is_cut_off=runs["is_cut_off"].to_numpy(),
    )


def _largest_efficient_size(law: Law, threshold: float) -> int | None:
    """Return the last size before efficiency falls under `threshold`, or `None` if it does not."""
    sizes = np.unique(np.geomspace(law.sizes[0], law.sizes[-1], _SIZES_SEARCHED).round())
    inefficient = np.flatnonzero(law.figures_at(sizes)["efficiency"] < threshold)
    if len(inefficient) == 0:
        return None
    return int(sizes[inefficient[0] - 1])


def scaling_runs(log: JobLog, application: str, user: str | None) -> pd.DataFrame:
    """Return the runs to which a scaling law is fitted, at the sizes that have enough of them.

    These are the completed runs, and the runs that were killed at their limit after longer than the
    median. Such a run would have taken longer still, but that would not move the median. All run
    times are converted to the speed of the partition in which most of them ran.
    """
    whose = repr(application) if user is None else f"{application!r} by {user}"
    runs = _jobs_of_application(log, application, user)
    if runs.empty:
        raise InputError(f"the log has no run of {whose}; {_NEEDED}; {_common_names(log)}")
    runs = _telling_runs(runs)

    has_enough = runs.groupby("processors")["run"].transform("size") >= _FEWEST_RUNS
    if runs.loc[has_enough, "processors"].nunique() < 2:
        counts = runs["processors"].value_counts().head(_MOST_LISTED)
        seen = [f"{counted(count, 'run')} on {size:.0f}" for size, count in counts.items()]
        raise InputError(f"{_NEEDED}, and {whose} has {', '.join(seen) or 'none'}")
    return _at_one_speed(runs[has_enough], log)


def _jobs_of_application(log: JobLog, application: str, user: str | None) -> pd.DataFrame:
    if len(log.clusters) > 1:
        raise InputError(f"scaling advice needs one `cluster=` of {', '.join(log.clusters)}")
    jobs = log.jobs
    if user is not None:
        jobs = jobs[jobs["user"] == str(user)]
        if jobs.empty:
            raise InputError(f"the log has no job of the user {user!r}")
    return runs_named(jobs, application)


def _common_names(log: JobLog) -> str:
    names = log.jobs["name"][log.jobs["name"] != ""]
    if names.empty:
        return "it names no jobs"
    return f"its most common names are {', '.join(names.value_counts().index[:_MOST_LISTED])}"


def _telling_runs(jobs: pd.DataFrame) -> pd.DataFrame:
    """Keep the jobs whose run time says where the median of their size lies."""
    size = np.ceil(jobs["allocated"].fillna(jobs["processors"]))
    is_cut_off = timeouts.is_cut_off(jobs)
    is_complete = jobs["state"].isin(["completed", "unknown", ""]) & ~is_cut_off
    median = jobs["run"].where(is_complete).groupby(size).transform("median")
    is_telling = is_complete | (is_cut_off & (jobs["run"] > median))
    jobs = jobs.assign(processors=size, is_cut_off=is_cut_off)
    runs = jobs[is_telling & (jobs["run"] > 0) & (size > 0)]

    is_in_doubt = runs.groupby("processors")["is_cut_off"].transform("mean") > _MOST_CUT_OFF
    if is_in_doubt.any():
        sizes = ", ".join(f"{each:.0f}" for each in np.unique(runs["processors"][is_in_doubt]))
        warn(f"on {sizes} processors too many runs hit their limit, so these are left out")
    return runs[~is_in_doubt]


def _at_one_speed(runs: pd.DataFrame, log: JobLog) -> pd.DataFrame:
    """Convert run times to one partition, so that a faster one is not taken for a speedup."""
    if runs["partition"].nunique() == 1:
        return runs
    factors = slowness(log.jobs, runs["partition"])
    usual_factor = factors[runs["partition"] == _usual_partition(runs)][0]
    return runs.assign(run=runs["run"] * usual_factor / factors)


def _usual_partition(runs: pd.DataFrame) -> str:
    return runs["partition"].mode()[0]
