"""Run an Optuna study for each target, and write what the studies found."""

import hashlib
import math
import secrets
import socket
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from optuna.trial import TrialState

from somebus_sim.models.spec import ModelSpec
from somebus_sim.models.tuning.report import write_tuning
from somebus_sim.models.tuning.results import FILES, Tuning
from somebus_sim.models.tuning.search import (
    CorrectedObjective,
    FoldErrors,
    check_search,
    grid_points,
    quiet_optuna,
)
from somebus_sim.models.tuning.storage import open_storage, without_password
from somebus_sim.models.tuning.studies import Study, best_trial
from somebus_sim.models.tuning.upgrades import continued_study
from somebus_sim.support.errors import InputError, check_integer, check_number, counted, warn
from somebus_sim.support.outputs import StrPath, write_files
from somebus_sim.support.running.journal import fingerprint
from somebus_sim.support.running.runner import Runner

# The storage in the output folder, if the user names no other.
JOURNAL = "study.log"
# Limits on the arguments, which lie far beyond any sensible value and catch only mistakes.
_MAX_TRIALS = 100_000
_MAX_SECONDS = 10**8
# The length of a fingerprint or a token. So many hexadecimal digits do not collide by chance.
_HEX_DIGITS = 12


@dataclass
class Campaign:
    """One tuning run: a study for each target, all sharing the workers and the time limit.

    `model` is the model's name and `spec` its `ModelSpec`. The other attributes are the arguments
    of `tune` with the same names.
    """

    model: str
    spec: ModelSpec
    search: str
    trials: int | None
    timeout: float | None
    storage: StrPath | None
    out: StrPath | None
    seed: int

    def __post_init__(self) -> None:
        self.search = check_search(self.search)
        if self.search == "optuna":
            self.search = "tpe"  # the name in stored studies
        if self.trials is not None:
            self.trials = check_integer("trials", self.trials, 1, _MAX_TRIALS)
        if self.timeout is not None:
            self.timeout = check_number("the timeout in seconds", self.timeout, 0.001, _MAX_SECONDS)
        if self.search == "none":  # a grid of one point, which is the model's own settings
            self.search = "grid"
            self.spec = replace(self.spec, space={}, grid={})
        elif not (self.spec.space or self.spec.grid):
            warn(f"{self.model} has no settings, so it gets one trial")
            self.search = "grid"
        elif self.search == "grid" and not self.spec.grid:
            raise InputError(f'{self.model} has no grid; use `search="optuna"`')

    @property
    def _budget(self) -> float:
        """The most trials for each target, which is infinite if only the timeout limits them."""
        if self.search == "grid":
            return min(self.trials or math.inf, len(grid_points(self.spec)))
        if self.trials:
            return self.trials
        return math.inf if self.timeout else 2 * self.spec.trials

    @property
    def _location(self) -> StrPath | None:
        if not self.storage and self.out:
            return Path(self.out) / JOURNAL
        return self.storage

    def has_study(self, target: str, is_corrected: bool) -> bool:
        """Say whether the storage holds a study of this model and target, with a prior or not."""
        with quiet_optuna(), open_storage(self._location) as storage:
            names = [study.study_name for study in storage.get_all_studies()]
        return self._title(target, is_corrected) in [name.rpartition(" ")[0] for name in names]

    def _title(self, target: str, is_corrected: bool) -> str:
        """Return the name of a study without its fingerprint."""
        if is_corrected:
            return f"{self.model} {target} with a prior"
        return f"{self.model} {target}"

    def run(
        self, objectives: Mapping[str, FoldErrors], runner: Runner, settings: dict[str, Any]
    ) -> Tuning:
        """Run or resume the studies, write the report if `out` is set, and return the result.

        `objectives` has an entry for each target. `settings` is recorded in the result.
        """
        location = self._location
        with quiet_optuna(), open_storage(location) as storage:
            owner = self._owner()
            studies = {}
            for target, objective in objectives.items():
                studies[target] = self._study(storage, target, objective, owner, runner)
            self._run_trials(studies, objectives, runner)

            best = {target: _best_settings(target, study) for target, study in studies.items()}
            stored = {target: study.stored for target, study in studies.items()}
            record = {
                "model": self.model,
                **settings,
                "search": self.search,
                "trials": self.trials,
                "timeout": self.timeout,
                "storage": without_password(location),
                "seed": self.seed,
                "studies": {target: study.study_name for target, study in stored.items()},
            }
            tuning = Tuning(self.model, best, _table_of_trials(studies), record)
            if self.out is not None:
                write_tuning(tuning, stored, self.out, FILES)
        return tuning

    def _study(
        self,
        storage: optuna.storages.BaseStorage,
        target: str,
        objective: FoldErrors,
        owner: list[str],
        runner: Runner,
    ) -> Study:
        def open_study(name: str) -> Study:
            stored = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
            return Study(stored, storage, self.spec, self.search == "grid", self.seed, owner)

        # Other data or settings give another name, so that no trial is reused for them.
        subject = objective.identity if isinstance(objective, CorrectedObjective) else objective
        identity = fingerprint(subject, self.search, bool(self.spec.grid))
        title = self._title(target, isinstance(objective, CorrectedObjective))
        name = f"{title} {identity[:_HEX_DIGITS]}"
        return continued_study(storage, name, open_study, objective, runner)

    def _owner(self) -> list[str]:
        """Return the tokens that mark trials in a shared storage as belonging to this `out`.

        The hash of the host and path survives if the folder is deleted. The random token, which is
        kept in the folder, survives if the run is resumed on another host of a cluster.
        """
        if self.storage is None:
            return []
        if self.out is None:
            return [secrets.token_hex(_HEX_DIGITS // 2)]
        token_file = Path(self.out, ".owner").resolve()
        if not token_file.exists():
            write_files({token_file: secrets.token_hex(_HEX_DIGITS // 2)})
        host_and_path = f"{socket.gethostname()} {token_file}"
        digest = hashlib.sha256(host_and_path.encode()).hexdigest()
        return [digest[:_HEX_DIGITS], token_file.read_text()]

    def _run_trials(
        self, studies: dict[str, Study], objectives: Mapping[str, FoldErrors], runner: Runner
    ) -> None:
        """Give the workers a trial from each study in turn, until the trials or time run out."""
        deadline = time.monotonic() + (self.timeout or math.inf)
        total = self._budget * len(studies)
        done = sum(_count_finished(study) for study in studies.values())
        if done:
            warn(f"resuming with {counted(done, 'trial')} done")
        _report_progress(runner, 0, total)

        # The targets whose studies may need more trials, with the next to be asked in front.
        turns = deque(studies)
        times_asked = 0
        # The pool needs to know only whether there is more than one task.
        with runner.pool(int(min(total, 2))) as pool:
            while True:
                # However short the time, each target gets a trial.
                has_time = time.monotonic() < deadline or times_asked < len(studies)
                if turns and has_time and len(pool) < pool.size:
                    target = turns.popleft()
                    trial = studies[target].ask(objectives[target], self._budget)
                    times_asked += 1
                    if trial is not None:
                        number, evaluate = trial
                        pool.submit((target, number), evaluate)
                        turns.append(target)
                elif len(pool):
                    (target, number), outcome = pool.take()
                    studies[target].tell(number, outcome)
                    done += 1
                    _report_progress(runner, done, total)
                else:
                    return


def _count_finished(study: Study) -> int:
    return sum(trial.state.is_finished() for trial in study.trials())


def _report_progress(runner: Runner, done: int, total: float) -> None:
    if math.isfinite(total):
        runner.report("Tuning", min(done, int(total)), int(total))


def _best_settings(target: str, study: Study) -> dict[str, Any]:
    """Return the settings of the study's best trial, and warn of any that did not complete."""
    complete = study.trials(TrialState.COMPLETE)
    running = study.trials(TrialState.RUNNING)
    failed = study.trials(TrialState.FAIL)
    causes = [trial.user_attrs.get("failure", "unknown") for trial in failed]
    if not complete:
        cause = causes[0] if causes else "they are running elsewhere; try again later"
        raise InputError(f"no trial for {target} is complete: {cause}")
    if failed:
        warn(f"{counted(len(failed), 'trial')} for {target} failed, the first with {causes[0]}")
    if running:
        warn(
            f"{counted(len(running), 'trial')} for {target} did not end here; the run that began "
            "them can finish them"
        )
    return study.settings(best_trial(complete))


def _table_of_trials(studies: dict[str, Study]) -> pd.DataFrame:
    rows = []
    for target, study in studies.items():
        for trial in study.trials():
            settings = {study.headings[name]: label for name, label in study.labels(trial).items()}
            rows.append(
                {
                    "target": target,
                    "trial": trial.number,
                    "state": trial.state.name.lower(),
                    "error": trial.value,
                    "seconds": trial.user_attrs.get("seconds"),
                    **settings,
                    "failure": trial.user_attrs.get("failure"),
                }
            )
    return pd.DataFrame(rows)
