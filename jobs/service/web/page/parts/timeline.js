// A list of jobs, each with its state, its times, and a bar on a common time axis.

import { href } from "../state/address.js";
import { Clock } from "./clock.js";
import { duration, jobSize } from "./numbers.js";
import { sentence, tags } from "./tags.js";

const { a, bdi, div, i, li, p, span, strong, ul } = tags;

const SHORTEST_AXIS = 600000; // milliseconds, so that the axis's three labels differ
const AXIS_MARGIN = 1.3; // leaves room for the ranges beyond the likely ends
// Any other state is shown as the service names it.
const STATE_WORDS = {
  pending: "waiting",
  timeout: "timed out",
  out_of_memory: "out of memory",
  node_fail: "node failed",
  boot_fail: "node failed",
  gone: "left the queue",
  unknown: "ended",
  "": "ended", // some logs have no states
};
const BAD_ENDS = ["failed", "timeout", "out_of_memory", "node_fail", "boot_fail", "deadline"];

export const CAVEAT = "Times ahead are forecasts. A range should hold 9 times in 10.";

export function isQueued(job) {
  return ["pending", "running", "suspended"].includes(job.state);
}

function stateWords(job) {
  return STATE_WORDS[job.state] ?? job.state.replaceAll("_", " ");
}

export function stateBadge(job) {
  let kind = "ended";
  if (BAD_ENDS.includes(job.state) || job.cause === "never") kind = "bad";
  else if (isQueued(job)) kind = job.state;
  return span({ class: `badge ${kind}` }, stateWords(job));
}

// Returns the likely time of a job's "start" or "finish", followed by its range.
export function forecastText(clock, job, event) {
  const { likely, range } = clock.forecast(job, event);
  return [strong(likely), range && [" ", span({ class: "range" }, `(${range})`)]];
}

// Returns the seconds for which a job that has ended ran, or null if it never started.
export function runTime(job) {
  if (!job.start || !job.finish) return null;
  return (Date.parse(job.finish) - Date.parse(job.start)) / 1000;
}

export function timeline(jobs, service) {
  const clock = new Clock(service);
  const predicted = jobs.filter(hasBar);
  const length = axisLength(predicted, clock.now);
  return [
    predicted.length > 0 && axis(clock, length),
    ul(
      { class: "jobs" },
      jobs.map((job) => row(job, service, clock, length)),
    ),
  ];
}

function hasBar(job) {
  return isQueued(job) && Boolean(job.start && job.finish);
}

// Returns the milliseconds that the axis spans. One very late job must not squeeze the others.
function axisLength(jobs, now) {
  const ends = jobs.map((job) => Date.parse(job.finish));
  ends.sort((first, second) => first - second);
  const ninetiethPercentile = ends[Math.ceil(0.9 * ends.length) - 1] ?? now;
  return Math.max(AXIS_MARGIN * (ninetiethPercentile - now), SHORTEST_AXIS);
}

function axis(clock, length) {
  const marks = ["now", clock.time(clock.now + length / 2), clock.time(clock.now + length)];
  return div(
    { class: "axis", "aria-hidden": true },
    p(
      { class: "legend" },
      span(i({ class: "solid" }), "likely run"),
      span(i({ class: "pale" }), "90% range"),
    ),
    p(
      { class: "marks" },
      marks.map((mark) => span(mark)),
    ),
  );
}

function row(job, service, clock, length) {
  const details = [service.sees_all && job.user, job.partition, jobSize(job)].filter(Boolean);
  const link = a({ href: href({ job: job.job_id }) }, job.job_id);
  // With its key, a row keeps the focus and the selection when the rows above it change.
  return li(
    { key: `${job.job_id} ${job.submit}` },
    div(
      p({ class: "title" }, link, " ", bdi(job.name), " ", stateBadge(job)),
      p({ class: "faint" }, details.join(" · ")),
      sentence(job.why, "why"),
    ),
    div(times(job, clock), hasBar(job) && track(job, clock.now, length)),
  );
}

function times(job, clock) {
  if (!isQueued(job)) return p(endText(job, clock));
  let start = p("No start can be predicted.");
  if (job.start && job.state === "pending") start = p("Starts ", forecastText(clock, job, "start"));
  else if (job.start) start = p(`Started ${clock.time(job.start)}`);
  return [start, job.finish && p("Ends ", forecastText(clock, job, "finish"))];
}

function endText(job, clock) {
  if (!job.finish) return "Its end is not known yet.";
  const run = runTime(job);
  const outcome = run === null ? "without having started" : `after running ${duration(run)}`;
  return `Ended ${clock.time(job.finish)}, ${outcome}`;
}

function track(job, now, length) {
  const place = (moment) => 100 * Math.min(Math.max((Date.parse(moment) - now) / length, 0), 1);
  const bar = (className, from, until) => {
    const style = { left: `${place(from)}%`, width: `${place(until) - place(from)}%` };
    return i({ class: className, style });
  };
  const latest = job.finish_high ?? job.finish;
  const cut = Date.parse(latest) > now + length ? " cut" : "";
  return div(
    { class: `track ${job.state}${cut}`, "aria-hidden": true },
    bar("pale", job.start_low ?? job.start, latest),
    bar("solid", job.start, job.finish),
  );
}
