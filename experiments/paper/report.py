"""The study's page: our version of each table and figure of the paper's results."""

from collections import Counter

import pandas as pd

from somebus_sim.experiments.evaluation.display import MODEL_TERMS, with_unit
from somebus_sim.experiments.paper import published_results
from somebus_sim.experiments.paper.study import OUTLIER_RMSES, Study
from somebus_sim.experiments.simulators import published_runs
from somebus_sim.experiments.simulators.runs import list_rows
from somebus_sim.models.spec import short_name
from somebus_sim.names import MEASURES, label
from somebus_sim.support.reports import figures
from somebus_sim.support.reports.bars import bars
from somebus_sim.support.reports.cells import brief_text, percent_text
from somebus_sim.support.reports.page import Page
from somebus_sim.support.text import listed

_SCORE_HEADINGS = {"r": "R", "mae": "MAE", "rmse": "RMSE", "rae": "RAE %", "rrse": "RRSE %"}
_PRINTED_SCORE_HEADINGS = {"r_printed": "R, eq. 17", "rae_printed": "RAE %, eq. 20"}
_TIME_HEADINGS = {"search_seconds": "Search", "fit_seconds": "Final fit"}
_TERMS = MODEL_TERMS | {
    "SOME-Bus": "an optical network on which each node broadcasts over a channel of its own.",
    "SVR": "support vector regression.",
}
_MAX_OUTLIERS_SHOWN = 100
# The top of a convergence plot, in standard deviations of the measure. Predicting the mean has an
# RMSE of one, and the far larger errors of the first iterations would flatten the curves.
_CONVERGENCE_TOP = 1.3


def render_study(study: Study) -> str:
    """Return the study's report as HTML."""
    report = _Report(study)
    report.add_result()
    report.add_data()
    report.add_chosen_settings()
    report.add_scores()
    report.add_convergence()
    report.add_gain_over_mlr()
    report.add_scatter_plots()
    report.add_training_times()
    report.add_learning_curves()
    report.add_outliers()
    return report.page.render()


def verdict(study: Study) -> str:
    """Return two sentences that compare this study's best models with the paper's."""
    whose = "these" if published_runs.is_published(study.runs) else "its own"
    return f"{_wins(study)} On {whose} runs, the paper found svr-rbf best on all five."


def _wins(study: Study) -> str:
    (leader, count), *others = Counter(study.winners.values()).most_common()
    if not others:
        return f"{leader} has the lowest RMSE on all five measures."
    wins = [f"{leader} has the lowest RMSE on {count} of the five measures"]
    wins += [f"{model} on {count}" for model, count in others]
    return f"{listed(wins)}."


