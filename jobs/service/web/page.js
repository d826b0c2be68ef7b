// The service's page. Text from the service enters it only as text nodes, and never as HTML.

const main = document.querySelector("main");
const JOBS_A_PAGE = 100;
const LOG_IN = "To log in, run `somebus jobs status --link` on the cluster, and open its link.";
let service = null; // what the last answer said of the service
let heard = 0; // when that was
let problem = ""; // why the last request failed
let shown = ""; // the view and the data that are on the screen
let timer;

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const text = (tag, content, kind) => element(tag, kind ? { class: kind } : {}, content);

// Backticks in a sentence mark a name or a command.
const sentence = (words, kind) =>
  text("p", words.split("`").map((part, n) => (n % 2 ? text("code", part) : part)), kind);

// The session is no cookie, because a cookie would also go to other users' ports on this host.
async function ask(path, body) {
  const session = sessionStorage.getItem("session");
  const headers = { "Content-Type": "application/json" };
  if (session) headers["X-Somebus-Session"] = session;
  const options = { headers, signal: AbortSignal.timeout(body ? 60000 : 15000) };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const reply = await fetch(`api/v1/${path}`, options).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (!reply?.ok || !answer) {
    const detail = answer?.detail ?? "the service does not answer, so what is shown may be stale";
    const message = reply?.status === 401 ? LOG_IN : `${detail[0].toUpperCase()}${detail.slice(1)}.`;
    throw Object.assign(new Error(message), { status: reply?.status });
  }
  if (answer.service) [service, heard] = [answer.service, Date.now()];
  return answer;
}

// Times and numbers

function clock(moment, beside = service.as_of) {
  if (!moment) return "–";
  const write = (time, parts) =>
    new Date(time).toLocaleString("en-GB", { timeZone: service.timezone, ...parts });
  const day = { weekday: "short", day: "numeric", month: "short" };
  const hour = write(moment, { hour: "2-digit", minute: "2-digit" });
  return write(moment, day) === write(beside, day) ? hour : `${write(moment, day)} ${hour}`;
}

function ranged(job, moment) {
  const [low, high] = ["_low", "_high"].map((end) => clock(job[moment + end], job[moment]));
  return clock(job[moment]) + (low === high ? "" : ` (${low} to ${high})`);
}

function span(seconds) {
  if (seconds == null) return "–";
  const units = [["s", 1, 90], ["min", 60, 90], ["h", 3600, 48], ["days", 86400, Infinity]];
  const [unit, length] = units.find(([, length, most]) => seconds / length < most);
  return `${Number((seconds / length).toPrecision(2))} ${unit}`;
}

const amount = (value) =>
  value == null ? "–" : value.toLocaleString("en-GB", { maximumFractionDigits: value < 10 ? 2 : 0 });
const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);

// Each column is a key, a heading and, for a number, the function that writes it.
function table(title, rows, columns) {
  if (!rows.length) return [];
  const known = columns.filter(([key]) => rows.some((row) => row[key] != null));
  const cell = (tag, content, write) => text(tag, content, write && "number");
  const head = element("tr", {}, known.map(([, heading, write]) => cell("th", heading, write)));
  const body = rows.map((row) =>
    element("tr", {}, known.map(([key, , write]) => cell("td", write ? write(row[key]) : row[key] || "–", write))));
  const whole = element("table", {}, text("thead", head), text("tbody", body));
  const region = { class: "scroll", tabindex: 0, role: "region", "aria-label": title, id: title };
  return [text("h2", title), element("div", region, whole)];
}

const facts = (pairs) =>
  element("dl", {}, pairs.filter(([, value]) => value).flatMap(([name, value]) => [text("dt", name), text("dd", value)]));

function field(name, label, hint, value = "") {
  const input = element("input", { name, id: name, value, placeholder: hint, autocapitalize: "none" });
  return element("label", {}, label, input);
}

// Jobs

