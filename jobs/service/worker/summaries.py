"""Sum up the cluster: its queue now and over the next day, and its usage."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.logs.log import DAY, partitions_in
from somebus_sim.jobs.scheduler.traces import held_processors
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.usage.report import MOST_CHANGES, TABLES, usage_of
from somebus_sim.support.text import iso_time

_HOUR = 3600
_USAGE_PERIOD = 30 * DAY
_MOST_ROWS = 200  # of each table of usage, which is as many as a page can show


def cluster_document(
    present: Present, jobs: pd.DataFrame, predictions: pd.DataFrame
) -> dict[str, Any]:
    """Return `schema.Cluster` for the jobs that wait or run, given their predictions."""
    site = present.site
    # A suspended job holds no processors, and a waiting one counts with those that it asks for.
    queue = pd.DataFrame(
        {
            "processors": np.where(jobs["state"] == "suspended", 0, held_processors(jobs)),
            "is_waiting": jobs["state"] == "pending",
            "start": predictions["start"],
            "finish": predictions["finish"],
        }
    )
    partition_lists = jobs["partition"].unique()  # a waiting job may name several
    partitions = []
    for name in site.rules.partitions:
        own_lists = [text for text in partition_lists if name in partitions_in(text)]
        size = site.settings.total("processors", name) if site.settings else None
        totals = _totals(queue[jobs["partition"].isin(own_lists)])
        partitions.append({"name": name, "processors": size, **totals})
    return {
        "processors": site.processors,
        **_totals(queue),
        "partitions": partitions,
        "next_day": _next_day(present, queue),
    }


def _totals(queue: pd.DataFrame) -> dict[str, Any]:
    processors = queue["processors"].to_numpy()
    is_waiting = queue["is_waiting"].to_numpy()
    return {
        "processors_in_use": processors[~is_waiting].sum(),
        "running": (~is_waiting).sum(),
        "waiting": is_waiting.sum(),
        "processors_waiting": processors[is_waiting].sum(),
    }


def _next_day(present: Present, queue: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the predicted load now and after each of the next 24 hours."""
    processors = queue["processors"].to_numpy()
    start = queue["start"].to_numpy()
    finish = queue["finish"].to_numpy()
    hours = []
    for hour in range(25):
        moment = present.now + hour * _HOUR
        has_started = ~queue["is_waiting"].to_numpy()
        if hour > 0:
            has_started |= start <= moment
        has_finished = finish < moment
        # Each job's median is predicted alone, so together they may overfill the machine.
        in_use = min(processors[has_started & ~has_finished].sum(), present.site.processors)
        hours.append(
            {
                "time": iso_time(moment, present.log.timezone),
                "processors_in_use": in_use,
                "waiting": (~has_started).sum(),
            }
        )
    return hours


def usage_documents(present: Present) -> dict[str, Any]:
    """Return the documents for `schema.Usage`, by name.

    Operators get `usage`. Any other user gets `usage for anybody`, and their own `usage of NAME`.
    """
    jobs = present.log.jobs
    jobs = jobs[jobs["run"].notna() & (jobs["end"] > present.now - _USAGE_PERIOD)]
    if jobs.empty:
        return {}
    usage = usage_of(replace(present.log, jobs=jobs), None)
    whole = {
        "since": iso_time(jobs["end"].min(), present.log.timezone),
        "total": usage.total,
        "summary": usage.verdict,
        "notes": usage.notes,
        **{name: getattr(usage, name)[:_MOST_ROWS] for name in TABLES},
        "changes": usage.changes[:MOST_CHANGES],
    }
    documents: dict[str, Any] = {
        "usage": whole,
        "usage for anybody": whole | {"by_account": [], "by_user": [], "changes": []},
    }
    for row in usage.by_user.to_dict("records"):
        documents[f"usage of {row['user']}"] = {"by_user": [row], "changes": []}
    for row in usage.changes.groupby("user").head(MOST_CHANGES).to_dict("records"):
        documents[f"usage of {row['user']}"]["changes"].append(row)
    return documents
