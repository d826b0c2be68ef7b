"""The report of a tuning run: the best settings, every trial, and each setting's importance."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import optuna
import pandas as pd

from somebus_sim.models.spec import short_names
from somebus_sim.support.errors import counted
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.page import Page

if TYPE_CHECKING:
    from somebus_sim.models.tuning.results import Tuning

# An estimate of importance needs so many trials with different errors.
_MIN_TRIALS_FOR_IMPORTANCE = 3
# The opening sentence names at most so many targets.
_MAX_TARGETS_IN_FINDING = 5
_MARKER_SIZE = 14
_GREY = "#999"


def write_tuning(
    tuning: "Tuning", studies: Mapping[str, optuna.Study], out: StrPath, files: Sequence[str]
) -> None:
    """Write the report, the trials and the settings as these `files` of the folder `out`."""
    record = provenance("tune", tuning.settings | {"best": tuning.best})
    write_folder(out, files, _page(tuning, studies), tuning.trials, record)


def notebook_view(tuning: "Tuning") -> str:
    """Return the course of a tuning run and its best settings, for a notebook."""
    page = Page(f"Tuning {tuning.model}", {})
    page.summarize(
        question="Which settings give the lowest error?",
        finding="These are the stored settings.",
        caveat="Settings that were not tried may be better.",
        trust="The best of many trials looks a little too good.",
    )
    if len(tuning.trials):
        page.summarize(
            question="Which settings give the lowest error?",
            finding=_finding(tuning),
            caveat="Settings that were not tried may be better.",
            trust="The best of many trials looks a little too good.",
        )
        page.figure(_history_figure(tuning), "The error of each trial.")
    best = pd.DataFrame.from_dict(tuning.best, orient="index")
    page.table(best.reset_index(names="target"), "The best settings.")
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
    page = Page(f"Tuning {tuning.model}", tuning.settings | {"studies": None})
    caption = "The error of each trial. A pruned trial's is over the folds that it finished."
    page.summarize(
        question="Which settings give the lowest error?",
        finding=_finding(tuning),
        caveat="Settings that were not tried may be better.",
        trust="The best of many trials looks a little too good.",
    )
    page.figure(_history_figure(tuning), caption)

    page.heading("Best settings")
    page.table(
        best_trials(tuning), "The best of many trials makes its error look a little too low."
    )

    page.heading("Importance")
    _add_importance(page, studies)

    page.heading("Storage")
    names = pd.DataFrame(tuning.settings["studies"].items(), columns=["Target", "Study"])
    page.table(names, f"The studies in {tuning.settings['storage']}.")
    return page.render()


def _finding(tuning: "Tuning") -> str:
    best = best_trials(tuning).head(_MAX_TARGETS_IN_FINDING)
    errors = [f"{cell_text(row.error)} for {row.target}" for row in best.itertuples()]
    return (
        f"In {counted(len(tuning.trials), 'trial')}, the best settings of {tuning.model} reached "
        f"an error of {', '.join(errors)}. The error is {tuning.settings['error']}."
    )


def _history_figure(tuning: "Tuning") -> Any:
    """Return a figure with a panel for each target, which shows the error of each trial."""
    figure, panels = figures.panels(list(tuning.best))
    by_target = tuning.trials.groupby("target", sort=False)
    for panel, (_, trials) in zip(panels, by_target, strict=True):
        complete = trials[trials["state"] == "complete"]
        pruned = trials[trials["state"] == "pruned"]
        best_so_far = complete["error"].cummin()
        dots = partial(panel.scatter, "trial", "error", s=_MARKER_SIZE)
        dots(data=complete, c=figures.BLUE, label="complete")
        dots(data=pruned, c=_GREY, marker="x", label="pruned")
        panel.step(complete["trial"], best_so_far, figures.RED, where="post", label="best so far")
        panel.set(xlabel="Trial", ylabel="Error")
    return figure


def _add_importance(page: Page, studies: Mapping[str, optuna.Study]) -> None:
    by_target = {}
    for target, study in studies.items():
        importance = _importance(study)
        if importance:
            by_target[target] = importance
    if by_target:
        caption = "Each setting's importance in percent, by Optuna's estimate from complete trials."
        page.figure(
            [bars(100 * pd.Series(shares), name) for name, shares in by_target.items()], caption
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
