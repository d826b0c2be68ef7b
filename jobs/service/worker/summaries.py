"""Sum up the cluster: its queue now and over the next day, and its usage."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, partitions_in
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.service.learning.present import Present
from somebus_sim.jobs.usage.report import MOST_CHANGES, TABLES, usage_of
from somebus_sim.support.text import iso_time

_USAGE_DAYS, _MOST_ROWS = 30, 200


def cluster_document(present: Present, jobs: pd.DataFrame, found: pd.DataFrame) -> dict[str, Any]:
    """Return totals for the cluster and each partition. `found` holds the jobs' predictions."""
    site, is_running, held = (
        present.site,
        (jobs["state"] != "pending").to_numpy(),
        held_processors(jobs),
    )

    held = held * (jobs["state"] != "suspended").to_numpy()

    def totals(is_own: np.ndarray, processors: float | None) -> dict[str, Any]:
        return {
            "processors": processors,
            "processors_in_use": held[is_own & is_running].sum(),
            "running": (is_own & is_running).sum(),
            "waiting": (is_own & ~is_running).sum(),
            "processors_waiting": held[is_own & ~is_running].sum(),
        }

    partitions = []
    for name in site.rules.partitions:
        lists = [text for text in jobs["partition"].unique() if name in partitions_in(text)]
        size = site.settings.total("processors", name) if site.settings else None
        partitions.append({"name": name, **totals(jobs["partition"].isin(lists).to_numpy(), size)})
    start, finish, hours = found["start"].to_numpy(), found["finish"].to_numpy(), []
    for moment in present.now + 3600 * np.arange(25):
        has_started = is_running | ((start <= moment) & (moment > present.now))
        # Each job's median is predicted alone, so together they may overfill the machine.
        in_use = min(held[has_started & ~(finish < moment)].sum(), site.processors)
        time = iso_time(moment, present.log.timezone)
        hours.append({"time": time, "processors_in_use": in_use, "waiting": (~has_started).sum()})
    whole = totals(np.ones(len(jobs), bool), site.processors)
    return {**whole, "partitions": partitions, "next_day": hours}


def usage_documents(present: Present) -> dict[str, Any]:
    """Return the usage as operators see it, as anybody does, and each user's own part of it."""
    jobs = present.log.jobs
    jobs = jobs[jobs["run"].notna() & (jobs["end"] > present.now - _USAGE_DAYS * DAY)]
    if jobs.empty:
        return {}
    found = usage_of(replace(present.log, jobs=jobs), None)
    whole: dict[str, Any] = {
        "since": iso_time(jobs["end"].min(), present.log.timezone),
        "total": found.total,
    }
    whole |= {"summary": found.verdict, "notes": found.notes}
    whole |= {name: getattr(found, name)[:_MOST_ROWS] for name in TABLES}
    documents: dict[str, Any] = {
        "usage": whole | {"changes": found.changes[:MOST_CHANGES]},
        "usage for anybody": whole | {"by_account": [], "by_user": [], "changes": []},
    }
    for row in found.by_user.to_dict("records"):
        documents[f"usage of {row['user']}"] = {"by_user": [row], "changes": []}
    for row in found.changes.groupby("user").head(MOST_CHANGES).to_dict("records"):
        documents[f"usage of {row['user']}"]["changes"].append(row)
    return documents
