"""The report of a replay, which compares the scheduling policies."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.jobs.replay.policies import Replay

FILES = ("report.html", "metrics.csv", "by_size.csv", "by_user.csv", "waits.csv", "run.json")
LOGGED = "logged"  # the name under which the log's own waits appear among the policies
_HOURS = {
    "mean_wait": "Mean wait",
    "p50_wait": "Median",
    "p95_wait": "95th",
    "p99_wait": "99th",
    "max_wait": "Longest",
}
_USERS_SHOWN, _FEWEST_JOBS = 15, 10


def readable(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return a replay's metrics for display, with waits in hours and utilization in percent."""
    table = {"Policy": metrics["policy"], "Bounded slowdown": metrics["mean_bounded_slowdown"]}
    table |= {f"{label}, h": metrics[name] / 3600 for name, label in _HOURS.items()}
    return pd.DataFrame(table | {"Utilization, %": 100 * metrics["utilization"]})


def write_replay(replay: "Replay", settings: dict[str, Any], out: StrPath) -> None:
    """Write the report, its four tables and `run.json` into the folder `out`."""
    tables = replay.metrics, replay.by_size, replay.by_user, replay.waits
    record = provenance("jobs replay", settings | {"adjusted": replay.adjusted})
    write_folder(out, FILES, _page(replay, settings), *tables, record)


def _page(replay: "Replay", settings: dict[str, Any]) -> str:
    page, metrics = Page("The log under other policies", settings), replay.metrics
    palette = figures.colours(metrics["policy"])
    figure, (panel,) = figures.panels(["Jobs that wait longer than this"])
    hours = np.geomspace(1 / 60, max(replay.metrics["max_wait"].max() / 3600, 1), 80)
    for policy, colour in palette.items():
        waits = np.sort(replay.waits[policy].dropna() / 3600)
        longer = 100 - 100 * np.searchsorted(waits, hours, "right") / len(waits)
        panel.plot(hours, longer, color=colour, label=policy)
    panel.set(xscale="log", xlabel="Hours", ylabel="%")
    figures.add_legend(figure)
    replayed = metrics[metrics["policy"] != LOGGED]
    best = replayed.loc[replayed["mean_bounded_slowdown"].idxmin()]
    page.open_with(
        f"{'The best policy, ' + best['policy'] + ',' if len(replayed) > 1 else best['policy']} "
        f"gives a mean wait of {best['mean_wait'] / 3600:,.2f} hours and a bounded slowdown of "
        f"{best['mean_bounded_slowdown']:,.1f}.",
        figure,
        "The distribution of waits. A lower line is better.",
    )
    page.heading("Policies")
    page.paragraph(
        f"{len(replay.waits):,} jobs on {replay.machine_size:,} processors. A policy is named by "
        "its estimates and its backfilling. The replay knows no priorities, reservations or node "
        "shapes, so compare policies with each other rather than with the logged waits."
    )
    caption = "Bounded slowdown is flow time over run time, taken as at least 10 s."
    page.table(readable(metrics), caption, [best.name])
    page.heading("By size")
    _side_by_side(page, replay.by_size, "processors")
    page.heading("By user")
    counts = replay.by_user["jobs"]
    frequent = replay.by_user[counts >= min(_FEWEST_JOBS, counts.max())]
    worst = frequent.groupby("user")["mean_wait"].max().nlargest(_USERS_SHOWN).index
    page.paragraph("The regular users who wait longest under any policy; by_user.csv has everyone.")
    _side_by_side(page, frequent.set_index("user").loc[worst].reset_index(), "user")
    page.heading("Adjusted jobs")
    adjusted = pd.DataFrame(replay.adjusted.items(), columns=["Rule", "Jobs"])
    page.table(adjusted, "Before the replay.")
    return page.render()


def _side_by_side(page: Page, scores: pd.DataFrame, key: str) -> None:
    for name, unit, caption in (
        ("mean_wait", 3600, "Mean wait, in hours."),
        ("p99_wait", 3600, "The 99th percentile of the wait, in hours, where starvation shows."),
        ("mean_bounded_slowdown", 1, "Mean bounded slowdown."),
    ):
        table = scores.pivot_table(name, key, "policy", sort=False) / unit
        table.insert(0, "Jobs", scores.groupby(key)["jobs"].max())
        page.table(table.reset_index(names=key.capitalize()), caption)
