"""The page of a tuning run: the best settings, the history and what mattered."""

import warnings
from collections.abc import Mapping

import optuna
import pandas as pd

from somebus_sim.models.spec import short_name
from somebus_sim.models.tuning.results import Tuning
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_FEWEST_FOR_IMPORTANCE = 3


def tuning_page(tuning: Tuning, studies: Mapping[str, optuna.Study]) -> str:
    page = Page(f"Tuning {tuning.model}", tuning.settings | {"studies": None})
    page.heading("Best settings")
    page.table(
        best_trials(tuning),
        f"The error is {tuning.settings['error']}. The best of many trials flatters it a little.",
    )
    page.heading("History")
    figure, axes = figures.panels(list(tuning.best))
    for panel, (_, trials) in zip(axes, tuning.trials.groupby("target", sort=False), strict=True):
        complete, pruned = (trials[trials["state"] == state] for state in ("complete", "pruned"))
        panel.scatter(complete["trial"], complete["error"], 14, figures.BLUE, label="complete")
        panel.scatter(pruned["trial"], pruned["error"], 14, "#999", marker="x", label="pruned")
        best = complete["error"].cummin()
        panel.step(complete["trial"], best, figures.RED, where="post", label="best so far")
        panel.set(xlabel="Trial", ylabel="Error")
    figures.add_legend(figure)
    page.figure(figure, "A pruned trial's error is over the folds that it finished.")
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
    return {short_name(name): share for name, share in found.items()}
