// The list of jobs, and the search in it.

import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { amount, counted } from "../parts/numbers.js";
import { tags } from "../parts/tags.js";
import { CAVEAT, forecastText, timeline } from "../parts/timeline.js";
import { amend, href, route, withSettings } from "../state/address.js";
import { feed } from "../state/feed.js";

const { a, div, form, h1, input, label, nav, p } = tags;

const JOBS_A_PAGE = 50;
const LARGEST_OFFSET = 1e9; // this and the next are the API's limits
const LONGEST_SEARCH = 200;
const STATES = new Map([
  ["all", "All"],
  ["running", "Running"],
  ["waiting", "Waiting"],
  ["ended", "Ended"],
]);

export const jobsView = { title, path, draw };

function title() {
  return feed.service?.sees_all === false ? "My jobs" : "Jobs";
}

function path() {
  const { search, user, state } = filters();
  return `jobs?${new URLSearchParams({ search, user, state, ...paging() })}`;
}

function filters() {
  const state = route.get("state");
  return {
    search: (route.get("search") ?? "").trim().slice(0, LONGEST_SEARCH),
    user: (route.get("user") ?? "").trim(),
    state: STATES.has(state) ? state : "all",
  };
}

// Returns the API's parameters for the page of jobs that the address names.
export function paging() {
  const offset = Math.floor(Number(route.get("offset"))) || 0;
  return { limit: JOBS_A_PAGE, offset: Math.min(Math.max(offset, 0), LARGEST_OFFSET) };
}

function draw(answer) {
  return [
    h1(title()),
    div({ class: "finding", role: "status" }, answer ? finding(answer) : placeholder()),
    p({ class: "faint" }, CAVEAT, " ", a({ href: "#accuracy" }, "See how accurate past forecasts were.")),
    notices(),
    searchForm(),
    answer && timeline(answer.jobs, answer.service),
    answer && pager(answer),
  ];
}

function finding(answer) {
  const { search, user, state } = filters();
  if (!answer.service.as_of) return p({ class: "lead" }, "The service has not seen the queue yet.");
  const isWholeQueue = !search && state === "all";
  if (isWholeQueue && (!user || answer.total > 0)) {
    return p({ class: "lead" }, queueText(answer, user), " ", nextStartText(answer));
  }
  const noun = state === "all" ? "job" : `${state} job`;
  const found = answer.total ? `Found ${counted(answer.total, noun)}` : `Found no ${noun}`;
  const whose = user ? ` of the user ${user}` : "";
  const matching = search ? ` for “${search}”` : "";
  return p({ class: "lead" }, `${found}${whose}${matching}.`);
}

function queueText({ running, waiting }, user) {
  const whose = user ? ` of the user ${user}` : "";
  if (running + waiting === 0) return `No job${whose} is running or waiting.`;
  const verb = (count) => (count === 1 ? "is" : "are");
  const first = running
    ? `${counted(running, "job")}${whose} ${verb(running)}`
    : `No job${whose} is`;
  const second = waiting ? `${amount(waiting)} ${verb(waiting)}` : "none is";
  return `${first} running, and ${second} waiting.`;
}

// The next job to start is known only if every waiting job is on this page.
function nextStartText({ jobs, waiting, service }) {
  const pending = jobs.filter((job) => job.state === "pending");
  const predicted = pending.filter((job) => job.start);
  if (pending.length < waiting || predicted.length === 0) return "";
  predicted.sort((first, second) => Date.parse(first.start) - Date.parse(second.start));
  const [next] = predicted;
  const start = forecastText(new Clock(service), next, "start");
  return [`Job ${next.job_id} should start next, `, start, "."];
}

function searchForm() {
  const field = (name, text) =>
    label(
      text,
      input({
        type: "search",
        name,
        value: route.get(name) ?? "",
        maxLength: LONGEST_SEARCH,
        autocapitalize: "none",
        autocomplete: "off",
        spellcheck: false,
        onInput: (event) => amend({ [name]: event.target.value, offset: "" }),
      }),
    );
  const stateLink = ([state, text]) => {
    const address = withSettings({ state: state === "all" ? "" : state, offset: "" });
    return a(
      { href: href(address), "aria-current": state === filters().state ? true : null },
      text,
    );
  };
  return form(
    { class: "search", role: "search", onSubmit: (event) => event.preventDefault() },
    field("search", "Find by id or name"),
    (feed.service?.sees_all || route.has("user")) && field("user", "User"),
    nav({ class: "choices", "aria-label": "States" }, [...STATES].map(stateLink)),
  );
}

export function pager({ jobs, total }) {
  const { offset } = paging();
  if (jobs.length === total) return null;
  const link = (text, first) => a({ href: href(withSettings({ offset: first })) }, text);
  if (jobs.length === 0) return p("The list is no longer this long. ", link("Go to its start", 0));
  const last = offset + jobs.length;
  return nav(
    { class: "pager", "aria-label": "Pages" },
    `Jobs ${amount(offset + 1)} to ${amount(last)} of ${amount(total)}`,
    offset > 0 && link("Previous", Math.max(offset - JOBS_A_PAGE, 0)),
    last < total && link("Next", last),
  );
}
