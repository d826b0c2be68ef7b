// What surrounds every view: the links, how old the data are, and whether they can be relied on.

import { dataAge, feed, isAboutTheRoute, isOverdue } from "../state/feed.js";
import { hasSession, linkProblem, logOut } from "../state/login.js";
import { lastQuestion } from "../state/question.js";
import { Clock } from "./clock.js";
import { duration } from "./numbers.js";
import { sentence, tags } from "./tags.js";

const { a, button, div, h1, header, main, nav, p, span, strong } = tags;

const HOW_TO_LOG_IN =
  "Run `somebus jobs status --link` on the cluster, and open the link that it prints.";

export function frame(viewName, view) {
  const alarm = alarmText();
  const isLoggedOut = feed.failure?.status === 401;
  return [
    header(strong({ class: "brand" }, "somebus"), links(viewName), account(), stamp()),
    div({ id: "alarm", role: "alert" }, alarm && p(alarm)),
    main(
      { tabindex: -1, class: alarm ? "stale" : null },
      isLoggedOut ? loginHelp() : div({ key: viewName }, view.draw(feed.answer)),
    ),
  ];
}

// Returns the service's own notices. A view shows them below its finding.
export function notices() {
  const all = feed.service?.notices ?? [];
  const others = feed.service?.stale ? all.slice(1) : all; // the first is then in the alarm
  return div(
    { id: "notices" },
    others.map((notice) => sentence(notice)),
  );
}

// Returns what stands in a view's place until it has its data.
export function placeholder() {
  if (isAboutTheRoute(feed.failure)) return p({ class: "lead" }, feed.failure.message);
  return p({ class: "faint" }, feed.failure ? "There is nothing to show yet." : "Loading…");
}

function links(viewName) {
  const current = viewName === "job" ? "jobs" : viewName;
  const link = (name, label, href = `#${name}`) =>
    a({ href, "aria-current": name === current ? "page" : null }, label);
  return nav(
    { "aria-label": "Views" },
    link("jobs", "Jobs"),
    link("check", "Check a job", lastQuestion()),
    link("cluster", "Cluster"),
    link("usage", "Usage"),
    link("accuracy", "Accuracy"),
  );
}

function account() {
  const service = feed.service;
  if (!service?.user) return null;
  const name = service.sees_all ? `${service.user} (operator)` : service.user;
  const way = hasSession() && button({ class: "plain", onClick: logOut }, "Log out");
  return span({ id: "account" }, name, " ", way);
}

function stamp() {
  const service = feed.service;
  if (!service?.as_of) return p({ id: "age" });
  const time = new Clock(service).date(service.as_of);
  const source = service.cluster ? `Data from ${service.cluster} as of` : "Data as of";
  return p({ id: "age" }, `${source} ${time} ${service.timezone}, ${duration(dataAge())} old`);
}

// Says why what is shown may be out of date, or nothing. The text does not change with the seconds,
// since a screen reader would read it again each time.
function alarmText() {
  const { failure, service, answer } = feed;
  let cause = "";
  if (failure?.status === 401) return "";
  if (failure && !isAboutTheRoute(failure)) cause = `${failure.message} The page keeps trying.`;
  else if (isOverdue()) cause = "The service does not answer in time. The page keeps trying.";
  else if (service?.stale) cause = service.notices[0];
  if (!cause || !answer || !service.as_of) return cause;
  const time = new Clock(service).date(service.as_of);
  return `${cause} What you see is out of date, and no newer than ${time}.`;
}

function loginHelp() {
  return [h1("Log in"), sentence(linkProblem, "warning"), sentence(HOW_TO_LOG_IN, "lead")];
}
