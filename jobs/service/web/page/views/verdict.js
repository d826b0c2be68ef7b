// The answer to a check: whether the job can run, when, and what to change.

import { Clock } from "../parts/clock.js";
import { notices } from "../parts/frame.js";
import { counted, duration, jobSize, limitInWords } from "../parts/numbers.js";
import { facts, sentence, tags } from "../parts/tags.js";
import { CAVEAT, forecastText } from "../parts/timeline.js";

const { bdi, button, div, h2, p, pre } = tags;

const LIFETIME = 120; // seconds, after which the queue may well have changed
const SLURM_DURATION = /(?:(\d+)-)?(\d+):(\d\d):(\d\d)/g;
const NO_NAME =
  "The job has no name. Give the name of its earlier runs, for times and advice that rest on them. " +
  "Without `--job-name`, sbatch takes the name of the script's file.";

export function verdict({ answer, receivedAt }, askAgain) {
  const clock = new Clock(answer.service);
  const isRefused = answer.can_run === false;
  const warnings = answer.warnings.map(withDurationsInWords);
  if (isAmbiguous(answer)) warnings.unshift(limitReading(answer));
  const isKilled = answer.is_killed;
  return div(
    oldAnswerWarning(receivedAt, askAgain),
    div(
      { class: `verdict ${toneOf(answer.can_run, warnings)}` },
      headline(answer, warnings),
      facts({
        Starts: answer.start && forecastText(clock, answer, "start"),
        [isKilled ? "Killed" : "Ends"]: answer.finish && forecastText(clock, answer, "finish"),
      }),
      answer.start && p({ class: "faint" }, CAVEAT),
      answer.notes.map((note) => sentence(note)),
    ),
    notices(),
    h2(changesHeading(answer)),
    answer.changes.map((change) => changeText(change, clock)),
    sentence(answer.why_no_changes),
    request(answer, clock),
    !answer.options["job-name"] && !isRefused && sentence(NO_NAME, "faint"),
    advice("Advice on the time limit", answer.time_advice),
    advice("Advice on memory", answer.memory_advice),
  );
}

// That a job can run says little if its limit will kill it.
function headline({ can_run: canRun, why }, warnings) {
  const risks = warnings.map((warning) => sentence(warning, "risk"));
  if (canRun === false || risks.length === 0) return [sentence(why, "lead"), risks];
  return [sentence(warnings[0], "lead risk"), risks.slice(1), sentence(why)];
}

// Slurm's `8:17:00` looks like the times of day around it.
function withDurationsInWords(text) {
  return text.replace(SLURM_DURATION, (_, days = 0, hours, minutes, seconds) =>
    limitInWords(86400 * days + 3600 * hours + 60 * minutes + Number(seconds)),
  );
}

// Returns lines for a batch script, with a comment that spells out a time limit.
function scriptLines(lines) {
  const explained = lines.map((line) => {
    const limit = line.match(/--time=(\S+:\S+)$/)?.[1];
    return limit ? `${line}  # ${withDurationsInWords(limit)}` : line;
  });
  return pre(explained.join("\n"));
}

// `canRun` is null if it is not known for sure.
function toneOf(canRun, warnings) {
  if (canRun === false) return "bad";
  if (warnings.length > 0) return "doubtful";
  return canRun ? "good" : "open";
}

function changesHeading({ can_run: canRun, is_killed: isKilled }) {
  if (canRun === false) return "What would let it run";
  return isKilled ? "What would let it finish" : "What would finish it sooner";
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

// To Slurm, `2:00` is two minutes, though many who write it mean two hours.
function isAmbiguous({ options, request }) {
  return /^\d+:\d+$/.test(options.time ?? "") && request.time_limit !== null;
}

// Says how the time limit was read.
export function limitReading(answer) {
  const typed = answer.options.time;
  const seconds = answer.request.time_limit;
  const limit = seconds ? limitInWords(seconds) : "no limit";
  if (typed === undefined) return `${limit}, by default`;
  const reading = `${typed} is read as ${limit}.`;
  if (!isAmbiguous(answer)) return reading;
  const [hours, minutes] = typed.split(":").map(Number);
  return `${reading} For ${limitInWords(3600 * hours + 60 * minutes)}, write ${typed}:00.`;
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
    scriptLines(change.lines),
  );
}

function advice(title, { text, lines }) {
  return [h2(title), sentence(text), lines.length > 0 && scriptLines(lines)];
}
