"""The report of a replay, which compares the scheduling policies."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from somebus_sim.jobs.replay.scores import LOGGED, Replay
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_TABLES = ("metrics", "by_size", "by_user", "waits", "by_partition", "by_account", "what_if")
FILES = ("report.html", *(f"{name}.csv" for name in _TABLES), "settings.toml", "run.json")
_GROUPS = {"partition": "partition", "processors": "size", "account": "account", "user": "user"}
_WAITS = {
    "mean_wait": "Mean wait",
    "p50_wait": "Median",
    "p95_wait": "95th",
    "p99_wait": "99th",
    "max_wait": "Longest",
}
_USERS_SHOWN, _FEWEST_JOBS = 15, 10


def readable(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return a replay's metrics for display, with waits in hours unless they are seconds."""
    unit, length = ("s", 1) if metrics["mean_wait"].max() < 360 else ("h", 3600)
    table = {"Policy": metrics["policy"], "Bounded slowdown": metrics["mean_bounded_slowdown"]}
    table |= {f"{label}, {unit}": metrics[name] / length for name, label in _WAITS.items()}
    return pd.DataFrame(table | {"Utilization, %": 100 * metrics["utilization"]})


def _span(seconds: float) -> str:
    size = abs(seconds)
    return (
        f"{seconds:.0f} s"
        if size < 180
        else f"{seconds / 60:.0f} min"
        if size < 5400
        else f"{seconds / 3600:,.1f} h"
    )


def mismatch(replay: Replay) -> str:
    """Return a warning if the first policy's mean wait is over a factor of two from the log's."""
    if replay.logged_mean_wait is None:
        return ""
    pairs = {"": (replay.metrics["mean_wait"][0], replay.logged_mean_wait)}
    if replay.held_out:
        pairs[" on the last 30% of the jobs"] = (
            replay.held_out["mean_wait"],
            replay.held_out["logged_mean_wait"],
        )
    for where, (played, logged) in pairs.items():
        if max(played, logged) > max(2 * min(played, logged), 1):
            advice = "" if replay.settings else "; --config or --calibrate can bring them closer"
            return (
                f"the replay's mean wait{where} is {_span(played)}, and the log's is "
                f"{_span(logged)}. They are more than a factor of two apart, so the replay does "
                f"not behave like the real cluster{advice}"
            )
    return ""


def findings(replay: Replay) -> list[str]:
    """Return the main results as sentences, the most important first."""
    played, said = replay.metrics["mean_wait"][0], []
    if replay.what_if is not None:
        whole = replay.what_if.iloc[0]
        said.append(
            f"The changes take the mean wait from {_span(whole['wait_before'])} to "
            f"{_span(whole['wait_after'])}. A 90% interval for the difference is "
            f"{_span(whole['wait_low'])} to {_span(whole['wait_high'])}. Of the jobs, "
            f"{whole['gain']:.0%} start sooner and {whole['lose']:.0%} later."
        )
        said += _gainers_and_losers(replay.what_if)
    if replay.logged_mean_wait is not None:
        said.append(
            f"As it is, the replay gives a mean wait of {_span(played)}, and the log has "
            f"{_span(replay.logged_mean_wait)}."
        )
    if (fit := replay.held_out) and fit["jobs"]:
        rank = fit["daily_rank_correlation"]
        said.append(
            f"On the last 30% of the jobs, which calibration did not see, they are "
            f"{_span(fit['mean_wait'])} and {_span(fit['logged_mean_wait'])}"
            + (
                "."
                if rank is None
                else f", and the daily means have a rank correlation of {rank:.2f}."
            )
        )
        if fit["unexplained"] >= 0.05:
            said.append(
                f"{fit['unexplained']:.0%} of that wait is a delay that the model cannot "
                "explain, and that no change will alter."
            )
    return said or [f"The replay gives a mean wait of {_span(played)}."]


def _gainers_and_losers(what_if: pd.DataFrame) -> list[str]:
    """Name the groups whose interval lies wholly on one side, those with most at stake first."""
    groups = what_if[(what_if["group"] != "") & (what_if["jobs"] >= _FEWEST_JOBS)]
    change = groups["wait_after"] - groups["wait_before"]
    groups = groups.assign(change=change, stake=abs(change) * groups["jobs"]).sort_values(
        "stake", ascending=False
    )
    said = []
    for label, rows in (
        ("Gains", groups[groups["wait_high"] < 0]),
        ("Loses", groups[groups["wait_low"] > 0]),
    ):
        named = [
            f"{_GROUPS[r.by]} {r.group} ({_span(abs(r.change))})" for r in rows.head(4).itertuples()
        ]
        said.append(f"{label} most: {', '.join(named) or 'no group clearly'}.")
    return said


