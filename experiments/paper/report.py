"""The study's page: our version of each table and figure of the paper's results."""

from collections import Counter

import pandas as pd

from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.paper.study import OUTLIER_RMSES, Study
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.runs import list_rows
from somebus_sim.models.spec import short_name
from somebus_sim.names import MEASURES, label
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.page import Page

_SCORES = {"r": "R", "mae": "MAE", "rmse": "RMSE", "rae": "RAE %", "rrse": "RRSE %"}
_PRINTED = {"r_printed": "R, eq. 17", "rae_printed": "RAE %, eq. 20"}
_OUTLIERS_SHOWN = 100


def render_study(study: Study) -> str:
    """Return the study's report as HTML."""
    report = _Report(study)
    report.result()
    report.data()
    report.chosen_settings()
    report.scores()
    report.convergence()
    report.gain_over_mlr()
    report.scatter_plots()
    report.training_times()
    report.data_sizes()
    report.outliers()
    return report.page.render()


def verdict(study: Study) -> str:
    """Return two sentences that compare this study's best models with the paper's."""
    wins = Counter(study.winners.values()).most_common()
    counts = ", ".join(f"{model} on {count}" for model, count in wins)
    whose = "these" if published_runs.is_published(study.runs) else "its own"
    return (
        f"Lowest RMSE on the five measures: {counts}. "
        f"On {whose} runs, the paper found svr-rbf best on all five."
    )


