// The service's page starts here.
//
// `state/` holds what the page knows: the address, the login, and the service's last answer.
// `views/` turn that into elements, with the help of `parts/`. Whenever anything changes, the whole
// page is described anew, and Preact changes only what differs. So a refresh leaves the focus and
// the selection alone.
//
// A view is an object with:
//   title()       its name, for the browser's tab
//   path()        the route of the API that has its data
//   draw(answer)  its elements; `answer` is null until that route has answered
// It may also have `arrive()`, which is called when the reader comes to it, and `isBusy()`, which
// says that more of it is on its way.

import { render } from "./preact/preact.module.js";
import { frame } from "./parts/frame.js";
import { readAddress, replaceAddress, restoreScroll, route } from "./state/address.js";
import { onChange, redraw } from "./state/changes.js";
import { feed, follow } from "./state/feed.js";
import { logIn } from "./state/login.js";
import { accuracyView } from "./views/accuracy.js";
import { checkView } from "./views/check.js";
import { clusterView } from "./views/cluster.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { usageView } from "./views/usage.js";

const VIEWS = new Map([
  ["jobs", jobsView],
  ["job", jobView],
  ["check", checkView],
  ["cluster", clusterView],
  ["usage", usageView],
  ["accuracy", accuracyView],
]);
const TICK = 1000; // milliseconds between two redraws, which keep the data's age true

let shownView = null;

// The first word of the address names the view.
function viewName() {
  const [first] = route.keys();
  return VIEWS.has(first) ? first : "jobs";
}

function draw() {
  const view = VIEWS.get(viewName());
  follow(view.path());
  render(frame(viewName(), view), document.querySelector("#page"));
  document.title = `${view.title()} · somebus`;
  if (feed.answer && !view.isBusy?.()) restoreScroll();
}

// Shows what the address names: at the start, after a link, and after Back or Forward.
async function arrive() {
  readAddress();
  const token = route.get("login");
  if (token !== null) {
    replaceAddress(new URLSearchParams("jobs")); // so that the history does not keep the token
    await logIn(token);
  }
  const view = VIEWS.get(viewName());
  view.arrive?.();
  redraw();

  // The keyboard and a screen reader go on from the top of a new view.
  const hasLostFocus = document.activeElement === document.body;
  if (shownView && (view !== shownView || hasLostFocus)) {
    document.querySelector("main").focus({ preventScroll: true });
  }
  shownView = view;
}

onChange(draw);
addEventListener("popstate", arrive);
await arrive();
setInterval(redraw, TICK);
