"""The report of a tuning run: the best settings, every trial, and each setting's importance."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import optuna
import pandas as pd
from matplotlib.axes import Axes

from somebus_sim.models.spec import short_names
from somebus_sim.support.errors import counted
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.cells import brief_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

if TYPE_CHECKING:
    from somebus_sim.models.tuning.results import Tuning

# An estimate of importance needs so many trials with different errors.
_MIN_TRIALS_FOR_IMPORTANCE = 3
# The opening sentence names at most so many targets, and so many settings.
_MAX_TARGETS_IN_FINDING = 3
_MAX_SETTINGS_IN_FINDING = 5
_MARKER_SIZE = 14
_HEADINGS = {"target": "Target", "error": "Error", "trials": "Trials"}
_TERMS = {
    "trial": "one choice of settings, trained and tested. A search starts from the defaults.",
    "pruned": "stopped early, because its first folds were poor, so it has no full error.",
}


def write_tuning(
    tuning: "Tuning", studies: Mapping[str, optuna.Study], out: StrPath, files: Sequence[str]
) -> None:
    """Write the report, the trials and the settings as these `files` of the folder `out`."""
    record = provenance("tune", tuning.settings | {"best": tuning.best})
    write_folder(out, files, _page(tuning, studies), tuning.trials, record)


def notebook_view(tuning: "Tuning") -> str:
    """Return the course of a tuning run and its best settings, for a notebook."""
    if len(tuning.trials):
        page = _opening(tuning)
    else:
        page = Page(f"Tuning {tuning.model}", {})
        page.summarize(
            question=_question(tuning),
            finding="These settings were read from the folder of an earlier run.",
            caveat="Its trials were not read.",
            trust="The report in that folder has the errors.",
        )
    best = pd.DataFrame.from_dict(tuning.best, orient="index")
    page.table(best.reset_index(names="Target"), "The best settings.")
    return page.render_for_notebook()


def best_trials(tuning: "Tuning") -> pd.DataFrame:
    """Return a row for each target: its lowest error, those settings, and its number of trials."""
    trials = tuning.trials
    complete = trials[trials["state"] == "complete"]
    best_rows = complete.groupby("target", sort=False)["error"].idxmin()
    best = complete.loc[best_rows].drop(columns=["trial", "state", "seconds", "failure"])
    counts = trials["target"].value_counts()
    return best.assign(trials=best["target"].map(counts))


def _page(tuning: "Tuning", studies: Mapping[str, optuna.Study]) -> str:
    page = _opening(tuning)
    page.heading("Best settings")
    best = best_trials(tuning).rename(columns=_HEADINGS)
    page.table(best, "A model that is trained with this folder gets these settings.")

    page.heading("Importance")
    _add_importance(page, studies)

    page.heading("Storage")
    names = pd.DataFrame(tuning.settings["studies"].items(), columns=["Target", "Study"])
    page.table(names, f"The studies in {tuning.settings['storage']}.")
    return page.render()


def _opening(tuning: "Tuning") -> Page:
    """Return a page with the summary and the course of the search."""
    page = Page(f"Tuning {tuning.model}", tuning.settings | {"studies": None, "kind": None}, _TERMS)
    page.summarize(
        question=_question(tuning),
        finding=_finding(tuning),
        caveat=_caveat(tuning.trials),
        trust=(
            f"The error is {tuning.settings['error']}. The same data chose the settings, so the "
            "error on new data will be a little higher."
        ),
    )
    page.figure(_history_figure(tuning), "The error of each trial. Lower is better.")
    return page


def _question(tuning: "Tuning") -> str:
    sources = tuning.settings.get("logs") or [tuning.settings.get("data", "the log")]
    targets = listed(tuning.best, _MAX_TARGETS_IN_FINDING)
    return f"Which settings of {tuning.model} best predict {targets} in {listed(sources)}?"


def _finding(tuning: "Tuning") -> str:
    complete = tuning.trials[tuning.trials["state"] == "complete"]
    parts = []
    for target in list(tuning.best)[:_MAX_TARGETS_IN_FINDING]:
        errors = complete.loc[complete["target"] == target, "error"]
        unit = tuning.settings.get("units", {}).get(target, "")
        least = f"{brief_text(errors.min())} {unit}".strip()
        if errors.min() < errors.iloc[0]:
            parts.append(f"{least} for {target}, down from {brief_text(errors.iloc[0])}")
        else:
            parts.append(f"{least} for {target}, no better than")
        parts[-1] += " in the first trial"
    return f"The best settings{_settings_text(tuning)} have an error of {'; '.join(parts)}."


def _settings_text(tuning: "Tuning") -> str:
    """Give the best settings in brackets, unless several targets each have their own."""
    if len(tuning.best) > 1:
        return ""
    best = best_trials(tuning).drop(columns=list(_HEADINGS)).dropna(axis=1)
    values = [f"{name} {brief_text(column.iloc[0])}" for name, column in best.items()]
    return f" ({listed(values, _MAX_SETTINGS_IN_FINDING)})" if values else ""


def _caveat(trials: pd.DataFrame) -> str:
    counts = trials["state"].value_counts()
    states = listed(f"{count:,} {state}" for state, count in counts.items())
    seconds = brief_text(float(trials["seconds"].sum()))
    return (
        f"The search took {seconds} s for {counted(len(trials), 'trial')} ({states}). Settings "
        "that it did not try may be better."
    )


def _history_figure(tuning: "Tuning") -> figures.Chart:
    """Return a figure with a panel for each target, which shows the error of each trial."""
    figure, panels = figures.panels(list(tuning.best))
    by_target = tuning.trials.groupby("target", sort=False)
    for panel, (_, trials) in zip(panels, by_target, strict=True):
        complete = trials[trials["state"] == "complete"]
        pruned = trials[trials["state"] == "pruned"]
        best_so_far = complete["error"].cummin()
        panel.scatter("trial", "error", _MARKER_SIZE, figures.BLUE, data=complete, label="complete")
        if len(pruned):
            _mark_pruned(panel, pruned["trial"])
        panel.step(complete["trial"], best_so_far, figures.RED, where="post", label="best so far")
        panel.set(xlabel="Trial", ylabel="Error", yscale=figures.scale_for(complete["error"]))
        figures.whole_ticks(panel.xaxis)
    return figure


def _mark_pruned(panel: Axes, trials: pd.Series) -> None:
    """Mark trials on the top edge. Their errors are over fewer folds, and do not compare."""
    panel.plot(
        trials,
        [1] * len(trials),
        "x",
        color=figures.GREY,
        transform=panel.get_xaxis_transform(),
        clip_on=False,
        label="pruned (not on the scale)",
    )


def _add_importance(page: Page, studies: Mapping[str, optuna.Study]) -> None:
    by_target = {}
    for target, study in studies.items():
        importance = _importance(study)
        if importance:
            by_target[target] = importance
    if by_target:
        panels = []
        for target, shares in by_target.items():
            panels.append(bars(pd.Series(shares), target, text=percent_text, longest=1))
        page.figure(
            panels, "Each setting's share in the variation of the error, as Optuna sees it."
        )
    else:
        page.paragraph(
            f"It needs {_MIN_TRIALS_FOR_IMPORTANCE} complete trials with different settings."
        )


def _importance(study: optuna.Study) -> dict[str, float]:
    """Return each setting's share in the variation of the error, if there are enough trials."""
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    if len({trial.value for trial in complete}) < _MIN_TRIALS_FOR_IMPORTANCE:
        return {}
    with warnings.catch_warnings(action="ignore"):
        shares = optuna.importance.get_param_importances(study)
    headings = short_names(shares)
    return {headings[name]: share for name, share in shares.items()}
