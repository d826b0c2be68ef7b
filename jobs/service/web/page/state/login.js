// Logging in with the link from `somebus jobs status --link`, and logging out.

import { request } from "./api.js";
import { redraw } from "./changes.js";
import { startOver } from "./feed.js";
import { forgetAnswer } from "./question.js";
import { forgetAll, recall, remember } from "./tab.js";

// Why the last link did not log this tab in, or nothing.
export let linkProblem = "";

// A demo or a proxy lets the reader in without a session.
export function hasSession() {
  return recall("session") !== null;
}

// Exchanges a link's token for a session. Nothing is kept of whoever used the tab before.
export async function logIn(token) {
  linkProblem = "";
  forgetReader();
  try {
    const answer = await request("sessions", { method: "POST", body: { token } });
    remember("session", answer.token);
  } catch (failure) {
    linkProblem = failure.status ? "This link has been used, or is too old." : failure.message;
  }
  startOver(); // a request may have been refused in the meantime
}

export async function logOut() {
  // If the service cannot be told, the session is still lost with this tab's only copy of it.
  await request("sessions", { method: "DELETE", timeout: 3 }).catch(() => null);
  forgetReader();
}

function forgetReader() {
  forgetAll();
  forgetAnswer();
  startOver();
  redraw();
}
