// The form that asks what would become of a job: a script, or a few options, or both.

import { notices } from "../parts/frame.js";
import { sentence, tags } from "../parts/tags.js";
import { isFirstVisit, keepScroll, route } from "../state/address.js";
import { feed } from "../state/feed.js";
import {
  ask,
  isScriptMissing,
  outcome,
  rememberForm,
  scriptText,
  setField,
} from "../state/question.js";
import { limitReading, verdict } from "./verdict.js";

const { a, button, datalist, div, form, h1, input, label, option, p, section, select, textarea } =
  tags;

const LONGEST_VALUE = 1024; // characters that the service takes
const FIELDS = [
  { name: "job-name", text: "Job name", hint: "as in earlier runs" },
  { name: "time", text: "Time limit", hint: "hours:minutes:seconds" },
  { name: "partition", text: "Partition", list: "partitions" },
  { name: "ntasks", text: "Tasks" },
  { name: "cpus-per-task", text: "CPUs per task" },
  { name: "nodes", text: "Nodes" },
  { name: "mem", text: "Memory per node", hint: "such as 4G" },
  { name: "gpus", text: "GPUs in all", hint: "such as 2 or a100:2" },
  { name: "account", text: "Account" },
];
const USER_FIELD = { name: "user", text: "User", hint: "who would submit it" };
const RISKS = ["1%", "5%", "10%", "20%"];
// sbatch would take any other word for the name of a type of GPU.
const GPU_COUNTS = /^(([\w.-]+:)?\d+(,(?!$)|$))*$/;
const SCRIPT_HINT = "Only its #SBATCH lines leave the browser.";
const SCRIPT_MISSING =
  "This address was made with a script, but a script is never part of an address. Paste it again.";

export const checkView = {
  title: () => "Check a job",
  path: () => "cluster", // for the partitions' names
  isBusy: () => outcome()?.isOpen,
  arrive,
  draw,
};

// After Back or a reload, the question is asked again, since its answer may have changed.
async function arrive() {
  rememberForm();
  if (!route.has("asked") || isScriptMissing() || outcome()?.answer) return;
  await ask();
  if (isFirstVisit && scrollY === 0) showOutcome(); // as for a bookmark
}

async function submit(event) {
  event.preventDefault();
  await ask();
  showOutcome();
}

function showOutcome() {
  if (!outcome() || outcome().isOpen) return; // the reader has moved on
  keepScroll();
  const target = document.querySelector("[aria-invalid=true]") ?? document.querySelector("#result");
  target?.focus({ preventScroll: true });
  if (target) bringIntoView(target.closest(".field") ?? target);
}

// On a phone, the answer is below the form, and a wrong field may be far above the button.
function bringIntoView(element) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) element.scrollIntoView();
}

function draw(cluster) {
  const asked = outcome();
  const mistakes = mistakesIn(asked);
  const hasMistakes = Object.keys(mistakes).length > 0;
  const answer = hasMistakes ? null : asked?.answer;
  const fields = feed.service?.sees_all || route.has("user") ? [...FIELDS, USER_FIELD] : FIELDS;
  const partitions = cluster?.partitions ?? [];
  return [
    h1("Check a job"),
    div(
      { class: "check" },
      form(
        { onSubmit: submit, noValidate: true },
        scriptField(mistakes.script),
        p({ class: "faint" }, "Or fill in what you know. A field overrides the script."),
        div(
          { class: "fields" },
          fields.map((field) => textField(field, mistakes[field.name], answer)),
          riskField(),
        ),
        datalist(
          { id: "partitions" },
          partitions.map(({ name }) => option({ value: name })),
        ),
        p(
          { class: "submit" },
          button({ class: "primary" }, "Check"),
          " Nothing is submitted.",
          a({ href: "#check" }, "Clear"),
        ),
      ),
      section(
        { id: "result", tabindex: -1, "aria-label": "Answer" },
        answer ? verdict(asked, submit) : [withoutAnswer(asked, hasMistakes), notices()],
      ),
    ),
  ];
}

function withoutAnswer(asked, hasMistakes) {
  if (!asked) {
    const invitation =
      "Press Check to learn whether this job can run, when it would start and end, and what " +
      "would finish it sooner.";
    return p({ class: "faint" }, invitation);
  }
  if (asked.isOpen) return p({ role: "status" }, "Checking…");
  if (hasMistakes) return p({ class: "warning" }, "Correct what is marked, and check again.");
  return sentence(`The job could not be checked. ${asked.failure.message}`, "warning");
}

// Returns a message for each field that is wrong, by the field's name.
function mistakesIn(asked) {
  const mistakes = {};
  if (isScriptMissing()) mistakes.script = SCRIPT_MISSING;
  if (!asked || asked.isOpen) return mistakes;

  for (const [name, message] of Object.entries(asked.failure?.fields ?? {})) {
    // The service names an option by its flag, which the reader of a field has not typed.
    const words = name === "script" ? message : message.replace(`--${name}`, "This field");
    mistakes[name] = `${words.replace(/^(the|line|an) /, capitalized)}.`;
  }
  if (asked.failure?.status === 413) mistakes.script = "Its #SBATCH lines are too long to check.";
  if (!GPU_COUNTS.test((route.get("gpus") ?? "").trim())) {
    mistakes.gpus = "Give a whole number, or a type and a number, such as 2 or a100:2.";
  }
  return mistakes;
}

function capitalized(word) {
  return `${word[0].toUpperCase()}${word.slice(1)}`;
}

// Returns a label, a control, and below them the mistake or else the hint. `control` makes the
// element from the attributes that every field has.
function labelled({ name, text, hint, mistake }, control) {
  const attributes = {
    id: `field-${name}`,
    name,
    autocapitalize: "none",
    autocomplete: "off",
    spellcheck: false, // some browsers send the text away to check it
    "aria-invalid": Boolean(mistake),
    "aria-describedby": `below-${name}`,
    onInput: (event) => setField(name, event.target.value),
  };
  return div(
    { key: name, class: "field" },
    label({ for: attributes.id }, text),
    control(attributes),
    p({ id: `below-${name}`, class: mistake ? "mistake" : "hint" }, mistake ?? hint),
  );
}

function scriptField(mistake) {
  const field = { name: "script", text: "Paste a batch script", hint: SCRIPT_HINT, mistake };
  return labelled(field, (common) => textarea({ ...common, rows: 7, value: scriptText() }));
}

function textField(field, mistake, answer) {
  const value = route.get(field.name) ?? "";
  const isReadLimit = field.name === "time" && value.trim() && answer;
  const hint = isReadLimit ? limitReading(answer) : field.hint;
  return labelled({ ...field, hint, mistake }, (common) =>
    input({ ...common, value, list: field.list, maxLength: LONGEST_VALUE }),
  );
}

function riskField() {
  const value = route.get("risk") ?? "5%";
  const choices = [...new Set([...RISKS, value])].map((risk) => option({ value: risk }, risk));
  const field = { name: "risk", text: "Accepted risk", hint: "of being killed" };
  return labelled(field, (common) => select({ ...common, value }, choices));
}
