"""Train a new model, and keep it if it is no worse on the latest jobs, which it has not seen.

The worker runs this as a process of its own, so that training never holds up an answer.
"""

import json
import os
import sqlite3
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.inspection import FEWEST_JOBS
from somebus_sim.jobs.logs.log import DAY, JobLog
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.model import JobModel, train_job_model
from somebus_sim.jobs.prediction.quantiles import quantile_at
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts
from somebus_sim.jobs.prediction.waiting.queues import Queue, in_order
from somebus_sim.jobs.service.learning.present import (
    MODEL_FILE,
    UNTRAINED,
    Present,
    stored_model,
    with_private_names,
)
from somebus_sim.jobs.service.learning.scores import accuracies
from somebus_sim.jobs.service.options import WorkerOptions
from somebus_sim.jobs.service.store import Store
from somebus_sim.support.errors import InputError
from somebus_sim.support.running.runner import core_limit

_FIRST_AFTER, _GROWTH = 2 * FEWEST_JOBS, 0.2
_TRIED_SHARE, _MOST_TRIED, _MOMENTS = 0.15, 2000, 100


def is_due(present: Present, last: dict[str, Any] | None) -> bool:
    """Say whether enough jobs have ended since the `last` training: a fifth more, or a day's."""
    ends = present.log.jobs["end"][present.log.scored]
    if last is None:
        return len(ends) >= _FIRST_AFTER
    new = (ends > last["at"]).sum()
    is_old = present.now > last["at"] + DAY
    return bool(new >= max(FEWEST_JOBS, 0 if is_old else _GROWTH * last["jobs"]))


def retrain(options: WorkerOptions) -> None:
    """Train and try a model. The store's `training` document tells the outcome."""
    store = Store(options.state)
    present = Present.of(store)
    log = replace(present.log, jobs=with_private_names(present.log.jobs))
    try:
        old = stored_model(options.state)
    except InputError:  # a damaged file
        old = UNTRAINED
    ends = np.sort(log.jobs["end"][log.scored])
    cut = max(ends[-1 - min(int(_TRIED_SHARE * len(ends)), _MOST_TRIED)], old.trained_until)
    record: dict[str, Any] = {"at": present.now, "jobs": len(ends), "kept": False}
    if (earlier := log.as_of(cut)).scored.sum() >= FEWEST_JOBS:
        new = train_job_model(earlier, seed=options.seed, workers=options.workers)
        trial = Trial(log, present, cut)
        # With few examples, the scheduler model may tell starts better than the forest over it.
        starts = max(filter(None, [new.start_model, SimulatedStarts()]), key=trial.of_starts)
        new = new.with_starts(starts)
        record |= {"old_accuracy": trial.of(old), "new_accuracy": trial.of(new)}
        if record["new_accuracy"] >= record["old_accuracy"]:
            new.save(Path(options.state, MODEL_FILE))
            record["kept"] = True
    store.put({"training": record})


class Trial:
    """The run times and the starts that became known after the Unix time `cut`."""

    def __init__(self, log: JobLog, present: Present, cut: float) -> None:
        self._timeline, self._now = Timeline.of(log), present.now
        self._rows = np.flatnonzero(log.scored & (log.jobs["submit"] > cut))
        spacing = int((log.jobs["submit"] > cut).sum()) // _MOMENTS + 1
        queue = Queue(log, log.clusters[0], present.site.settings)
        parts = list(queue.examples(cut, present.now, spacing, _MOMENTS))
        self._examples = in_order(parts) if parts else pd.DataFrame({"ahead": []})

    def of(self, model: JobModel) -> float:
        """Return the mean of a model's accuracies for run times and for starts. NaN is no trial."""
        timeline, rows = self._timeline, self._rows
        scores = [self.of_starts(model.start_model or SimulatedStarts())] * self._has_starts
        if len(rows):
            runs = model.predictor.distributions(timeline, rows, timeline.asked[rows])["run"]
            scores.append(accuracies(quantile_at(runs, 0.5), timeline.outcomes["run"][rows]).mean())
        return float(np.mean(scores)) if scores else np.nan

    def of_starts(self, starts: SimulatedStarts) -> float:
        """Return the accuracy of the waits that were still ahead of the jobs."""
        if not self._has_starts:
            return 0.0
        actual = self._examples["ahead"].to_numpy()
        predicted = quantile_at(starts.ahead(self._examples, self._now)[0], 0.5)
        return float(accuracies(predicted, actual)[np.isfinite(actual)].mean())

    @property
    def _has_starts(self) -> bool:
        return bool(np.isfinite(self._examples["ahead"]).any())


if __name__ == "__main__":
    os.nice(19)
    warnings.simplefilter("ignore")
    given = WorkerOptions(**json.loads(sys.argv[1]))
    try:
        with core_limit(given.workers):
            retrain(given)
    except (InputError, sqlite3.Error) as error:
        sys.exit(f"cannot retrain: {error}")