class _Report:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.page = Page("Predicting the SOME-Bus multiprocessor", study.settings)
        self.published = published_runs.is_published(study.runs)
        self.palette = figures.colours(study.metrics["model"])
        self.rmse = study.metrics.pivot_table("rmse", "target", "model", sort=False)

    def result(self) -> None:
        settings, page = self.study.settings, self.page
        if settings["quick"]:
            page.notice("A quick run: its folds, searches and training are too small to quote.")
        gains = _decrease(self.rmse).rename(index=label)
        page.open_with(
            verdict(self.study),
            figures.grouped_bars(gains, "Decrease, %", self.palette),
            "How far each model's root mean squared error (RMSE) lies below that of linear "
            "regression, in percent (the paper's Figure 11). Higher is better.",
        )
        page.heading("Result")
        table = self.rmse.assign(Best=self.study.winners)
        if self.published:
            theirs = published_results.SCORES["rmse"].unstack()[["svr-rbf", "mfann"]]
            table = table.join(theirs.add_prefix("Paper's "))
        page.table(
            _by_measure(table),
            f"RMSE on held-out rows, over {settings['folds']} folds. "
            "Utilizations are fractions, and times are clock cycles.",
        )
        page.paragraph(
            "The study follows Akay, Aci and Abut (2015). svr-rbf and svr-linear are support "
            "vector regressions, and mlr is multiple linear regression. mfann is a feed-forward "
            "network trained by Levenberg-Marquardt; mfann-sgd is the same network trained by "
            "gradient descent. Scaling and searches saw only each fold's training rows."
        )

    def data(self) -> None:
        runs, page = self.study.runs, self.page
        page.heading("Data")
        if self.published:
            page.paragraph(
                "The paper's 640 OPNET runs, by Ç. İ. Acı and M. F. Akay "  # noqa: RUF001
                "(UCI Machine Learning Repository, data set 449)."
            )
        else:
            source = self.study.settings["data"] or "the somebus simulator"
            page.paragraph(
                f"{len(runs):,} runs from {source}. They are not the paper's runs, so its errors "
                "are not comparable and are left out."
            )
        if "repaired" in runs and runs["repaired"].any():
            page.notice(
                f"Repaired {runs['repaired'].sum()} rows with a channel utilization above 1 and a "
                "latency of at most 1, by swapping the two back: "
                f"lines {list_rows(runs.index[runs['repaired']])}."
            )
        table = published_runs.describe(runs)
        if self.published:
            table = _beside(table, published_runs.DESCRIPTION)
        table = table.rename(index=label, columns=str.capitalize)
        inputs = table.head(len(published_runs.INPUTS)).reset_index(names="Input")
        page.table(inputs, "The inputs (Table II), with pattern and mode numbered from 1.")
        page.table(_by_measure(table.tail(len(MEASURES))), "The measures (Table III).")

    def chosen_settings(self) -> None:
        page, search = self.page, self.study.settings["search"]
        page.heading("Chosen parameters")
        if search == "published":
            page.paragraph("No search ran: the SVRs have the paper's settings, below.")
        elif search == "none":
            page.paragraph("No search ran: every model has its default settings.")
        else:
            page.paragraph(
                "Each fold chose its own settings; the tables give the median, then the range. "
                "Our C and epsilon apply to a standardized target, and the paper's to a raw one."
            )
        for model, fits in self.study.fits.groupby("model", sort=False):
            chosen = pd.DataFrame(list(fits["settings"]), fits["target"]).rename(columns=short_name)
            if len(chosen.columns):
                spans = chosen.groupby(level=0, sort=False).agg(_span)
                page.table(_by_measure(spans), f"{model}: our settings.")
            if model in published_results.SETTINGS and (self.published or search == "published"):
                theirs = published_results.SETTINGS[model].map("{:g}".format)
                page.table(_by_measure(theirs), f"{model}: the paper's settings (Tables IV and V).")
        if not self.study.settings["tune_networks"]:
            page.paragraph("The networks were not searched; each has one layer of 20 units.")

    def scores(self) -> None:
        self.page.heading("Errors")
        self.page.paragraph(
            "R is Pearson's correlation, and RAE has no square root, as in the paper's Tables VI "
            "to X. The last two columns follow the equations that it prints instead."
        )
        for measure, rows in self.study.metrics.groupby("target", sort=False):
            ours = rows.set_index("model")
            table = ours[list(_SCORES)].rename(columns=_SCORES)
            if self.published:
                table = _beside(
                    table, published_results.SCORES.loc[measure].rename(columns=_SCORES)
                )
            table = table.join(ours[list(_PRINTED)].rename(columns=_PRINTED))
            best = [ours.index.get_loc(self.study.winners[measure])]
            self.page.table(table.reset_index(names="Model"), f"{label(measure)}.", best)

    def convergence(self) -> None:
        self.page.heading("Convergence")
        figure, axes = figures.panels([label(measure) for measure in MEASURES])
        for panel, measure in zip(axes, MEASURES, strict=True):
            rows = self.study.convergence[self.study.convergence["target"] == measure]
            figures.draw_lines(panel, rows, "iteration", "rmse", self.palette)
            panel.set(xscale="log", xlabel="Iteration", ylabel="Training RMSE")
            if (spread := self.study.runs[measure].std()) > 0:
                panel.set_ylim(0, 1.3 * spread)
        figures.add_legend(figure)
        self.page.figure(
            figure,
            "Training RMSE on the first fold (Figures 6 to 10). An iteration is an epoch of a "
            "network, or a step of the SVR solver, which costs far less. mlr is solved at once.",
        )

    def gain_over_mlr(self) -> None:
        self.page.heading("Gain over MLR")
        table, caption = _decrease(self.rmse), "Decrease in RMSE against MLR, in percent."
        if self.published:
            table = _beside(table, _decrease(published_results.SCORES["rmse"].unstack()))
            caption += " The paper's is from its tables."
        self.page.table(_by_measure(table), caption)

    def scatter_plots(self) -> None:
        self.page.heading("Actual against predicted")
        for model in dict.fromkeys(["svr-rbf", *self.study.winners.values()]):
            rows = self.study.predictions[self.study.predictions["model"] == model]
            by_measure = {label(name): rows[rows["target"] == name] for name in MEASURES}
            self.page.figure(
                figures.actual_against_predicted(by_measure, self.palette[model]),
                f"{model} on held-out rows (Figures 12 to 16).",
            )

    def training_times(self) -> None:
        self.page.heading("Training times")
        names = {"search_seconds": "Search", "fit_seconds": "Final fit"}
        fits = self.study.fits.rename(columns=names)
        table = fits.groupby("model", sort=False)[list(names.values())].median().round(3)
        if self.published:
            table["Paper, on its own hardware"] = pd.Series(published_results.TRAINING_SECONDS)
        self.page.table(
            table.reset_index(names="Model"), "Median seconds on one core, for a measure and fold."
        )

    def data_sizes(self) -> None:
        self.page.heading("Data size")
        sizes = self.study.sizes
        figure, (panel,) = figures.panels([label("network_latency")])
        figures.draw_lines(panel, sizes, "size", "rmse", self.palette)
        panel.set(xlabel="Rows", ylabel="Test RMSE", xticks=sizes["size"].unique(), ylim=(0, None))
        figures.add_legend(figure)
        self.page.figure(
            figure,
            "Latency RMSE against data size (Figure 17). Every size is tested on the same rows, "
            "with the settings that each fold chose. Simulated data goes on to 1,280 with --full.",
        )
        table = sizes.pivot_table("rmse", "size", "model", sort=False)
        self.page.table(table.reset_index(names="Rows"), "The same figures.")

    def outliers(self) -> None:
        self.page.heading("Outliers")
        outliers, runs = self.study.outliers, self.study.runs
        rule = f"that their best model misses by more than {OUTLIER_RMSES} times its RMSE"
        if outliers.empty:
            self.page.paragraph(f"There are no values {rule}.")
            return
        shown = outliers.head(_OUTLIERS_SHOWN)
        table = runs.iloc[shown["row"]][list(published_runs.INPUTS)].rename(columns=label)
        table["Measure"] = [label(measure) for measure in shown["target"]]
        table[["Actual", "Predicted"]] = shown[["actual", "predicted"]].to_numpy()
        self.page.table(
            table.reset_index(names="Line" if self.study.settings["data"] else "Row"),
            f"{len(shown)} of the {len(outliers)} values {rule}. All stay in the data and scores.",
        )


def _by_measure(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(index=label).reset_index(names="Measure")


def _beside(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Return our table with the paper's version of each column next to it."""
    columns = {}
    for name, column in ours.items():
        columns[name] = column
        if name in theirs:
            columns[f"Paper's {name}"] = theirs[name].reindex(ours.index)
    return pd.DataFrame(columns)


def _decrease(rmse: pd.DataFrame) -> pd.DataFrame:
    """Return how far each model's RMSE lies below that of linear regression, in percent."""
    return 100 * (1 - rmse.drop(columns="mlr").div(rmse["mlr"].where(rmse["mlr"] > 0), axis=0))


def _span(values: pd.Series) -> str:
    return f"{values.median():.3g} ({values.min():.3g} to {values.max():.3g})"
