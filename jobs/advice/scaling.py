"""How an application's run time, speedup, efficiency and cost change with its processors."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.laws import Law
from somebus_sim.jobs.advice.scaling_page import FILES, write_scaling
from somebus_sim.jobs.logs.inspection import as_log
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.logs.reading import LogFiles
from somebus_sim.jobs.prediction.similar import runs_named
from somebus_sim.support.errors import InputError, check_seed, check_share, counted, warn
from somebus_sim.support.outputs import StrPath, claim
from somebus_sim.support.running.runner import core_limit

_FEWEST_RUNS = 3
_NEEDED = f"scaling advice needs {_FEWEST_RUNS} completed runs at each of two sizes or more"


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
    """

    application: str
    user: str | None
    doubt: str | None
    law: str | None
    parameters: dict[str, float]
    threshold: float
    efficient_up_to: int | None
    table: pd.DataFrame
    _fit: Law = field(repr=False)

    @property
    def fitted_law(self) -> Law:
        """The law that fits best, even where there is a doubt."""
        return self._fit

    @property
    def verdict(self) -> str:
        """The finding, in a sentence or two."""
        if self.doubt:
            advice = "" if self.user else " If users run different problems, try --user."
            return (
                f"No consistent scaling: {self.doubt}. A log does not record the size of the "
                f"problem, which may differ between these runs.{advice}"
            )
        values = ", ".join(f"{name} {value:.3g}" for name, value in self.parameters.items())
        first, last = self.table["processors"].iloc[[0, -1]]
        reach = (
            f"stays above {self.threshold:.0%} up to {last:,} processors, the most seen"
            if self.efficient_up_to is None
            else f"falls under {self.threshold:.0%} beyond {self.efficient_up_to:,} processors"
        )
        base = counted(first, "processor")
        return f"Law: {self.law} ({values}). Efficiency, relative to {base}, {reach}."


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
    threshold, log = check_share("the efficiency", efficiency), as_log(log)
    with claim(out, FILES, log.files), core_limit(workers):
        runs = scaling_runs(log, str(application), user)
        found = _fitted(runs, str(application), user, threshold, check_seed(seed))
        if out is not None:
            settings = {"logs": log.files, "application": application, "user": user}
            write_scaling(found, runs, {**settings, "efficiency": threshold, "seed": seed}, out)
    return found


def _fitted(
    runs: pd.DataFrame, application: str, user: str | None, threshold: float, seed: int
) -> Scaling:
    law = Law.fit(runs["processors"].to_numpy(), runs["run"].to_numpy(), seed)
    table = runs.groupby("processors")["run"].agg(runs="size", observed="median").reset_index()
    table = table.astype({"processors": int})
    if law.doubt:
        return Scaling(application, user, law.doubt, None, {}, threshold, None, table, law)
    if len(table) < 4:
        warn("so few sizes can follow a law by chance; more would test it")
    sizes = np.unique(np.geomspace(law.sizes[0], law.sizes[-1], 2000).round())
    poor = np.flatnonzero(law.figures_at(sizes)["efficiency"] < threshold)
    reach = int(sizes[poor[0] - 1]) if len(poor) else None
    table, parameters = table.join(law.figures_at(law.sizes)), law.usual_parameters()
    return Scaling(application, user, None, law.name, parameters, threshold, reach, table, law)


def scaling_runs(log: JobLog, application: str, user: str | None) -> pd.DataFrame:
    """Return the runs to which a scaling law is fitted, at the sizes that have enough of them.

    These are the completed runs, and the runs that were killed at their limit after longer than the
    median. Such a run would have taken longer still, but that would not move the median.
    """
    if len(log.clusters) > 1:
        raise InputError(f"scaling advice needs one --cluster of {', '.join(log.clusters)}")
    own = log.jobs if user is None else log.jobs[log.jobs["user"] == str(user)]
    if user is not None and own.empty:
        raise InputError(f"the log has no job of the user {user!r}")
    jobs = runs_named(own, application)
    whose = repr(application) + ("" if user is None else f" by {user}")
    if jobs.empty:
        common = log.jobs["name"][log.jobs["name"] != ""].value_counts().index[:8]
        names = (
            f"its most common names are {', '.join(common)}" if len(common) else "it names no jobs"
        )
        raise InputError(f"the log has no run of {whose}; {_NEEDED}; {names}")
    jobs = jobs.assign(processors=np.ceil(jobs["allocated"].fillna(jobs["processors"])))
    hit = (jobs["run"] / jobs["time_limit"]).between(0.99, 1.05) | (jobs["state"] == "timeout")
    completed = jobs["state"].isin(["completed", "unknown", ""]) & ~hit
    usual = jobs["run"].where(completed).groupby(jobs["processors"]).transform("median")
    jobs = jobs.assign(hit=hit)[
        (completed | (hit & (jobs["run"] > usual))) & (jobs["run"] > 0) & (jobs["processors"] > 0)
    ]
    is_cut = jobs.groupby("processors")["hit"].transform("mean") > 0.4
    if is_cut.any():
        sizes = ", ".join(f"{size:.0f}" for size in np.unique(jobs["processors"][is_cut]))
        warn(f"on {sizes} processors too many runs hit their limit, so these are left out")
    jobs = jobs[~is_cut]
    kept = jobs[jobs.groupby("processors")["run"].transform("size") >= _FEWEST_RUNS]
    if kept["processors"].nunique() < 2:
        counts = jobs["processors"].value_counts().head(8)
        seen = ", ".join(f"{counted(n, 'run')} on {size:.0f}" for size, n in counts.items())
        raise InputError(f"{_NEEDED}, and {whose} has {seen or 'none'}")
    return kept
