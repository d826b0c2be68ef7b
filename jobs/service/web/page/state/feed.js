// Keeps asking the service for the data of the view that is shown, and knows how old they are.

import { request } from "./api.js";
import { redraw } from "./changes.js";

// All of these are seconds.
const SHORTEST_PAUSE = 1; // between two requests, however often the service polls the cluster
const LONGEST_PAUSE = 10;
const PATIENCE = 5; // after which an answer counts as missing, though it may still come
const TYPING_PAUSE = 0.2; // so that a search is not sent for every key

export const feed = {
  answer: null, // the last answer for the view that is shown
  failure: null, // why the last request failed, if it did
  service: null, // what the last answer for any view said of the service
  receivedAt: 0, // when that came, by this computer's clock
};

let followedPath = null;
let dueAt = Infinity; // when the next answer should have come
let lastRequest = 0; // its number; the answer to an earlier one is dropped
let timer = null;

// Turns to another route of the API. The last route's data go at once, so that they cannot be taken
// for the new one's.
export function follow(path) {
  if (path === followedPath) return;
  followedPath = path;
  feed.answer = null;
  if (isAboutTheRoute(feed.failure)) feed.failure = null;
  lastRequest += 1;
  const isTyping = document.activeElement.matches("input");
  refreshAfter(isTyping ? TYPING_PAUSE : 0);
}

// Says whether the service works, but has refused this one request, as for a job that is not there.
export function isAboutTheRoute(failure) {
  return [403, 404, 422].includes(failure?.status);
}

// Forgets everything that the service has said, since another user may be reading now.
export function startOver() {
  followedPath = null;
  lastRequest += 1;
  dueAt = Infinity;
  clearTimeout(timer);
  Object.assign(feed, { answer: null, failure: null, service: null });
}

// Returns the seconds since the poll of the cluster from which the last answer was made.
export function dataAge() {
  return feed.service.age + Math.max(Date.now() - feed.receivedAt, 0) / 1000;
}

// Says whether an answer is missing, because the service hangs or because this computer slept.
export function isOverdue() {
  return Date.now() > dueAt;
}

function refreshAfter(seconds) {
  clearTimeout(timer);
  timer = setTimeout(refresh, 1000 * seconds);
  dueAt = Math.min(dueAt, Date.now() + 1000 * (seconds + PATIENCE));
}

async function refresh() {
  lastRequest += 1;
  const number = lastRequest;
  let answer = null;
  let failure = null;
  try {
    answer = await request(followedPath);
  } catch (error) {
    failure = error;
  }
  if (number !== lastRequest) return;

  feed.failure = failure;
  if (answer) {
    Object.assign(feed, { answer, service: answer.service, receivedAt: Date.now() });
  } else if (failure.status === 401) {
    Object.assign(feed, { answer: null, service: null });
  } else if (isAboutTheRoute(failure)) {
    feed.answer = null;
  }
  dueAt = Infinity;
  const interval = feed.service?.interval ?? SHORTEST_PAUSE;
  refreshAfter(Math.min(Math.max(interval, SHORTEST_PAUSE), LONGEST_PAUSE));
  redraw();
}

// A browser slows the timers of a hidden tab.
document.addEventListener("visibilitychange", () => {
  if (document.hidden || followedPath === null) return;
  refreshAfter(0);
  redraw();
});