function timeline(jobs) {
  const now = Date.parse(service.as_of);
  const ends = jobs.map((job) => Date.parse(job.finish)).filter(Boolean).sort((a, b) => a - b);
  // One very late job must not squeeze all the others.
  const length = 1.3 * Math.max((ends[Math.ceil(0.9 * ends.length) - 1] ?? now) - now, 60000);
  const place = (moment) => 100 * Math.min(Math.max((Date.parse(moment) - now) / length, 0), 1);
  const bar = (kind, from, until) =>
    from && until && Date.parse(until) >= now &&
    element("i", { class: kind, style: { left: `${place(from)}%`, width: `${place(until) - place(from)}%` } });
  const rows = jobs.map((job) =>
    element("li", {},
      element("div", {},
        element("p", {},
          element("a", { href: `#job=${encodeURIComponent(job.job_id)}`, id: `job-${job.job_id}` }, job.job_id),
          " ", text("bdi", job.name), " ",
          text("span", [service.sees_all && job.user, job.partition, job.state].filter(Boolean).join(" · "), "faint")),
        sentence(job.why, "faint")),
      element("div", {},
        element("div", { class: "track", "aria-hidden": true },
          bar("start", job.start_low, job.start_high),
          bar("run", job.start, job.finish),
          bar("finish", job.finish_low, job.finish_high)),
        text("p", job.start ? `Start ${ranged(job, "start")} · end ${ranged(job, "finish")}` : "No forecast", "faint"))));
  const marks = ["now", clock(now + length / 2), clock(now + length)].map((mark) => text("span", mark));
  return [
    text("p", "A bar is the likely run. Above it is the 90% range of its start, and below it that of its end.", "faint"),
    element("div", { class: "axis faint" }, text("div", marks)),
    element("ul", { class: "jobs" }, rows),
  ];
}

function jobsView(answer, route) {
  const [user, offset] = [route.get("user") ?? "", Number(route.get("offset")) || 0];
  const page = (first, label) =>
    element("a", { href: `#jobs&${new URLSearchParams({ user, offset: first })}`, id: label }, label);
  const filter = element("form", {}, field("user", "Only this user's", "", user), element("button", { id: "show" }, "Show"));
  filter.onsubmit = (event) => {
    event.preventDefault();
    location.hash = `jobs&${new URLSearchParams(new FormData(filter))}`;
  };
  const last = offset + answer.jobs.length;
  return [
    text("h1", service.sees_all ? "Jobs" : "My jobs"),
    service.sees_all && filter,
    ...(answer.jobs.length ? timeline(answer.jobs) : [service.as_of && text("p", "No job is waiting or running.")]),
    answer.total > answer.jobs.length &&
      element("p", {}, `Jobs ${offset + 1} to ${last} of ${amount(answer.total)}. `,
        offset > 0 && page(Math.max(offset - JOBS_A_PAGE, 0), "Previous"), " ",
        last < answer.total && page(last, "Next")),
  ];
}

function jobView({ jobs }, route) {
  const [job] = jobs;
  const heading = text("h1", `Job ${route.get("job")}`);
  if (jobs.length > 1) return [heading, ...timeline(jobs)];
  return [
    heading,
    sentence(job.why, "lead"),
    facts([
      ["Name", text("bdi", job.name)], ["User", job.user], ["State", job.state],
      ["Partition", job.partition], ["Processors", amount(job.processors)], ["Time limit", job.time_limit],
      ["Submitted", clock(job.submit)], ["Start", ranged(job, "start")], ["End", ranged(job, "finish")],
      ["Slurm's reason", job.slurm_reason], ["Slurm's start", job.slurm_start && clock(job.slurm_start)],
    ]),
    ...(job.predicted_at ? timeline(jobs) : []),
  ];
}

// When would it start?

