"""Sum up the cluster's usage and waste, for its operators and for each user."""

from dataclasses import replace
from typing import Any

import pandas as pd

from somebus_sim.jobs.logs.log import DAY
from somebus_sim.jobs.service.store.present import Present
from somebus_sim.jobs.usage import waste
from somebus_sim.jobs.usage.findings import hours_text
from somebus_sim.jobs.usage.report import MOST_CHANGES, TABLES, Usage, usage_of
from somebus_sim.support.text import iso_time

_USAGE_PERIOD = 30 * DAY
_MOST_ROWS = 200  # of each table of usage, which is as many as a page can show
_CAUSES = {waste.TIMEOUTS: "timeouts", waste.FAILURES: "failures", waste.IDLE: "idle processors"}


def usage_documents(present: Present) -> dict[str, Any]:
    """Return the documents for `schema.Usage`, by name.

    Operators get `usage`. Any other user gets `usage for anybody`, and their own `usage of NAME`.
    """
    jobs = present.log.jobs
    jobs = jobs[jobs["run"].notna() & (jobs["end"] > present.now - _USAGE_PERIOD)]
    if jobs.empty:
        return {}
    usage = usage_of(replace(present.log, jobs=jobs), None)
    ranking = _waste_ranking(usage)
    has_waste = pd.notna(usage.total[waste.WASTED])
    if not has_waste:
        no_names = "The log does not show what was wasted."
    elif ranking.empty:
        no_names = "The log shows no waste."
    else:
        no_names = "The log does not say whose the waste was."
    whole = {
        "since": iso_time(jobs["end"].min(), present.log.timezone),
        "until": iso_time(present.now, present.log.timezone),
        "unit": usage.unit,
        "total": usage.total,
        "summary": usage.verdict,
        "notes": usage.notes,
        **{name: getattr(usage, name)[:_MOST_ROWS] for name in TABLES},
        "changes": usage.changes[:MOST_CHANGES],
        "waste": ranking[:_MOST_ROWS],
        "waste_summary": usage.largest_waste or no_names,
    }
    for_anybody = {
        "by_account": [],
        "by_user": [],
        "changes": [],
        "waste": [],
        "waste_summary": "The log shows no waste of yours." if has_waste else no_names,
    }
    documents: dict[str, Any] = {"usage": whole, "usage for anybody": whole | for_anybody}
    for row in usage.by_user.to_dict("records"):
        documents[f"usage of {row['user']}"] = {"by_user": [row], "changes": []}
    for row in usage.changes.groupby("user").head(MOST_CHANGES).to_dict("records"):
        documents[f"usage of {row['user']}"]["changes"].append(row)
    for row in ranking.to_dict("records"):
        own = {"waste": [row], "waste_summary": _own_waste(row, usage.unit)}
        documents[f"usage of {row['user']}"] |= own
    return documents


def _waste_ranking(usage: Usage) -> pd.DataFrame:
    """Return `schema.Waste` for each user who wasted any hours."""
    ranked = usage.waste
    cause = ranked[list(_CAUSES)].fillna(0).idxmax(axis=1).map(_CAUSES)
    is_inferred = ranked[waste.INFERRED] > ranked[waste.TIMEOUTS] / 2
    return ranked[["user", waste.WASTED, "processor_hours_held"]].assign(
        rank=ranked.index + 1,
        share_wasted=ranked["wasted_share"],
        cause=cause.mask((cause == "timeouts") & is_inferred, "inferred timeouts"),
    )


def _own_waste(row: dict[str, Any], unit: str) -> str:
    verb = "may have wasted" if row["cause"] == "inferred timeouts" else "wasted"
    return (
        f"Your jobs {verb} {hours_text(row[waste.WASTED])} {unit}, which is "
        f"{row['share_wasted']:.0%} of what they held. The largest part went to {row['cause']}."
    )
