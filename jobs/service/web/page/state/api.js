// Requests to the service's API.

import { recall } from "./tab.js";

const NO_ANSWER = "The service does not answer.";
const RUN_HEADER = "X-Somebus-Run";

let run = ""; // the service's name for its present run, which each refusal of a login tells

// Why a request failed, in a sentence. `status` is the service's own, or null if it did not answer.
// `fields` has a message for each field of a question that it could not read.
export class Failure extends Error {
  constructor(message, status = null, fields = {}) {
    super(message);
    this.status = status;
    this.fields = fields;
  }
}

// Returns the JSON of one route, or throws a `Failure`. `timeout` is in seconds.
export async function request(path, { method = "GET", body, timeout = 20 } = {}) {
  const options = {
    method,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(1000 * timeout),
  };
  const knownRun = run;
  let reply = await send(path, options);
  run = reply.headers.get(RUN_HEADER) ?? run;
  if (reply.status === 401 && run !== knownRun && recall("session")) {
    reply = await send(path, options); // the service has restarted, so it needs another pass
  }
  const answer = await reply.json().catch(() => null);
  if (reply.ok && answer) return answer;
  throw failureOf(reply, answer);
}

async function send(path, options) {
  const headers = { "Content-Type": "application/json" };
  // The session is no cookie, because a cookie would also go to other users' ports on this host.
  const session = recall("session");
  if (session) headers["X-Somebus-Session"] = await passFor(session);
  try {
    // The address is relative, so that a proxy may serve the page under any path.
    return await fetch(`api/v1/${path}`, { ...options, headers });
  } catch {
    throw new Failure(NO_ANSWER);
  }
}

// Returns what stands for the session during one run of the service; see `Tokens` in access.py.
async function passFor(session) {
  if (!crypto.subtle) return session; // browsers have no digests over plain HTTP to another host
  return digest(`${await digest(session)}${run}`);
}

async function digest(text) {
  const bytes = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function failureOf(reply, answer) {
  if (typeof answer?.detail === "string") {
    const sentence = `${answer.detail[0].toUpperCase()}${answer.detail.slice(1)}.`;
    return new Failure(sentence, reply.status, answer.fields);
  }
  if (reply.status === 413) return new Failure("The question is too long.", reply.status);
  if (reply.status >= 500) return new Failure(NO_ANSWER);
  // This is no answer of the service's, but perhaps the form with which a proxy logs users in.
  return new Failure(`${NO_ANSWER} If your login has run out, reload the page.`);
}
