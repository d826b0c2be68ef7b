// The job that the reader asks about, and the service's answer to just that question.
//
// The form's fields are in the address. The script is not, since it may hold secrets, and an
// address is kept in the history and passed on to others. The tab remembers the script, and the
// address has only the key under which it does.

import { advance, amend, href, route } from "./address.js";
import { request } from "./api.js";
import { redraw } from "./changes.js";
import { newKey, recall, remember } from "./tab.js";

// The fields that are options of sbatch, by its names for them.
const OPTIONS = [
  "job-name",
  "partition",
  "time",
  "nodes",
  "ntasks",
  "cpus-per-task",
  "mem",
  "gpus",
  "account",
];
const TIMEOUT = 60; // seconds, which is longer than the service takes to give up on a check
const BUSY_PAUSE = 1000; // milliseconds, before a service that is busy is asked again
const MOST_TRIES = 30;
const DIRECTIVE = /^\s*#(SBATCH|SLURM)/;
const OTHER_MARKS = /^(#!|#PBS|#BSUB)/;

let latest = null; // the last question that was sent, with its `answer` or its `failure`
let draftKey = null; // that of the script which is being written, until it is asked about

export function scriptText() {
  return recall(`script ${route.get("script")}`) ?? "";
}

// Says whether the address comes from another tab, which has kept the script to itself.
export function isScriptMissing() {
  return route.has("script") && !scriptText();
}

export function setField(name, value) {
  // Back returns to each question that was asked, so a change to one begins a new entry.
  const change = route.has("asked") ? advance : amend;
  const settings = { [name]: value, asked: "" };
  if (name === "script") {
    // A question that was asked keeps its script, so a change to that needs a new key.
    if (draftKey === null || draftKey !== route.get("script")) draftKey = newKey();
    remember(`script ${draftKey}`, value);
    settings.script = value ? draftKey : "";
  }
  change(settings);
  rememberForm();
}

export function forgetAnswer() {
  latest = null;
}

export function rememberForm() {
  remember("question", href(route));
}

// Returns the address of the form as the reader left it.
export function lastQuestion() {
  return recall("question") ?? "#check";
}

// Returns the last question that was sent, but only while the form still asks it.
export function outcome() {
  const isCurrent = route.has("asked") && latest?.text === JSON.stringify(question());
  return isCurrent && !isScriptMissing() ? latest : null;
}

// Sends the form's question, and waits for its outcome.
export async function ask() {
  const body = question();
  const sent = { text: JSON.stringify(body), isOpen: true, answer: null, failure: null };
  latest = sent;
  draftKey = null;
  amend({ asked: "yes", script: scriptText() && route.get("script") });
  rememberForm();
  try {
    sent.answer = await post(body, sent);
  } catch (failure) {
    sent.failure = failure;
  }
  sent.isOpen = false;
  sent.receivedAt = Date.now();
  redraw();
}

// The service takes one question at a time from each user, and the one before may still be open.
async function post(body, sent) {
  for (let tries = 1; ; tries += 1) {
    try {
      return await request("check", { method: "POST", body, timeout: TIMEOUT });
    } catch (failure) {
      if (failure.status !== 429 || tries === MOST_TRIES) throw failure;
      await new Promise((resume) => setTimeout(resume, BUSY_PAUSE));
      if (sent !== latest) throw failure;
    }
  }
}

function question() {
  const valueOf = (name) => (route.get(name) ?? "").trim();
  const given = OPTIONS.filter(valueOf);
  return {
    script: scriptText().trim() ? outline(scriptText()) : null,
    options: Object.fromEntries(given.map((name) => [name, valueOf(name)])),
    user: valueOf("user") || null,
    risk: valueOf("risk") || "5%",
  };
}

// Returns only what sbatch reads of a script, so that its commands and comments stay in the
// browser. The lines keep their numbers, for the service's messages.
function outline(script) {
  let hasCommand = false;
  const lines = script.split("\n").map((line) => {
    if (DIRECTIVE.test(line)) return line;
    if (OTHER_MARKS.test(line)) return line.match(OTHER_MARKS)[0];
    const isCommand = line.trim() !== "" && !line.trimStart().startsWith("#");
    if (!isCommand || hasCommand) return "";
    hasCommand = true;
    return "command"; // sbatch ignores the directives after the first one
  });
  return lines.join("\n").trimEnd();
}
