"""Say whether a job could run, when it would, and which change would finish it sooner."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.advice.partitions import preemption_warning
from somebus_sim.jobs.advice.risk import check_risk
from somebus_sim.jobs.logs.log import job_table
from somebus_sim.jobs.prediction.forecasting import timeouts
from somebus_sim.jobs.prediction.forecasting.snapshot import Snapshot
from somebus_sim.jobs.prediction.forecasting.waits import Waits, prompt_wait
from somebus_sim.jobs.prediction.model import JobModel
from somebus_sim.jobs.prediction.quantiles import LOW, quantile_at, sum_of
from somebus_sim.jobs.prediction.similar import earlier_runs, runs_named
from somebus_sim.jobs.scheduler.obstacles import unmodelled
from somebus_sim.jobs.service.learning.model import starts_of, with_private_names
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.service.store.schema import TIMES
from somebus_sim.jobs.service.worker.alternatives import Advice, Alternatives, Change
from somebus_sim.jobs.service.worker.new_waits import new_waits, shares_a_partition
from somebus_sim.jobs.sites.sbatch.admission import Admission, Verdict
from somebus_sim.jobs.sites.sbatch.options import Options
from somebus_sim.jobs.sites.sbatch.trial import Trial
from somebus_sim.support.text import duration, iso_time, memory_size

# These two bound the time that a check takes.
_MOST_OWN_JOBS = 2000
_MOST_CANDIDATES = 8
# A change is offered only if it gains both this many seconds and this share of the time to finish.
_LEAST_GAIN = 10.0
_LEAST_SHARE_GAINED = 0.05
# These options of sbatch bear on a job's start, but the scheduler model lacks them.
_NOT_MODELLED = (
    "bb",
    "bbf",
    "begin",
    "contiguous",
    "core-spec",
    "cores-per-socket",
    "deadline",
    "extra-node-info",
    "gpus-per-socket",
    "nice",
    "nodefile",
    "ntasks-per-socket",
    "reboot",
    "resources",
    "segment",
    "sockets-per-node",
    "switches",
    "thread-spec",
    "time-min",
    "tmp",
)
# With these, the job does not join the queue when it is submitted.
_NOT_ELIGIBLE = {
    "hold": "It would be held until you release it, so it has no start.",
    "dependency": (
        "It would wait for other jobs, so it has no start yet. Slurm's test does not check that "
        "they exist."
    ),
}
_NEW_NAME = (
    "Its user has no earlier run of this name, so nothing shows whether its limit is long enough."
)
_ELSEWHERE = Verdict(None, "Slurm may send it to another cluster, whose limits are not known here.")


@dataclass(frozen=True)
class Question:
    """A job that is not submitted, as `schema.Question` describes it."""

    user: str
    options: dict[str, str]
    risk: str | float = "5%"
    components: list[dict[str, str]] = field(default_factory=list)
    trial: Trial | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """Read the JSON that the web process sends."""
        trial = fields.get("trial")
        return replace(cls(**fields), trial=Trial(**trial) if trial else None)


@dataclass(frozen=True)
class _Candidate:
    """A request, what the cluster makes of it, and the job as a job table of one row."""

    change: Change
    admission: Admission
    job: pd.DataFrame


@dataclass(frozen=True)
class _Outcome:
    """What would become of a candidate.

    Attributes:
        times: The `TIMES`, as text.
        turnaround: The median seconds from now until it ends.
        simulated_turnaround: The same, with the wait that the scheduler model alone gives.
        doubt: What its forecast misses, in a sentence.
        is_killed: Whether its limit is expected to kill it, so that it ends without finishing.
    """

    candidate: _Candidate
    times: dict[str, str | None]
    turnaround: float
    simulated_turnaround: float
    doubt: str
    is_killed: bool

    @property
    def finishes(self) -> bool:
        """Whether it has a start, and is expected to end within its limit."""
        return math.isfinite(self.turnaround) and not self.is_killed

    def is_sooner_than(self, other: Self) -> bool:
        """Say whether it ends clearly before another."""
        gain = other.turnaround - self.turnaround
        # A forest knows only what goes together, so the simulation must see a gain too.
        simulated_gain = other.simulated_turnaround - self.simulated_turnaround
        least = max(_LEAST_GAIN, _LEAST_SHARE_GAINED * other.turnaround)
        return gain >= least and simulated_gain >= least


def check_job(
    present: Present, model: JobModel, question: Question, starts: pd.Series
) -> dict[str, Any]:
    """Return `schema.Check` for a job that is not submitted.

    `starts` are what `Forecaster.publish` has returned for the `present`.
    """
    return _Check(present, model, question, starts).answer()


def warm_up(present: Present, model: JobModel, user: str, starts: pd.Series) -> None:
    """Go through a whole check, even if the cluster would refuse the job. The first one is slow."""
    check = _Check(present, model, Question(user, {"time": "1"}), starts)
    check.answer()
    asked = check.candidate(Change())
    check.predict(asked, [asked])


def _warnings(limit: Advice, unchanged: _Outcome | None) -> list[str]:
    if not limit.warning:
        return []
    if unchanged is not None and unchanged.is_killed:
        return [f"{limit.warning} Its predicted end is when it would be killed."]
    return [limit.warning]


class _Check:
    def __init__(
        self, present: Present, model: JobModel, question: Question, starts: pd.Series
    ) -> None:
        self._starts = starts
        self._present = present
        self._site = present.site
        self._question = question
        self._risk = check_risk(question.risk)
        # A demo is not the cluster that the user's sbatch has asked.
        self._trial = None if self._site.rules.is_demo else question.trial
        self._options = self._read(question.options)

        jobs = present.log.jobs
        own_jobs = with_private_names(jobs[jobs["user"] == question.user].tail(_MOST_OWN_JOBS))
        own_log = replace(present.log, jobs=own_jobs.reset_index(drop=True))
        self._own = Snapshot(model, own_log, present.now)
        self._asked = self.candidate(Change())

    def _read(self, stated: dict[str, str]) -> Options:
        """Read options. Once Slurm has judged them, a spelling that we lack is no error."""
        if self._trial is None:
            Options(stated).check()
        return Options.readable(stated)

    def answer(self) -> dict[str, Any]:
        asked = self._asked
        verdict = self._verdict(asked.admission)
        stated = dict(self._options.stated)
        alternatives = Alternatives(self._own.log, asked.job, stated, asked.admission)
        time_advice = alternatives.time_advice(self._risk)
        memory_advice = alternatives.memory_advice(self._risk, self._site.counts_cache)

        waits_for = [text for name, text in _NOT_ELIGIBLE.items() if name in stated]
        has_start = verdict.may_start and not waits_for
        candidates = [asked] if has_start else []
        if (has_start or not verdict.may_start) and not self._question.components:
            candidates += self._changed(alternatives, time_advice, memory_advice)
        outcomes = self.predict(asked, candidates[:_MOST_CANDIDATES])
        unchanged = outcomes.pop(0) if has_start else None
        changes = self._worthwhile_changes(outcomes, unchanged)
        if not verdict.may_start:
            time_advice = time_advice.if_refused()
            memory_advice = memory_advice.if_refused()
        return {
            "can_run": verdict.can_run,
            "why": verdict.why,
            "request": self._request(asked.admission),
            **(unchanged.times if unchanged else dict.fromkeys(TIMES)),
            "is_killed": bool(unchanged and unchanged.is_killed),
            "time_advice": time_advice.to_answer("time limit", duration),
            "memory_advice": memory_advice.to_answer("memory", memory_size),
            "changes": changes,
            "why_no_changes": "" if changes else self._why_no_changes(verdict, unchanged),
            "warnings": _warnings(time_advice, unchanged),
            "notes": self._notes(unchanged) + (waits_for if verdict.may_start else []),
        }

    # Whether it can run

    def candidate(self, change: Change) -> _Candidate:
        options = Options({**self._options.stated, **change.options})
        trial = self._trial
        # Slurm's test holds for another time limit too. The command tests any other change later.
        is_same_job = change.options.keys() <= {"time"} and not (trial and trial.refusal)
        if change.options and not is_same_job:
            trial = None
        admission = self._site.rules.admit(self._question.user, options, trial)
        return _Candidate(change, admission, self._job(options, admission))

    def _other_components(self) -> list[Admission]:
        """Judge the further components of a heterogeneous job."""
        admissions = []
        for stated in self._question.components:
            admission = self._site.rules.admit(self._question.user, self._read(stated), self._trial)
            admissions.append(admission)
        return admissions

    def _verdict(self, first: Admission) -> Verdict:
        here = self._site.rules.general.get("clustername", "")
        if self._trial is not None and self._trial.refusal:
            return first.verdict
        named = self._options.stated.get("clusters", here)
        chosen = self._trial.cluster if self._trial else ""
        if (chosen or named) != here:
            return _ELSEWHERE
        components = [first, *self._other_components()]
        return self._site.rules.verdict_on_all(self._question.user, components)

    def _job(self, options: Options, admission: Admission) -> pd.DataFrame:
        """Return a request as a job table of one row."""
        log = self._present.log
        size = admission.size
        stated = options.stated
        gpu_types = [
            name.removeprefix("gpu:") for name in size.resources if name.startswith("gpu:")
        ]
        row = {
            "job_id": "new",
            "user": self._question.user,
            "name": stated.get("job-name", ""),
            "state": "pending",
            "submit": self._present.now,
            "cluster": log.clusters[0] if log.clusters else "",
            "partition": admission.partition,
            "account": admission.account,
            "qos": admission.qos,
            "processors": size.processors,
            "gpus": size.gpus,
            "memory": size.memory,
            "time_limit": admission.time_limit if math.isfinite(admission.time_limit) else None,
            "min_nodes": size.nodes,
            "gpu_type": ",".join(gpu_types).lower(),
            "constraints": stated.get("constraint", ""),
            "required_nodes": stated.get("nodelist", ""),
            "excluded_nodes": stated.get("exclude", ""),
            "exclusive": "node" if size.is_exclusive else stated.get("exclusive", ""),
            "licenses": stated.get("licenses", ""),
            "reservation": "" if self._site.hides("reservations") else stated.get("reservation"),
        }
        own_jobs = self._own.log.jobs
        if self._site.rules.is_demo and len(own_jobs):  # it has no associations
            row |= own_jobs[["account", "qos"]].iloc[-1].to_dict()
        return with_private_names(job_table(pd.DataFrame([row])))

    def _request(self, first: Admission) -> dict[str, Any]:
        sizes = [first.size, *(each.size for each in self._other_components())]
        memories = [size.memory for size in sizes if size.memory is not None]
        return {
            "partition": first.partition,
            "account": first.account,
            "qos": first.qos,
            "time_limit": first.time_limit,
            "nodes": sum(size.nodes for size in sizes),
            "tasks": sum(size.tasks for size in sizes),
            "processors": sum(size.processors for size in sizes),
            "gpus": sum(size.gpus for size in sizes),
            "memory": sum(memories) if memories else None,
        }

    # What could be changed

    def _changed(
        self, alternatives: Alternatives, limit: Advice, memory: Advice
    ) -> list[_Candidate]:
        """Return the changed requests that no rule of ours refuses."""
        changes = [limit.change] if limit.change else []
        if memory.change:
            changes.append(alternatives.with_enough_time(memory.change, limit))
        if limit.change and memory.change:
            text = f"{limit.change.text} and {memory.change.text}"
            options = limit.change.options | memory.change.options
            changes.append(Change(text, options, caveat=limit.change.caveat))
        changes += alternatives.tighter_limits(self._site, self._present.now, self._risk)
        for change in alternatives.other_sizes() + alternatives.other_partitions(self._site.rules):
            changes.append(alternatives.with_enough_time(change, limit))

        candidates: list[_Candidate] = []
        for change in changes:
            if any(change.options == each.change.options for each in candidates):
                continue
            candidate = self.candidate(change)
            if candidate.admission.verdict.may_start:
                candidates.append(candidate)
            if len(candidates) == _MOST_CANDIDATES:
                break
        return candidates

    def _worthwhile_changes(
        self, outcomes: list[_Outcome], unchanged: _Outcome | None
    ) -> list[dict[str, Any]]:
        """Return `schema.Change` for the changes that help, the best first.

        If the job cannot run `unchanged`, every change helps. If it would be killed, the first
        change that lets it finish helps, and so does any that finishes it sooner than that.
        """
        outcomes = [each for each in outcomes if each.finishes]
        baseline = unchanged
        if unchanged is not None and unchanged.is_killed:
            baseline = outcomes[0] if outcomes else None
        changes = []
        for outcome in sorted(outcomes, key=lambda each: each.turnaround):
            saves = None
            if baseline is not None and baseline.finishes and outcome is not baseline:
                if not outcome.is_sooner_than(baseline):
                    continue
                if baseline is unchanged:
                    saves = round(baseline.turnaround - outcome.turnaround)
            change = outcome.candidate.change
            caveats = [
                change.caveat,
                self._kills(outcome),
                self._preemption(outcome),
                outcome.doubt,
            ]
            changes.append(
                {
                    "change": change.text,
                    "lines": change.lines,
                    "saves": saves,
                    "caveat": " ".join(filter(None, caveats)),
                    **outcome.times,
                }
            )
        return changes

    def _kills(self, outcome: _Outcome) -> str:
        """Return a sentence if a change leaves a higher risk of a kill than was accepted."""
        candidate = outcome.candidate
        limit = candidate.admission.time_limit / candidate.change.run_factor
        asked = self._asked
        if not math.isfinite(limit) or limit < asked.admission.time_limit:
            return ""  # a shorter limit is offered only if it keeps the risk
        at_risk = timeouts.share_at_risk(earlier_runs(self._own.log.jobs, asked.job), limit)
        if at_risk <= self._risk:
            return ""
        return (
            f"It may still be killed: {at_risk:.0%} of its latest runs were cut off at their "
            "limits, or took longer."
        )

    def _why_no_changes(self, verdict: Verdict, unchanged: _Outcome | None) -> str:
        if self._question.components:
            return "A heterogeneous job is offered no changes."
        if not verdict.may_start:
            return "No change to its limit, memory, size or partition was found that lets it run."
        if unchanged is None:
            return "It has no start, so no change can be compared with it."
        goal = "lets it finish" if unchanged.is_killed else "finishes it sooner"
        return f"No change to its limit, memory, size or partition was found that {goal}."

    def _preemption(self, outcome: _Outcome) -> str:
        return preemption_warning(outcome.candidate.job, self._site.settings)

    # When it would run

    def predict(self, asked: _Candidate, candidates: list[_Candidate]) -> list[_Outcome]:
        """Predict each candidate as if it alone joined the queue now."""
        if not candidates:
            return []
        waits = self._waits(candidates)
        runs, is_killed = self._run_times(asked, candidates)
        starts = np.column_stack([waits.medians, waits.intervals])
        starts[np.isnan(starts).any(axis=1)] = np.nan
        finishes = self._own.model.predictor.estimates("flow", sum_of(waits.quantiles, runs))
        # The two are calibrated separately, so a finish could come out before its start.
        earliest_finishes = starts + quantile_at(runs, LOW)[:, None]
        finishes = np.maximum(finishes[["median", "low", "high"]].to_numpy(), earliest_finishes)
        usual_runs = quantile_at(runs, 0.5)
        # A kill comes one whole limit after the start, although the job may fail before that.
        kills = starts + np.column_stack([usual_runs, quantile_at(runs, LOW), usual_runs])
        finishes[is_killed] = np.maximum(finishes, kills)[is_killed]
        simulated = waits.simulated + usual_runs

        outcomes = []
        for row, candidate in enumerate(candidates):
            moments = self._present.now + np.concatenate([starts[row], finishes[row]])
            texts = [iso_time(moment, self._present.log.timezone) for moment in moments]
            times = dict(zip(TIMES, texts, strict=True))
            turnaround = math.inf if np.isnan(finishes[row, 0]) else finishes[row, 0]
            doubt = waits.doubts[row]
            outcomes.append(
                _Outcome(candidate, times, turnaround, simulated[row], doubt, is_killed[row])
            )
        return outcomes

    def _run_times(
        self, asked: _Candidate, candidates: list[_Candidate]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return quantiles of each candidate's run time, and whether it is expected to be killed.

        A job does not run faster for having a shorter limit, so all start from the time that the
        `asked` one needs.
        """
        factors = np.array([[candidate.change.run_factor] for candidate in candidates])
        limits = np.array([[candidate.admission.time_limit] for candidate in candidates])
        predicted = self._own.distributions(asked.job)["run"]
        needed = timeouts.needed_if_killed(self._own.log.jobs, asked.job)
        if not np.isnan(needed).all():
            needed = timeouts.with_early_ends(needed, predicted) * factors
            is_killed = quantile_at(needed, 0.5) >= timeouts.AT_LIMIT * limits[:, 0]
            return np.minimum(needed, limits), is_killed

        is_killed = np.zeros(len(candidates), bool)
        limit = asked.admission.time_limit
        if predicted.max() > limit + timeouts.GRACE:  # the site lets jobs run on
            return predicted * factors, is_killed
        is_cut_off = predicted >= timeouts.AT_LIMIT * limit
        needed = np.where(is_cut_off, timeouts.EXTENSION * predicted, predicted)
        return np.minimum(needed * factors, limits), is_killed

    def _waits(self, candidates: list[_Candidate]) -> Waits:
        jobs = pd.concat([candidate.job for candidate in candidates])
        if self._question.components:  # such a job is the only candidate
            jobs = self._with_other_components(jobs)
        waits = new_waits(self._present, starts_of(self._own.model), self._starts, jobs)

        # Slurm's estimate is for the job as it is, but what the model lacks holds for all.
        estimates = np.full(len(candidates), np.nan)
        if self._trial is not None and self._trial.wait is not None:
            estimates[:] = self._trial.wait
        is_asked = np.array([not candidate.change.options for candidate in candidates])
        waits.check_new_jobs(
            estimates,
            is_tested=is_asked,
            left_out=self._left_out(jobs.head(1 + len(self._question.components))),
            promptly=prompt_wait(self._site.settings),
            is_alone=not self._has_rivals(candidates[0].admission),
        )
        return waits

    def _with_other_components(self, first: pd.DataFrame) -> pd.DataFrame:
        """Return the job table of all the components of a heterogeneous job."""
        components = [first]
        stated_options = self._question.components
        for stated, admission in zip(stated_options, self._other_components(), strict=True):
            components.append(self._job(self._read(stated), admission))
        ids = [f"new+{number}" for number in range(len(components))]
        return pd.concat(components).assign(job_id=ids)

    def _has_rivals(self, admission: Admission) -> bool:
        jobs = self._present.log.jobs
        return shares_a_partition(jobs[jobs["state"] == "pending"], admission.partition).any()

    def _left_out(self, components: pd.DataFrame) -> list[str]:
        """Name what the job's components ask for and the scheduler model lacks."""
        left_out = []
        for typed in (self._question.options, *self._question.components):
            left_out += self._options_left_out(typed)
        if self._site.settings is not None:
            left_out += filter(None, unmodelled(components, self._site.settings))
        return list(dict.fromkeys(left_out))

    def _options_left_out(self, typed: dict[str, str]) -> list[str]:
        options = self._read(typed)
        stated = options.stated
        names = [name for name in _NOT_MODELLED if name in stated]
        names += [name for name in typed if name not in stated]
        if "reservation" in stated and self._site.hides("reservations"):
            names.append("reservation")  # or anybody could find out when one begins
        if any(name.partition(":")[0] != "gpu" for name in options.resources("gres")):
            names.append("gres")
        return [f"--{name}" for name in names]

    def _notes(self, unchanged: _Outcome | None) -> list[str]:
        if unchanged is None:
            return []
        notes = [unchanged.doubt, self._preemption(unchanged)]
        if "array" in self._options.stated:
            notes.append("The times are those of the array's first task.")
        if self._site.rules.has_plugin:
            notes.append("This site's plugin may change the request when it is submitted.")
        name = self._asked.job["name"].iloc[0]
        if name and runs_named(self._own.log.jobs, name)["run"].isna().all():
            notes.append(_NEW_NAME)
        return [note for note in notes if note]