def write_replay(replay: Replay, record: dict[str, Any], out: StrPath) -> None:
    """Write the report, its tables, the settings and `run.json` into the folder `out`."""
    contents = [_page(replay, record), *(getattr(replay, name) for name in _TABLES)]
    contents += [replay.settings and replay.settings.to_toml()]
    contents += [provenance("jobs replay", record | {"adjusted": replay.adjusted})]
    files = {name: each for name, each in zip(FILES, contents, strict=True) if each is not None}
    write_folder(out, files, *files.values())
    if replay.what_if is None:  # an earlier run's would pass for this one's
        Path(out, "what_if.csv").unlink(missing_ok=True)


def _wait_curves(replay: Replay) -> Figure:
    figure, (panel,) = figures.panels(["Jobs that wait longer than this"])
    longest = max(replay.metrics["max_wait"].max() / 3600, 0.01)
    hours = np.geomspace(min(1 / 60, longest / 300), longest, 80)
    for policy, colour in figures.colours(replay.metrics["policy"]).items():
        waits = np.sort(replay.waits[policy].dropna() / 3600)
        longer = 100 - 100 * np.searchsorted(waits, hours, "right") / len(waits)
        panel.plot(hours, longer, color=colour, label=policy)
    panel.set(xscale="log", xlabel="Hours", ylabel="%")
    figures.add_legend(figure)
    return figure


def _what_if_tables(page: Page, what_if: pd.DataFrame) -> None:
    page.heading("Who gains and who loses")
    page.paragraph(
        "The intervals come from resampling whole weeks, or eighths of a log that has fewer than "
        "eight. They do not cover the model's own error. what_if.csv has every group."
    )
    for by, label in _GROUPS.items():
        rows = what_if[what_if["by"] == by].nlargest(_USERS_SHOWN, "jobs").sort_index()
        table = {label.capitalize(): rows["group"], "Jobs": rows["jobs"]}
        for heading, name in {
            "Wait before": "before",
            "After": "after",
            "Difference from": "low",
            "To": "high",
        }.items():
            table[heading] = rows[f"wait_{name}"].map(lambda s: "–" if math.isnan(s) else _span(s))
        table |= {
            "Slowdown before": rows["slowdown_before"],
            "Slowdown after": rows["slowdown_after"],
        }
        table |= {"Sooner, %": 100 * rows["gain"], "Later, %": 100 * rows["lose"]}
        page.table(pd.DataFrame(table), f"By {label}.")


def _page(replay: Replay, record: dict[str, Any]) -> str:
    page, metrics = Page("The log under other policies", record), replay.metrics
    replayed, said = metrics[metrics["policy"] != LOGGED], findings(replay)
    best = replayed.loc[replayed["mean_bounded_slowdown"].idxmin()]
    if replay.what_if is None and len(replayed) > 1:
        best_wait, slowdown = _span(best["mean_wait"]), best["mean_bounded_slowdown"]
        said.insert(
            0,
            f"The best policy, {best['policy']}, gives a mean wait of {best_wait} and a "
            f"bounded slowdown of {slowdown:,.1f}.",
        )
    page.open_with(
        said[0], _wait_curves(replay), "The distribution of waits. A lower line is better."
    )
    if doubt := mismatch(replay):
        page.notice(f"T{doubt[1:]}.")
    page.heading("Policies")
    scope = f"{len(replay.waits):,} jobs on {replay.machine_size:,} processors. "
    scope += "A policy is named by its estimates and its backfilling."
    if replay.settings is None:
        scope += " This replay knows no partitions, limits or priorities."
    page.paragraph(" ".join([*said[1:], scope]))
    caption = "Bounded slowdown is flow time over run time, taken as at least 10 s."
    page.table(readable(metrics), caption, [best.name])
    if replay.what_if is not None:
        _what_if_tables(page, replay.what_if)
    for key, scores in (("partition", replay.by_partition), ("account", replay.by_account)):
        if scores[key].nunique() > 1:
            page.heading(f"By {key}")
            busiest = scores.groupby(key)["jobs"].max().nlargest(_USERS_SHOWN).index
            _side_by_side(page, scores[scores[key].isin(busiest)], key)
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
        ("utilization", 0.01, "Utilization, in percent."),
    ):
        table = scores.pivot_table(name, key, "policy", sort=False) / unit
        table.insert(0, "Jobs", scores.groupby(key)["jobs"].max())
        page.table(table.reset_index(names=key.capitalize()), caption)
