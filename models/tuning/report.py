"""The report of a tuning run: the best settings, every trial, and each setting's importance."""

import warnings
from collections.abc import Mapping

import optuna
import pandas as pd

from somebus_sim.models.spec import short_names
from somebus_sim.models.tuning.results import FILES, Tuning
from somebus_sim.support.errors import counted
from somebus_sim.support.outputs import StrPath, provenance, write_folder
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.cells import cell_text
from somebus_sim.support.reports.page import Page

_FEWEST_FOR_IMPORTANCE = 3


def write_tuning(tuning: Tuning, studies: Mapping[str, optuna.Study], out: StrPath) -> None:
    """Write `report.html`, `trials.csv` and `run.json` into the folder `out`."""
    record = provenance("tune", tuning.settings | {"best": tuning.best})
    write_folder(out, FILES, _page(tuning, studies), tuning.trials, record)


def _finding(tuning: Tuning) -> str:
    best = best_trials(tuning)
    errors = [f"{cell_text(row.error)} for {row.target}" for row in best.head(5).itertuples()]
    return (
        f"In {counted(len(tuning.trials), 'trial')}, the best settings of {tuning.model} reached "
        f"an error of {', '.join(errors)}. The error is {tuning.settings['error']}."
    )


def _page(tuning: Tuning, studies: Mapping[str, optuna.Study]) -> str:
    page = Page(f"Tuning {tuning.model}", tuning.settings | {"studies": None})
    figure, axes = figures.panels(list(tuning.best))
    for panel, (_, trials) in zip(axes, tuning.trials.groupby("target", sort=False), strict=True):
        complete, pruned = (trials[trials["state"] == state] for state in ("complete", "pruned"))
        panel.scatter(complete["trial"], complete["error"], 14, figures.BLUE, label="complete")
        panel.scatter(pruned["trial"], pruned["error"], 14, "#999", marker="x", label="pruned")
        best = complete["error"].cummin()
        panel.step(complete["trial"], best, figures.RED, where="post", label="best so far")
        panel.set(xlabel="Trial", ylabel="Error")
    figures.add_legend(figure)
    caption = "The error of each trial. A pruned trial's is over the folds that it finished."
    page.open_with(_finding(tuning), figure, caption)
    page.heading("Best settings")
    caption = "The best of many trials makes its error look a little too low."
    page.table(best_trials(tuning), caption)
    page.heading("Importance")
    shares = {target: found for target, each in studies.items() if (found := _importance(each))}
    if shares:
        caption = "Each setting's importance in percent, by Optuna's estimate from complete trials."
        page.figure(figures.share_bars(pd.DataFrame(shares).fillna(0)), caption)
    else:
        page.paragraph(
            f"It needs {_FEWEST_FOR_IMPORTANCE} complete trials with different settings."
        )
    page.heading("Storage")
    names = pd.Series(tuning.settings["studies"], name="Study").rename_axis("Target").reset_index()
    page.table(names, f"The studies in {tuning.settings['storage']}.")
    return page.render()


def best_trials(tuning: Tuning) -> pd.DataFrame:
    """Return a row for each target: its lowest error, those settings, and its number of trials."""
    by_target = tuning.trials.groupby("target", sort=False)
    complete = tuning.trials[tuning.trials["state"] == "complete"]
    best = complete.loc[complete.groupby("target", sort=False)["error"].idxmin()]
    best = best.drop(columns=["trial", "state", "seconds", "failure"])
    return best.assign(trials=best["target"].map(by_target.size()))


def _importance(study: optuna.Study) -> dict[str, float]:
    complete = study.get_trials(deepcopy=False, states=[optuna.trial.TrialState.COMPLETE])
    if len({each.value for each in complete}) < _FEWEST_FOR_IMPORTANCE:
        return {}
    with warnings.catch_warnings(action="ignore"):
        found = optuna.importance.get_param_importances(study)
    return dict(zip(short_names(found).values(), found.values(), strict=True))