function askView() {
  const result = element("div", { id: "result", "aria-live": "polite" });
  const form = element("form", {},
    service.sees_all && field("user", "User", ""),
    field("job-name", "Job name", "as in earlier runs"), field("partition", "Partition", "the default"),
    field("time", "Time limit", "2:00:00"), field("nodes", "Nodes", "as needed"),
    field("ntasks", "Tasks", "1"), field("cpus-per-task", "CPUs a task", "1"),
    field("mem", "Memory a node", "4G"), field("gpus", "GPUs", "none"),
    field("account", "Account", "the default"), text("button", "Predict"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    const { user, ...options } = Object.fromEntries(given.filter(([, value]) => value));
    result.replaceChildren("Predicting…");
    try {
      result.replaceChildren(element("div", {}, verdict(await ask("check", { options, user }))));
    } catch (error) {
      result.replaceChildren(text("p", error.message, "notice"));
    }
  };
  return [text("h1", "When would it start?"), text("p", "Nothing is submitted."), form, result];
}

function verdict(answer) {
  const lines = (advice) => advice.lines.length > 0 && text("pre", advice.lines.join("\n"));
  const changes = answer.changes.flatMap((each) => [
    text("h2", `With ${each.change}`),
    text("p", `It would end at ${ranged(each, "finish")}${each.saves ? `, ${span(each.saves)} sooner` : ""}.`),
    lines(each),
  ]);
  const advice = [["time", answer.time_advice], ["memory", answer.memory_advice]]
    .filter(([, each]) => lines(each))
    .flatMap(([name, each]) => [text("h2", `Advised ${name}`), lines(each), text("p", each.reason, "faint")]);
  return [
    text("p", answer.why, "lead"),
    answer.can_run && facts([["Start", ranged(answer, "start")], ["End", ranged(answer, "finish")]]),
    ...answer.notes.map((note) => text("p", note)),
    ...changes,
    ...advice,
  ];
}

// The cluster, its usage, and our accuracy

function hourly(title, hours, key, most) {
  const top = Math.max(most ?? 1, ...hours.map((hour) => hour[key]));
  const labels = hours.map((hour) => `${clock(hour.time)}: ${amount(hour[key])}`);
  const bars = hours.map((hour, n) => element("i", { title: labels[n], style: { height: `${(100 * hour[key]) / top}%` } }));
  return [
    text("h2", title),
    text("div", amount(top), "faint"),
    element("div", { class: `bars ${key}`, role: "img", "aria-label": labels.join("; ") }, bars),
    text("div", ["now", clock(hours[12].time), clock(hours[24].time)].map((mark) => text("span", mark)), "ends faint"),
  ];
}

function clusterView(now) {
  if (!now.next_day.length) return [text("h1", "Cluster")];
  return [
    text("h1", "Cluster"),
    text("p", `${amount(now.processors_in_use)} of ${amount(now.processors)} processors are in use. Jobs running: ${amount(now.running)}; waiting: ${amount(now.waiting)}.`, "lead"),
    ...table("Partitions", now.partitions, [
      ["name", "Partition"], ["processors", "Processors", amount], ["processors_in_use", "In use", amount],
      ["running", "Running jobs", amount], ["waiting", "Waiting jobs", amount],
    ]),
    ...hourly("Processors in use over the next day", now.next_day, "processors_in_use", now.processors),
    ...hourly("Jobs still waiting", now.next_day, "waiting"),
    text("p", "The next day counts only the jobs that are already submitted.", "faint"),
  ];
}

const HOURS = [
  ["jobs", "Jobs"], ["processor_hours_requested", "CPU-hours requested"], ["processor_hours_held", "held"],
  ["processor_hours_used", "used"], ["gpu_hours_requested", "GPU-hours requested"], ["gpu_hours_held", "held"],
  ["memory_gb_hours_requested", "GB-hours requested"], ["memory_gb_hours_held", "held"], ["memory_gb_hours_used", "used"],
  ["processor_hours_lost_to_timeouts", "CPU-hours lost to timeouts"], ["processor_hours_lost_to_failures", "to failures"],
].map((column) => [...column, amount]);

function usageView(usage) {
  return [
    text("h1", "Usage"),
    text("p", usage.summary, "lead"),
    usage.since && text("p", `Since ${clock(usage.since)}. A resource is requested for the time limit, and held for the run time. ${usage.notes.join(" ")}`, "faint"),
    ...table("Changes that would free the most", usage.changes, [
      ["user", "User"], ["name", "Job name"], ["change", "Change"], ["jobs", "Jobs", amount], ["processor_hours", "CPU-hours", amount],
    ]),
    ...table("By partition", usage.by_partition, [["partition", "Partition"], ...HOURS]),
    ...table("By account", usage.by_account, [["account", "Account"], ...HOURS]),
    ...table("By user", usage.by_user, [["user", "User"], ...HOURS]),
    ...table("Waits", usage.waits, [
      ["partition", "Partition"], ["processors", "Processors"], ["jobs", "Jobs", amount],
      ["median_wait", "Median", span], ["mean_wait", "Mean", span], ["p90_wait", "90% within", span],
    ]),
  ];
}

function accuracyView({ start, start_beside_slurm: beside, run, concerns, training }) {
  const rival = (name, scores) =>
    ({ name, jobs: scores.jobs, mean_error: scores.rival_mean_error, median_error: scores.rival_median_error });
  const columns = [
    ["name", "Prediction"], ["jobs", "Jobs", amount], ["mean_error", "Mean error", span],
    ["median_error", "Median error", span], ["coverage", "In the 90% range", percent],
  ];
  const starts = [{ name: "Ours", ...start }, { name: "Ours, where Slurm had one too", ...beside }, rival("squeue --start", beside)];
  const runs = [{ name: "Ours", ...run }, rival("The requested limit", run)];
  return [
    text("h1", "How accurate we have been"),
    text("p", start.jobs || run.jobs ? "Each job is scored by the first prediction that was made for it." : "No predicted job has started yet."),
    ...concerns.map((concern) => text("p", concern, "notice")),
    ...table("Start times", starts.filter((row) => row.jobs), columns),
    ...table("Run times", runs.filter((row) => row.jobs), columns),
    training && text("p", `The model was last retrained at ${clock(1000 * training.at)}. The new one was ${training.kept ? "no worse on recent jobs, and is in use" : "not shown to be as good, so the old one stays"}.`),
  ];
}

// Routing and refreshing

// For each view: where its data come from, and the function that draws them.
const VIEWS = {
  job: [(route) => `jobs/${encodeURIComponent(route.get("job"))}`, jobView],
  ask: [() => "cluster", askView],
  cluster: [() => "cluster", clusterView],
  usage: [() => "usage", usageView],
  accuracy: [() => "accuracy", accuracyView],
  jobs: [(route) => `jobs?${new URLSearchParams([["limit", JOBS_A_PAGE], ...[...route].filter(([, value]) => value)])}`, jobsView],
};

function showState() {
  const age = service?.as_of && span(service.age + (Date.now() - heard) / 1000);
  const who = service?.user ? ` · ${service.user}` : "";
  document.querySelector("#age").textContent = age ? `Data from ${clock(service.as_of)}, ${age} old · times in ${service.timezone}${who}` : "";
  const notices = [problem, ...(service?.notices ?? [])].filter(Boolean);
  const region = document.querySelector("#notices");
  if (region.textContent !== notices.join("").replaceAll("`", "")) {
    region.replaceChildren(...notices.map((notice) => sentence(notice, "notice")));
  }
}

function draw(name, answer, route) {
  const isNew = !shown.startsWith(`${location.hash} `);
  const content = `${location.hash} ${JSON.stringify({ ...answer, service: name.startsWith("job") && service.as_of })}`;
  // A refresh must not undo what the reader is typing or selecting.
  const isBusy = name === "ask" || document.activeElement.matches("input") || !getSelection().isCollapsed;
  if (!isNew && (isBusy || content === shown)) return;
  const focused = document.activeElement.id;
  const scrolled = [...main.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  main.replaceChildren(...VIEWS[name][1](answer, route).filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · somebus`;
  if (!isNew) main.querySelectorAll(".scroll").forEach((each, n) => (each.scrollLeft = scrolled[n]));
  if (shown) (isNew ? main : document.getElementById(focused))?.focus({ preventScroll: true });
  if (isNew) scrollTo(0, 0);
  shown = content;
}

async function refresh() {
  let route = new URLSearchParams(location.hash.slice(1));
  if (route.has("login")) {
    const token = route.get("login");
    history.replaceState(null, "", "#jobs");
    route = new URLSearchParams();
    sessionStorage.removeItem("session");
    await ask("sessions", { token }).then((answer) => sessionStorage.setItem("session", answer.token), () => {});
  }
  const hash = location.hash;
  const name = Object.keys(VIEWS).find((each) => route.has(each)) ?? "jobs";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  try {
    const answer = await ask(VIEWS[name][0](route));
    problem = "";
    if (hash === location.hash) draw(name, answer, route);
  } catch (error) {
    problem = error.message;
    if (error.status === 401) service = null;
    if ([401, 404].includes(error.status)) [shown, main.textContent] = ["", ""];
  }
  showState();
  clearTimeout(timer);
  timer = setTimeout(refresh, 1000 * Math.min(Math.max(service?.interval ?? 15, 1), 15));
}

addEventListener("hashchange", refresh);
setInterval(showState, 1000);
refresh();
