"""Run an Optuna study for each target, and write what the studies found."""

import hashlib
import itertools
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
from somebus_sim.models.tuning.results import Tuning
from somebus_sim.models.tuning.search import check_search, grid_points, quiet_optuna
from somebus_sim.models.tuning.storage import open_storage, shown
from somebus_sim.models.tuning.studies import Objective, Study
from somebus_sim.models.tuning.upgrades import continued_study
from somebus_sim.support.errors import InputError, check_integer, check_number, counted, warn
from somebus_sim.support.outputs import StrPath, write_files
from somebus_sim.support.running.journal import fingerprint
from somebus_sim.support.running.runner import Runner

JOURNAL = "study.log"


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
        self.search = check_search(self.search).replace(
            "optuna", "tpe"
        )  # the name in stored studies
        if self.trials is not None:
            self.trials = check_integer("trials", self.trials, 1, 100_000)
        if self.timeout is not None:
            self.timeout = check_number("the timeout in seconds", self.timeout, 0.001, 10**8)
        if self.search == "none":  # a grid of one point, which is the model's own settings
            self.search, self.spec = "grid", replace(self.spec, space={}, grid={})
        elif not (self.spec.space or self.spec.grid):
            warn(f"{self.model} has no settings, so it gets one trial")
            self.search = "grid"
        elif self.search == "grid" and not self.spec.grid:
            raise InputError(f"{self.model} has no grid; use --search optuna")

    @property
    def _budget(self) -> float:
        """The most trials for each target, which is infinite if only the timeout limits them."""
        if self.search == "grid":
            return min(self.trials or math.inf, len(grid_points(self.spec)))
        return self.trials or (math.inf if self.timeout else 2 * self.spec.trials)

    def run(
        self, objectives: Mapping[str, Objective], runner: Runner, settings: dict[str, Any]
    ) -> Tuning:
        """Run or resume the studies, write the report if `out` is set, and return the result.

        `objectives` has an entry for each target. `settings` is recorded in the result.
        """
        place = self.storage or (self.out and Path(self.out) / JOURNAL)
        with quiet_optuna(), open_storage(place) as storage:
            owner = self._owner()
            studies = {
                name: self._study(storage, name, each, owner, runner)
                for name, each in objectives.items()
            }
            self._run_trials(studies, objectives, runner)
            settings = {"model": self.model, **settings, "search": self.search}
            settings |= {"trials": self.trials, "timeout": self.timeout}
            settings |= {"storage": shown(place), "seed": self.seed}
            names = {target: study.stored.study_name for target, study in studies.items()}
            best = {target: _best(target, study) for target, study in studies.items()}
            tuning = Tuning(self.model, best, _table(studies), settings | {"studies": names})
            if self.out is not None:
                write_tuning(tuning, {n: each.stored for n, each in studies.items()}, self.out)
        return tuning

    def _study(
        self,
        storage: optuna.storages.BaseStorage,
        target: str,
        objective: Objective,
        owner: list[str],
        runner: Runner,
    ) -> Study:
        def opened(name: str) -> Study:
            stored = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
            return Study(stored, storage, self.spec, self.search == "grid", self.seed, owner)

        # Other data or settings give another name, so that no trial is reused for them.
        identity = fingerprint(objective, self.search, bool(self.spec.grid))
        name = f"{self.model} {target} {identity[:12]}"
        return continued_study(storage, name, opened, objective, runner)

    def _owner(self) -> list[str]:
        """Return the tokens that mark trials in a shared storage as belonging to this `out`.

        The hash of the host and path survives if the folder is deleted. The random token, which is
        kept in the folder, survives if the run is resumed on another host of a cluster.
        """
        if self.storage is None:
            return []
        if self.out is None:
            return [secrets.token_hex(6)]
        token = Path(self.out, ".owner").resolve()
        if not token.exists():
            write_files({token: secrets.token_hex(6)})
        place = hashlib.sha256(f"{socket.gethostname()} {token}".encode()).hexdigest()[:12]
        return [place, token.read_text()]

    def _run_trials(
        self, studies: dict[str, Study], objectives: Mapping[str, Objective], runner: Runner
    ) -> None:
        """Give the workers a trial from each study in turn, until the trials or time run out."""
        deadline, turns = time.monotonic() + (self.timeout or math.inf), deque(studies)
        total = self._budget * len(studies)
        trials = [each for study in studies.values() for each in study.trials()]
        done = sum(each.state.is_finished() for each in trials)
        if done:
            warn(f"resuming with {counted(done, 'trial')} done")
        self._report(runner, 0, total)
        with runner.pool(int(min(total, 2))) as pool:
            for asked in itertools.count():
                # However short the time, each target gets a trial.
                is_open = time.monotonic() < deadline or asked < len(studies)
                if turns and is_open and len(pool) < pool.size:
                    target = turns.popleft()
                    if (trial := studies[target].ask(objectives[target], self._budget)) is not None:
                        pool.submit((target, trial[0]), trial[1])
                        turns.append(target)
                elif len(pool):
                    (target, number), outcome = pool.take()
                    studies[target].tell(number, outcome)
                    self._report(runner, done := done + 1, total)
                else:
                    return

    def _report(self, runner: Runner, done: int, total: float) -> None:
        if math.isfinite(total):
            runner.report("Tuning", min(done, int(total)), int(total))


def _best(target: str, study: Study) -> dict[str, Any]:
    failures = [each.user_attrs.get("failure", "unknown") for each in study.trials(TrialState.FAIL)]
    if not (complete := study.trials(TrialState.COMPLETE)):
        cause = failures[0] if failures else "they are running elsewhere; try again later"
        raise InputError(f"no trial for {target} is complete: {cause}")
    if failures:
        warn(f"{counted(len(failures), 'trial')} for {target} failed, the first with {failures[0]}")
    if running := study.trials(TrialState.RUNNING):
        warn(
            f"{counted(len(running), 'trial')} for {target} did not end here; the run that began "
            "them can finish them"
        )
    return study.settings(min(complete, key=lambda each: each.values[0]))


def _table(studies: dict[str, Study]) -> pd.DataFrame:
    return pd.DataFrame(
        {"target": target, "trial": trial.number, "state": trial.state.name.lower()}
        | {"error": trial.value, "seconds": trial.user_attrs.get("seconds")}
        | {study.headings[name]: value for name, value in study.labels(trial).items()}
        | {"failure": trial.user_attrs.get("failure")}
        for target, study in studies.items()
        for trial in study.trials()
    )
