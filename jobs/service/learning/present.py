"""The cluster as the store last saw it, and the model that answers for it."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import JobLog, job_table
from somebus_sim.jobs.logs.reading import read_export
from somebus_sim.jobs.prediction.features.timeline import Timeline
from somebus_sim.jobs.prediction.model import JobModel, load_job_model
from somebus_sim.jobs.prediction.predictors.base import Predictor
from somebus_sim.jobs.prediction.quantiles import quantile_at, quantiles_through
from somebus_sim.jobs.prediction.waiting.base import SimulatedStarts
from somebus_sim.jobs.service.store import Store
from somebus_sim.jobs.sites.site import Site
from somebus_sim.models.forests.forest import QUANTILES

JOBS_READ = 100_000  # of those that ended; the store keeps the older ones too
MODEL_FILE = "jobs.model"
_MARKS = str.maketrans("0123456789", "!$%&*+-/:=")


@dataclass(frozen=True)
class Present:
    """The latest jobs at the Unix time `now`."""

    log: JobLog
    site: Site
    now: float

    @classmethod
    def of(cls, store: Store) -> Self:
        """Read the store, after the source's first look."""
        with store.transaction(writes=False):
            text, clock, site = store.export(JOBS_READ), store.get("clock"), store.get("site")
        site, zone = Site.of(site), clock["timezone"]
        log = (
            read_export(text, zone) if "\n" in text else JobLog(job_table(pd.DataFrame()), {}, zone)
        )
        log = replace(log, processors=dict.fromkeys(log.clusters, site.processors))
        return cls(log, site, float(np.fmax(clock["now"], log.last_event if len(log.jobs) else 0)))


def with_private_names(jobs: pd.DataFrame) -> pd.DataFrame:
    """Make each user's job names differ from everybody else's.

    The model learns from jobs of the same name, so a prediction would otherwise tell a user which
    names others use. The mark has no letter or digit, and so leaves the name's own pattern alone.
    """
    marks = {
        user: str(zlib.crc32(user.encode())).translate(_MARKS) for user in jobs["user"].unique()
    }
    names = jobs["name"] + jobs["user"].map(marks).astype(jobs["name"].dtype)
    return jobs.assign(name=names.where(jobs["name"] != "", ""))


class _FromRequests(Predictor):
    """Expects a job to run as long as the user's last ones like it, or else to its limit."""

    def distributions(
        self, timeline: Timeline, rows: np.ndarray, asked: np.ndarray
    ) -> dict[str, np.ndarray]:
        usual, limit, last_two = timeline.columns(["estimate", "time_limit", "last_two"], rows).T
        longest = np.where(limit > 0, limit, 10 * usual)
        run = quantiles_through(usual / np.where(last_two > 0, 4, 50), usual, longest)
        return {"run": run, "wait": np.zeros((len(rows), QUANTILES))}

    def estimates(self, target: str, quantiles: np.ndarray) -> pd.DataFrame:
        shares = {"predicted": 0.5, "median": 0.5, "low": 0.05, "high": 0.95}
        return pd.DataFrame({name: quantile_at(quantiles, share) for name, share in shares.items()})


UNTRAINED = JobModel("requests", 0, [], 0.0, {}, _FromRequests(), SimulatedStarts())


def stored_model(state: str) -> JobModel:
    """Return the model that last passed its trial, or `UNTRAINED`."""
    if not (path := Path(state, MODEL_FILE)).exists():
        return UNTRAINED
    model = load_job_model(path)
    return model.with_starts(model.start_model or SimulatedStarts())
