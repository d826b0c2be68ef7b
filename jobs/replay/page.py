"""The page that sets policies side by side."""

from typing import Any

import numpy as np
import pandas as pd

from somebus_sim.jobs.replay.policies import Replay
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_HOURS = {
    "mean_wait": "Mean wait",
    "p50_wait": "Median",
    "p95_wait": "95th",
    "p99_wait": "99th",
    "max_wait": "Longest",
}
_USERS_SHOWN, _FEWEST_JOBS = 15, 10


def readable(metrics: pd.DataFrame) -> pd.DataFrame:
    table = {"Policy": metrics["policy"], "Bounded slowdown": metrics["mean_bounded_slowdown"]}
    table |= {f"{label}, h": metrics[name] / 3600 for name, label in _HOURS.items()}
    return pd.DataFrame(table | {"Utilization, %": 100 * metrics["utilization"]})


def replay_page(replay: Replay, settings: dict[str, Any]) -> str:
    page, palette = (
        Page("The log under other policies", settings),
        figures.colours(replay.metrics["policy"]),
    )
    page.heading("Policies")
    page.paragraph(
        f"{len(replay.waits):,} jobs on {replay.machine_size:,} processors. A policy is named by "
        "its "
        "estimates and its backfilling. The replay knows no priorities, reservations or node "
        "shapes, so compare policies with each other rather than with the logged waits."
    )
    best = int(replay.metrics["mean_bounded_slowdown"].argmin())
    page.table(
        readable(replay.metrics),
        "Bounded slowdown is flow time over run time, taken as at least 10 s.",
        [best],
    )
    figure, (panel,) = figures.panels(["Jobs that wait longer than this"])
    hours = np.geomspace(1 / 60, max(replay.metrics["max_wait"].max() / 3600, 1), 80)
    for policy, colour in palette.items():
        waits = np.sort(replay.waits[policy].dropna() / 3600)
        panel.plot(
            hours,
            100 - 100 * np.searchsorted(waits, hours, "right") / len(waits),
            color=colour,
            label=policy,
        )
    panel.set(xscale="log", xlabel="Hours", ylabel="%")
    figures.add_legend(figure)
    page.figure(figure, "The distribution of waits.")
    page.heading("By size")
    _side_by_side(page, replay.by_size, "processors")
    page.heading("By user")
    frequent = replay.by_user[
        replay.by_user["jobs"] >= min(_FEWEST_JOBS, replay.by_user["jobs"].max())
    ]
    worst = frequent.groupby("user")["mean_wait"].max().nlargest(_USERS_SHOWN).index
    page.paragraph("The regular users who wait longest under any policy; by_user.csv has everyone.")
    _side_by_side(page, frequent.set_index("user").loc[worst].reset_index(), "user")
    page.heading("Adjusted jobs")
    page.table(
        pd.DataFrame(replay.adjusted.items(), columns=["Rule", "Jobs"]), "Before the replay."
    )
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
