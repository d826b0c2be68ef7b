// Whether the service's forecasts can be trusted, by how the past ones turned out.

import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { amount, duration, percent } from "../parts/numbers.js";
import { numberColumn, sortableTable, textColumn } from "../parts/table.js";
import { sentence, tags } from "../parts/tags.js";

const { div, h1 } = tags;

const TITLE = "Can the forecasts be trusted?";
const TONES = { yes: "good", no: "bad", unknown: "doubtful" };
const METHOD =
  "Each job is scored by the first forecast that was made for it. A range should hold about 90% of " +
  "the outcomes. An error is the time between a forecast and what happened.";
const FEWER_RANGES = "A range is judged once its end has passed, so some jobs do not count yet.";

export const accuracyView = { title: () => "Accuracy", path: () => "accuracy", draw };

function draw(accuracy) {
  if (!accuracy) return [h1(TITLE), placeholder()];
  const { start, start_beside_slurm: besideSlurm, run } = accuracy;
  return [
    h1(TITLE),
    div(
      { class: `verdict ${TONES[accuracy.trust]}` },
      sentence(accuracy.verdict, "lead"),
      sentence(precision(start)),
      accuracy.concerns.map((concern) => sentence(concern, "risk")),
    ),
    sentence(METHOD, "faint"),
    notices(),
    scoresTable("starts", "Start times", [
      { name: "This service", ...start },
      { name: "This service, where Slurm had an estimate too", ...besideSlurm },
      rivalRow("Slurm's estimate (squeue --start)", besideSlurm),
    ]),
    scoresTable("runs", "Run times", [
      { name: "This service", ...run },
      rivalRow("The requested time limit", run),
    ]),
    sentence(lastTraining(accuracy), "faint"),
  ];
}

// Any range holds if it is wide enough, so the verdict alone could mislead.
function precision({ median_width: width, median_error: error }) {
  if (width == null || error == null) return "";
  return (
    `A range is typically ${duration(width)} wide, and half of the jobs started more than ` +
    `${duration(error)} from their likely time.`
  );
}

function rivalRow(name, scores) {
  return {
    name,
    jobs: scores.jobs,
    mean_error: scores.rival_mean_error,
    median_error: scores.rival_median_error,
  };
}

function scoresTable(name, title, rows) {
  return sortableTable({
    name,
    title,
    note: rows.some((row) => row.ranges < row.jobs) ? FEWER_RANGES : "",
    rows: rows.filter((row) => row.jobs && row.mean_error != null),
    columns: [
      textColumn("name", "Forecast by"),
      numberColumn("coverage", "In the range", coverageText, "not scored"),
      numberColumn("median_error", "Median error", duration),
      numberColumn("mean_error", "Mean error", duration),
      numberColumn("jobs", "Jobs", amount),
    ],
  });
}

function coverageText(share, { ranges }) {
  return ranges ? `${percent(share)} of ${amount(ranges)}` : percent(share);
}

function lastTraining({ training, service }) {
  if (!training) return "";
  const time = new Clock(service).time(1000 * training.at);
  const outcome = training.kept
    ? "It is in use, since it did no worse on recent jobs than the model before it"
    : "It was not shown to be as good as the model before it, which stays in use";
  return `A new model was last trained ${time}. ${outcome}.`;
}
