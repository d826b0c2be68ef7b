// The answer to a check: whether the job can run, when, and what to change.

import { Clock } from "../parts/clock.js";
import { notices } from "../parts/frame.js";
import { counted, duration, jobSize, limitInWords } from "../parts/numbers.js";
import { facts, sentence, tags } from "../parts/tags.js";
import { forecastText } from "../parts/timeline.js";

const { bdi, button, div, h2, p, pre } = tags;

const LIFETIME = 120; // seconds, after which the queue may well have changed
const CAVEAT = "These are forecasts. Nine in ten should fall in the range in brackets.";
const NO_NAME =
  "The job has no name. Give the name of its earlier runs, for times and advice that rest on them. " +
  "Without `--job-name`, sbatch takes the name of the script's file.";

export function verdict({ answer, receivedAt }, askAgain) {
  const clock = new Clock(answer.service);
  const isRefused = answer.can_run === false;
  const isAtRisk = answer.warnings.length > 0;
  return div(
    oldAnswerWarning(receivedAt, askAgain),
    div(
      { class: `verdict ${toneOf(isRefused, isAtRisk)}` },
      sentence(answer.why, "lead"),
      answer.warnings.map((warning) => sentence(warning, "risk")),
      facts({
        Starts: answer.start && forecastText(clock, answer, "start"),
        Ends: answer.finish && forecastText(clock, answer, "finish"),
      }),
      answer.start && p({ class: "faint" }, CAVEAT),
      answer.notes.map((note) => sentence(note)),
    ),
    notices(),
    request(answer, clock),
    !answer.options["job-name"] && !isRefused && sentence(NO_NAME, "faint"),
    h2(isRefused ? "What would let it run" : "What would finish it sooner"),
    answer.changes.map((change) => changeText(change, clock)),
    sentence(answer.why_no_changes),
    advice("Advice on the time limit", answer.time_advice),
    advice("Advice on memory", answer.memory_advice),
  );
}

function toneOf(isRefused, isAtRisk) {
  if (isRefused) return "bad";
  return isAtRisk ? "doubtful" : "good";
}

// The page's other data renew themselves, but a check is too costly for that.
function oldAnswerWarning(receivedAt, askAgain) {
  const age = (Date.now() - receivedAt) / 1000;
  if (age < LIFETIME) return null;
  return p(
    { class: "warning" },
    `This answer is ${duration(age)} old, and the queue may have changed. `,
    button({ class: "plain", onClick: askAgain }, "Check again"),
  );
}

// Says how the time limit was read. To Slurm, `2:00` is two minutes and not two hours.
export function limitReading({ options, request: { time_limit: seconds } }) {
  const typed = options.time;
  const limit = seconds ? limitInWords(seconds) : "no limit";
  if (typed === undefined) return seconds ? `${limit}, by default` : "no limit";
  const reading = `${typed} is read as ${limit}.`;
  const [, first, second] = typed.match(/^(\d+):(\d+)$/) ?? [];
  if (first === undefined || !seconds) return reading;
  const meant = limitInWords(3600 * Number(first) + 60 * Number(second));
  return `${reading} For ${meant}, write ${typed}:00.`;
}

// Repeats the question as the service has read it.
function request(answer, clock) {
  const { options, request: job, service } = answer;
  return [
    h2("What was checked"),
    facts({
      Name: options["job-name"] && bdi(options["job-name"]),
      Size: `${jobSize(job)}, on ${counted(job.nodes, "node")}`,
      "Time limit": limitReading(answer),
      Partition: job.partition,
      Account: job.account,
      Checked: clock.date(service.as_of),
    }),
  ];
}

function changeText(change, clock) {
  const gain = change.saves ? `, ${duration(change.saves)} sooner` : "";
  return div(
    { class: "change" },
    p(`With ${change.change}, it would end `, forecastText(clock, change, "finish"), `${gain}.`),
    sentence(change.caveat, "risk"),
    pre(change.lines.join("\n")),
  );
}

function advice(title, { text, lines }) {
  return [h2(title), sentence(text), lines.length > 0 && pre(lines.join("\n"))];
}
