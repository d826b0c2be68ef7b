// One job, or the tasks of one array.

import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { counted, duration, jobSize, limitInWords, memorySize } from "../parts/numbers.js";
import { facts, sentence, tags } from "../parts/tags.js";
import { CAVEAT, forecastText, isQueued, runTime, stateBadge, timeline } from "../parts/timeline.js";
import { href, route } from "../state/address.js";
import { pager, paging } from "./jobs.js";

const { a, bdi, h1, p } = tags;

const ENDINGS = new Map([
  ["completed", "It completed"],
  ["failed", "It failed"],
  ["cancelled", "It was cancelled"],
  ["timeout", "It was killed at its time limit"],
  ["out_of_memory", "It ran out of memory"],
  ["node_fail", "Its node failed"],
  ["preempted", "It was preempted"],
]);

export const jobView = { title, path, draw };

function title() {
  return `Job ${route.get("job")}`;
}

function path() {
  // A slash or a dot would lead to another route, and so would an empty id.
  const id = route.get("job").trim().replace(/[/.]/g, "-") || "-";
  return `jobs/${encodeURIComponent(id)}?${new URLSearchParams(paging())}`;
}

function draw(answer) {
  if (!answer) return [h1(title()), placeholder()];
  if (answer.total > 1 || answer.jobs.length === 0) {
    return [
      h1(title()),
      p({ class: "lead" }, `It has ${counted(answer.total, "task")} or components.`),
      notices(),
      timeline(answer.jobs, answer.service),
      pager(answer),
    ];
  }
  const [job] = answer.jobs;
  const clock = new Clock(answer.service);
  const hasForecast = isQueued(job) && job.finish;
  return [
    h1(title(), " ", stateBadge(job)),
    p({ class: "lead" }, finding(job, clock)),
    sentence(job.why),
    hasForecast && p({ class: "faint" }, CAVEAT),
    notices(),
    details(job, clock),
  ];
}

function finding(job, clock) {
  if (job.state === "pending" && !job.start) return "No start can be predicted.";
  if (job.state === "pending") return ["It should start ", forecastText(clock, job, "start"), "."];
  if (!job.finish) return "Its end is not known yet.";
  if (isQueued(job)) return ["It should end ", forecastText(clock, job, "finish"), "."];
  const run = runTime(job);
  const outcome = run === null ? "without having started" : `after running ${duration(run)}`;
  return `${ENDINGS.get(job.state) ?? "It ended"} ${clock.time(job.finish)}, ${outcome}.`;
}

function details(job, clock) {
  const hasStarted = job.state !== "pending" && job.start;
  const hasEnded = !isQueued(job) && job.finish;
  const wait = (Date.parse(job.start) - Date.parse(job.submit)) / 1000;
  const array = job.job_id.match(/^(\d+)_/)?.[1];
  return facts({
    Name: job.name && bdi(job.name),
    Array: array && a({ href: href({ job: array }) }, `all tasks of ${array}`),
    User: job.user,
    Account: job.account,
    Partition: job.partition,
    Size: jobSize(job),
    "Time limit":
      job.time_limit && `${limitInWords(secondsOf(job.time_limit))} (${job.time_limit})`,
    Submitted: clock.time(job.submit),
    Started: hasStarted && `${clock.time(job.start)}, after waiting ${duration(Math.max(wait, 0))}`,
    Starts: !hasStarted && job.start && forecastText(clock, job, "start"),
    Ended: hasEnded && clock.time(job.finish),
    Ends: !hasEnded && job.finish && forecastText(clock, job, "finish"),
    "Peak memory": job.memory_used && memorySize(job.memory_used),
    "Slurm's reason": job.slurm_reason !== "None" && job.slurm_reason,
    "Slurm's own estimate":
      job.state === "pending" && job.slurm_start && clock.ahead(job.slurm_start),
  });
}

// Reads a limit as the service writes it: "02:00:00" or "1-12:00:00".
function secondsOf(limit) {
  const [seconds, minutes, hours, days = 0] = limit.split(/[-:]/).map(Number).reverse();
  return seconds + 60 * minutes + 3600 * hours + 86400 * days;
}
