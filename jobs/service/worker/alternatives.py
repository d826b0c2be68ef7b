"""Turn the advice of `jobs.advice` into changes to a batch script's options."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.limits import limit_for
from somebus_sim.jobs.advice.memory import memory_for
from somebus_sim.jobs.advice.partitions import slowness
from somebus_sim.jobs.advice.placement import nearby_sizes
from somebus_sim.jobs.logs.log import JobLog
from somebus_sim.jobs.prediction.forecasting.timeouts import share_at_risk, whole_minutes
from somebus_sim.jobs.prediction.similar import earlier_runs, runs_named
from somebus_sim.jobs.scheduler.settings.slurm.output import Row
from somebus_sim.jobs.sites.sbatch.admission import Admission, Rules
from somebus_sim.jobs.sites.site import Site
from somebus_sim.support.errors import counted
from somebus_sim.support.text import duration, memory_size

_SIZE_OPTIONS = ("ntasks", "nodes", "cpus-per-task")  # the first that a script has is scaled
_MAY_BE_CACHE = (
    "its peaks are high, but on this cluster they include the page cache, and no run of it has run "
    "out, so the request stands"
)
_UNEVEN_NODES = (
    "--mem is for each node, and Slurm may share the tasks out unevenly, so the request stands; "
    "with --mem-per-cpu or --ntasks-per-node it could be less"
)


@dataclass(frozen=True)
class Change:
    """New values for some of sbatch's options.

    Attributes:
        text: What it amounts to, such as `a shorter limit`.
        run_factor: The factor by which it multiplies the run time.
        caveat: What it risks, in a sentence.
    """

    text: str = ""
    options: dict[str, str] = field(default_factory=dict)
    run_factor: float = 1.0
    caveat: str = ""

    @property
    def lines(self) -> list[str]:
        """The lines to paste into the script."""
        return [f"#SBATCH --{name}={value}" for name, value in self.options.items()]


@dataclass(frozen=True)
class Advice:
    """An advised time limit or memory, and the change that requests it, unless the request does.

    Attributes:
        warning: A sentence if the request may kill the job.
    """

    requested: float | None
    advised: float | None
    reason: str
    change: Change | None = None
    warning: str = ""

    def if_refused(self) -> Self:
        """Return it for a job that cannot run, whose request must not be said to stand."""
        if self.advised != self.requested:
            return self
        return replace(self, advised=None, reason="the job cannot run as it is")

    def to_answer(self, noun: str, spell: Callable[[float], str]) -> dict[str, Any]:
        """Return it as `schema.Advice`. `noun` says what is advised, and `spell` writes that."""
        if self.advised is None:
            text = f"No {noun} is advised: {self.reason}."
        elif self.advised == self.requested:
            text = f"No change to its {noun} of {spell(self.advised)} is advised: {self.reason}."
        else:
            text = f"The advised {noun} is {spell(self.advised)}: {self.reason}."
        return {
            "requested": self.requested,
            "advised": self.advised,
            "reason": self.reason,
            "text": text,
            "lines": self.change.lines if self.change else [],
        }


@dataclass(frozen=True)
class Alternatives:
    """What could be changed in one job that is not submitted yet.

    Attributes:
        own_log: The earlier jobs of its user. No advice rests on anybody else's.
        job: The job, as a job table of one row.
        options: Its options for sbatch.
        admission: What the cluster makes of those options.
    """

    own_log: JobLog
    job: pd.DataFrame
    options: dict[str, str]
    admission: Admission

    def time_advice(self, risk: float) -> Advice:
        """Advise the time limit."""
        found = limit_for(self.own_log, self.job, risk, longest=self.admission.longest)
        change = None
        if found.advised and found.advised != found.requested:
            is_shorter = found.advised < (found.requested or math.inf)
            text = "a shorter limit" if is_shorter else "a longer limit"
            change = Change(text, {"time": duration(found.advised)})
            if found.advised == self.admission.longest:  # which no evidence has chosen
                change = _tighter_limit(text, found.advised)
        return Advice(found.requested, found.advised, found.reason, change, found.warning)

    def with_enough_time(self, change: Change, limit: Advice) -> Change:
        """Lengthen the limit of a change if that slows the job, or if the request is too short."""
        requested = self.admission.time_limit
        if not math.isfinite(requested):
            return change
        needed = max(requested, limit.advised or 0) * change.run_factor
        longer = float(whole_minutes(np.array(needed)))
        if needed <= requested:
            return change
        text = change.text
        if (limit.advised or 0) > requested:
            text += " and a longer limit"
        return replace(change, text=text, options=change.options | {"time": duration(longer)})

    def tighter_limits(self, site: Site, now: float, risk: float) -> list[Change]:
        """Return the limits that the partition allows or that fit before a reservation.

        One that would have killed more than the `risk` of the job's earlier runs is left out.
        """
        admission = self.admission
        limits = {}
        if admission.time_limit > admission.longest:
            limits[admission.longest] = "the longest limit allowed"
        for gap in site.gaps(admission.partition, now, admission.time_limit):
            limits[gap.limit] = f"a limit that fits before {gap.before}"
        runs = earlier_runs(self.own_log.jobs, self.job)
        return [
            _tighter_limit(text, limit)
            for limit, text in limits.items()
            if share_at_risk(runs, limit) <= risk
        ]

    def memory_advice(self, risk: float, counts_cache: bool) -> Advice:
        """Advise the memory, with the option for it that the script already uses.

        If the site `counts_cache`, a job's peak includes the files that it has read.
        """
        found = memory_for(self.own_log, self.job, risk)
        if not found.advised or found.advised == found.requested:
            return Advice(found.requested, found.advised, found.reason)
        size = self.admission.size
        # The job's total is this many times the option's value.
        copies = {
            "mem-per-cpu": size.processors,
            "mem-per-gpu": max(size.gpus, 1),
            "mem": size.nodes,
        }
        may_be_uneven = self._may_be_uneven()
        default = "mem-per-cpu" if may_be_uneven else "mem"
        option = next((name for name in copies if name in self.options), default)
        is_less = found.advised < (found.requested or math.inf)
        if is_less and option == "mem" and may_be_uneven:
            return Advice(found.requested, found.requested, _UNEVEN_NODES)
        if counts_cache and not is_less and not self._has_run_out_of_memory():
            return Advice(found.requested, found.requested, _MAY_BE_CACHE)
        text = "less memory" if is_less else "more memory"
        change = Change(text, {option: memory_size(found.advised / copies[option])})
        return Advice(found.requested, found.advised, found.reason, change)

    def _has_run_out_of_memory(self) -> bool:
        jobs = self.own_log.jobs
        return bool((runs_named(jobs, self.job["name"].iloc[0])["state"] == "out_of_memory").any())

    def _may_be_uneven(self) -> bool:
        """Say whether Slurm is free to put more of the job's tasks on one node than on another."""
        nodes = self.admission.size.nodes
        if nodes == 1 or "ntasks" not in self.options or "ntasks-per-node" in self.options:
            return False
        return self.options["ntasks"] != str(nodes)

    def other_sizes(self) -> list[Change]:
        """Return the nearest sizes at which the job has run, if its runs follow a scaling law."""
        counts = {
            name: int(self.options[name])
            for name in _SIZE_OPTIONS
            if self.options.get(name, "").isdecimal()
        }
        if not counts:
            return []
        scaled_option = next(iter(counts))
        changes = []
        for processors, run_factor in nearby_sizes(self.own_log, self.job).items():
            size = self.admission.size.processors
            count, remainder = divmod(counts[scaled_option] * processors, size)
            if remainder:
                continue
            options = {}
            if "nodes" in counts:  # they grow or shrink with the tasks
                options["nodes"] = str(math.ceil(counts["nodes"] * processors / size))
            options[scaled_option] = str(count)
            changes.append(Change(counted(processors, "processor"), options, run_factor))
        return changes

    def other_partitions(self, rules: Rules) -> list[Change]:
        """Return a change for each other partition that is up and open to all."""
        present = self.admission.partition
        names = [
            name
            for name, settings in rules.partitions.items()
            if name not in ("", present) and _is_open(settings)
        ]
        present_factor, *factors = slowness(self.own_log.jobs, pd.Series([present, *names]))
        # Another partition may have another default limit, and the job must keep its own.
        kept = {}
        if "time" not in self.options and math.isfinite(self.admission.time_limit):
            kept["time"] = duration(self.admission.time_limit)
        return [
            Change(f"the partition {name}", {"partition": name, **kept}, factor / present_factor)
            for name, factor in zip(names, factors, strict=True)
        ]


def _tighter_limit(text: str, seconds: float) -> Change:
    limit = duration(seconds)
    return Change(text, {"time": limit}, caveat=f"It is killed if it needs more than {limit}.")


def _is_open(partition: Row) -> bool:
    is_special = any(partition.get(name) == "YES" for name in ("hidden", "rootonly", "reqresv"))
    is_up = partition.get("state", "UP") == "UP"
    return is_up and not is_special and partition.get("allowgroups", "ALL") == "ALL"
