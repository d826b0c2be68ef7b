// The address after `#` holds the view and its settings, as in `#jobs&search=fit&state=ended`.
// Each entry of the browser's history also remembers how far it was scrolled.

import { redraw } from "./changes.js";
import { newKey, recall, remember } from "./tab.js";

export let route = new URLSearchParams();

export let isFirstVisit = true; // to this entry of the history, so not after Back or a reload

let entry = null; // the key of the present entry in the history
let awaitedScroll = null; // where to scroll to, once the view has its data

export function readAddress() {
  saveScroll();
  route = new URLSearchParams(location.hash.slice(1));
  isFirstVisit = !history.state?.entry;
  entry = history.state?.entry ?? newKey();
  history.replaceState({ entry }, "");
  awaitedScroll = Number(recall(`scroll ${entry}`));
}

// Returns the present address with some settings changed. An empty value removes its setting.
export function withSettings(settings) {
  const changed = new URLSearchParams(String(route) || "jobs");
  for (const [name, value] of Object.entries(settings)) {
    if (value) changed.set(name, value);
    else changed.delete(name);
  }
  return changed;
}

// Writes an address for a link. A word without a value needs no equals sign.
export function href(address) {
  const text = String(new URLSearchParams(address));
  return `#${text.replace(/=(?=&|$)/g, "").replaceAll("%3A", ":")}`;
}

// Changes some settings of the view that is shown. Back skips over such changes.
export function amend(settings) {
  replaceAddress(withSettings(settings));
  redraw();
}

// Does the same in a new entry of the history, so that Back returns to the view as it is now.
export function advance(settings) {
  saveScroll();
  entry = newKey();
  history.pushState({ entry }, "");
  amend(settings);
}

export function replaceAddress(address) {
  route = address;
  try {
    history.replaceState({ entry }, "", href(address));
  } catch {
    // Safari refuses this while a key is held down. The next change catches up.
  }
}

export function restoreScroll() {
  if (awaitedScroll === null) return;
  scrollTo(0, awaitedScroll);
  awaitedScroll = null;
}

// Keeps a view that is still loading from being scrolled once it has its data.
export function keepScroll() {
  awaitedScroll = null;
}

function saveScroll() {
  if (entry && awaitedScroll === null) remember(`scroll ${entry}`, String(scrollY));
}

// The browser would scroll back before the view has its data, and so not far enough.
history.scrollRestoration = "manual";
addEventListener("pagehide", saveScroll);
addEventListener("input", keepScroll);