class _Report:
    """A study's page, with a method that adds each section.

    The paper's figures stand beside ours only if the study is of the published runs.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.page = Page("Predicting the SOME-Bus multiprocessor", study.settings, _TERMS)
        self.is_published = published_runs.is_published(study.runs)
        self.palette = figures.styles(study.metrics["model"])
        # Both have a row for each measure and a column for each model.
        self.rmse = study.metrics.pivot_table("rmse", "target", "model", sort=False)
        self.paper_rmse = published_results.SCORES["rmse"].unstack()

    def add_result(self) -> None:
        page = self.page
        page.summarize(
            question=(
                "Which model best predicts the SOME-Bus's performance? This repeats the study of "
                f"Akay, Aci and Abut (2015) on {self._source()}."
            ),
            finding=self._finding(),
            caveat=self._caveat(),
            trust=self._trust(),
        )
        page.warning(*self.study.warnings)
        gains = _gain_over_mlr(self.rmse) / 100
        panels = []
        for measure, row in gains.iterrows():
            panels.append(bars(row, label(measure), text=percent_text, longest=1))
        page.figure(
            panels,
            "How far each model's RMSE lies below that of linear regression (the paper's "
            "Figure 11). Longer is better.",
        )

        page.heading("Result")
        table = self.rmse.assign(Best=self.study.winners)
        if self.is_published:
            papers_best = self.paper_rmse[["svr-rbf", "mfann"]]
            table = table.join(papers_best.add_prefix("Paper's "))
        page.table(
            _with_measure_column(table),
            f"RMSE on held-out rows, over {self.study.settings['folds']} folds. "
            "Utilizations are fractions, and times are clock cycles.",
        )
        page.paragraph("Scaling and searches saw only each fold's training rows.")

    def _source(self) -> str:
        count = len(self.study.runs)
        if self.is_published:
            return f"the paper's own {count:,} runs"
        return f"{count:,} runs from {self.study.settings['data'] or 'our simulator'}"

    def _finding(self) -> str:
        errors = self.rmse.loc["network_latency"]
        doubt = "Do not quote this quick run. In it, " if self.study.settings["quick"] else ""
        return (
            f"{doubt}{_wins(self.study)} For the network latency, that of {errors.idxmin()} is "
            f"{brief_text(errors.min())} cycles, against {brief_text(errors['mlr'])} for linear "
            "regression."
        )

    def _caveat(self) -> str:
        if self.is_published:
            return (
                "On these runs the paper found svr-rbf best on all five. Only its models compete."
            )
        return (
            "The paper found svr-rbf best on all five. It used other runs, so its errors cannot be "
            "compared with these."
        )

    def _trust(self) -> str:
        folds = self.study.settings["folds"]
        if self.study.settings["quick"]:
            return f"A quick run has only {folds} folds, and trains too little."
        return (
            f"The errors come from one cross-validation of {folds} folds. Another seed "
            "may swap two models that are close."
        )

    def add_data(self) -> None:
        page = self.page
        runs = self.study.runs
        page.heading("Data")
        if self.is_published:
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
            repaired_lines = runs.index[runs["repaired"]]
            page.notice(
                f"Repaired {len(repaired_lines)} rows with a channel utilization above 1 and a "
                "latency of at most 1, by swapping the two back: "
                f"lines {list_rows(repaired_lines)}."
            )

        statistics = published_runs.describe(runs)
        if self.is_published:
            statistics = _beside_papers(statistics, published_runs.DESCRIPTION)
        statistics = statistics.rename(columns=str.capitalize)
        of_inputs = statistics.loc[list(published_runs.INPUTS)].rename(index=label)
        page.table(
            of_inputs.reset_index(names="Input"),
            "The inputs (Table II), with pattern and mode numbered from 1.",
        )
        of_measures = statistics.loc[list(MEASURES)]
        page.table(_with_measure_column(of_measures), "The measures (Table III).")

    def add_chosen_settings(self) -> None:
        page = self.page
        search = self.study.settings["search"]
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

        shows_papers = self.is_published or search == "published"
        for model, fits in self.study.fits.groupby("model", sort=False):
            chosen = pd.DataFrame(list(fits["settings"]), index=fits["target"])
            chosen = chosen.rename(columns=short_name)
            if len(chosen.columns):
                ours = chosen.groupby(level=0, sort=False).agg(_median_and_range)
                page.table(_with_measure_column(ours), f"{model}: our settings.")
            if shows_papers and model in published_results.SETTINGS:
                papers = published_results.SETTINGS[model].map("{:g}".format)
                caption = f"{model}: the paper's settings (Tables IV and V)."
                page.table(_with_measure_column(papers), caption)
        if not self.study.settings["tune_networks"]:
            page.paragraph("The networks were not searched; each has one layer of 20 units.")

    def add_scores(self) -> None:
        self.page.heading("Errors")
        self.page.paragraph(
            "R is Pearson's correlation, and RAE has no square root, as in the paper's Tables VI "
            "to X. The last two columns follow the equations that it prints instead."
        )
        for measure, rows in self.study.metrics.groupby("target", sort=False):
            scores = rows.set_index("model")
            table = _under_headings(scores, _SCORE_HEADINGS)
            if self.is_published:
                papers = _under_headings(published_results.SCORES.loc[measure], _SCORE_HEADINGS)
                table = _beside_papers(table, papers)
            table = table.join(_under_headings(scores, _PRINTED_SCORE_HEADINGS))
            best_row = scores.index.get_loc(self.study.winners[measure])
            self.page.table(table.reset_index(names="Model"), f"{with_unit(measure)}.", [best_row])

    def add_convergence(self) -> None:
        self.page.heading("Convergence")
        curves = self.study.convergence
        figure, panels = figures.panels([with_unit(measure) for measure in MEASURES])
        for panel, measure in zip(panels, MEASURES, strict=True):
            rows = curves[curves["target"] == measure]
            figures.draw_lines(panel, rows, "iteration", "rmse", self.palette)
            panel.set(xscale="log", xlabel="Iteration", ylabel="Training RMSE")
            standard_deviation = self.study.runs[measure].std()
            if standard_deviation > 0:
                panel.set_ylim(0, _CONVERGENCE_TOP * standard_deviation)
        self.page.figure(
            figure,
            "Training RMSE on the first fold (Figures 6 to 10). An iteration is an epoch of a "
            "network, or a step of the SVR solver, which costs far less. mlr is solved at once.",
        )

    def add_gain_over_mlr(self) -> None:
        self.page.heading("Gain over MLR")
        table = _gain_over_mlr(self.rmse)
        caption = "Decrease in RMSE against MLR, in percent."
        if self.is_published:
            table = _beside_papers(table, _gain_over_mlr(self.paper_rmse))
            caption += " The paper's is from its tables."
        self.page.table(_with_measure_column(table), caption)

    def add_scatter_plots(self) -> None:
        """Plot the paper's best model, and each of ours."""
        self.page.heading("Actual against predicted")
        predictions = self.study.predictions
        for model in dict.fromkeys(["svr-rbf", *self.study.winners.values()]):
            rows = predictions[predictions["model"] == model]
            by_measure = {
                with_unit(measure): rows[rows["target"] == measure] for measure in MEASURES
            }
            self.page.figure(
                figures.actual_against_predicted(by_measure, self.palette[model].colour),
                f"{model} on held-out rows (Figures 12 to 16).",
            )

    def add_training_times(self) -> None:
        self.page.heading("Training times")
        times = _under_headings(self.study.fits.set_index("model"), _TIME_HEADINGS)
        table = times.groupby("model", sort=False).median().round(3)
        if self.is_published:
            table["Paper, on its own hardware"] = pd.Series(published_results.TRAINING_SECONDS)
        self.page.table(
            table.reset_index(names="Model"), "Median seconds on one core, for a measure and fold."
        )

    def add_learning_curves(self) -> None:
        self.page.heading("Data size")
        sizes = self.study.sizes
        figure, (panel,) = figures.panels([with_unit("network_latency")])
        figures.draw_lines(panel, sizes, "size", "rmse", self.palette)
        panel.set(xlabel="Rows", ylabel="Test RMSE", xticks=sizes["size"].unique(), ylim=(0, None))
        self.page.figure(
            figure,
            "Latency RMSE against data size (Figure 17). Every size is tested on the same rows, "
            "with the settings that each fold chose. A full study of simulated data goes on to "
            "1,280 rows.",
        )
        table = sizes.pivot_table("rmse", "size", "model", sort=False)
        self.page.table(table.reset_index(names="Rows"), "The same figures.")

    def add_outliers(self) -> None:
        self.page.heading("Outliers")
        outliers = self.study.outliers
        rule = f"that their best model misses by more than {OUTLIER_RMSES} times its RMSE"
        if outliers.empty:
            self.page.paragraph(f"There are no values {rule}.")
            return

        shown = outliers.head(_MAX_OUTLIERS_SHOWN)
        runs = self.study.runs.iloc[shown["row"]]
        table = runs[list(published_runs.INPUTS)].rename(columns=label)
        table["Measure"] = [label(measure) for measure in shown["target"]]
        table[["Actual", "Predicted"]] = shown[["actual", "predicted"]].to_numpy()
        row_heading = "Line" if self.study.settings["data"] else "Row"
        self.page.table(
            table.reset_index(names=row_heading),
            f"{len(shown)} of the {len(outliers)} values {rule}. All stay in the data and scores.",
        )


def _with_measure_column(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table's index of measures into its first column."""
    return table.rename(index=label).reset_index(names="Measure")


def _under_headings(table: pd.DataFrame, headings: dict[str, str]) -> pd.DataFrame:
    """Return only the columns in `headings`, each under its heading."""
    return table[list(headings)].rename(columns=headings)


def _beside_papers(ours: pd.DataFrame, papers: pd.DataFrame) -> pd.DataFrame:
    """Return our table with the paper's version of each column next to it."""
    columns = {}
    for name, column in ours.items():
        columns[name] = column
        if name in papers:
            columns[f"Paper's {name}"] = papers[name].reindex(ours.index)
    return pd.DataFrame(columns)


def _gain_over_mlr(rmse: pd.DataFrame) -> pd.DataFrame:
    """Return how far each model's RMSE lies below that of linear regression, in percent."""
    baseline = rmse["mlr"].where(rmse["mlr"] > 0)
    ratios = rmse.drop(columns="mlr").div(baseline, axis=0)
    return 100 * (1 - ratios)


def _median_and_range(values: pd.Series) -> str:
    return f"{values.median():.3g} ({values.min():.3g} to {values.max():.3g})"
