// Who wastes most, and the hours that were requested, held and used.

import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { amount, duration, percent } from "../parts/numbers.js";
import { numberColumn, sentenceColumn, sortableTable, textColumn } from "../parts/table.js";
import { sentence, tags } from "../parts/tags.js";

const { h1, i, span } = tags;

const HOURS_NOTE =
  "In hours. A resource is requested for the job's time limit, and held for as long as it runs.";
const HOURS = [
  numberColumn("jobs", "Jobs"),
  numberColumn("processor_hours_requested", "Processors requested"),
  numberColumn("processor_hours_held", "Processors held"),
  numberColumn("processor_hours_used", "Processors busy"),
  numberColumn("processor_hours_lost_to_timeouts", "Lost to timeouts"),
  numberColumn("processor_hours_lost_to_failures", "Lost to failures"),
  numberColumn("gpu_hours_requested", "GPUs requested"),
  numberColumn("gpu_hours_held", "GPUs held"),
  numberColumn("memory_gb_hours_requested", "GB requested"),
  numberColumn("memory_gb_hours_held", "GB held"),
  numberColumn("memory_gb_hours_used", "GB used"),
];

export const usageView = { title: () => "Usage", path: () => "usage", draw };

function draw(usage) {
  if (!usage) return [h1("Usage"), placeholder()];
  return [
    h1("Usage"),
    finding(usage),
    sentence(usage.notes.join(" "), "faint"),
    notices(),
    wasteTable(usage),
    changesTable(usage),
    hoursTable(usage, "user", "User"),
    hoursTable(usage, "account", "Account"),
    hoursTable(usage, "partition", "Partition"),
    waitsTable(usage),
  ];
}

// A user's own waste comes first. An operator first needs to know whether there is much at all.
function finding(usage) {
  const whole = `${period(usage)} ${usage.summary}`.trim();
  if (!usage.service.sees_all) return [sentence(usage.waste_summary, "lead"), sentence(whole)];
  const [total, ...parts] = whole.match(/.+?\.(?: |$)/g);
  return [sentence(total, "lead"), sentence(`${parts.join("")} ${usage.waste_summary}`.trim())];
}

function period({ since, until, service }) {
  if (!since) return "";
  const clock = new Clock(service);
  const end = until ? `to ${clock.time(until)}` : "on"; // until the first summary after an upgrade
  return `From ${clock.time(since)} ${end}, across the whole cluster:`;
}

function wasteTable({ waste, unit, service }) {
  const largest = Math.max(...waste.map((row) => row.processor_hours_wasted));
  const withBar = (hours) => {
    const width = `${largest ? (100 * hours) / largest : 0}%`;
    const bar = span({ class: "track" }, i({ class: "solid", style: { width } }));
    return span({ class: "with-bar" }, bar, span(amount(hours)));
  };
  return sortableTable({
    name: "waste",
    title: service.sees_all ? "Who wastes most" : "Your waste",
    rows: waste,
    order: "-processor_hours_wasted",
    columns: [
      textColumn("user", "User"),
      numberColumn("processor_hours_wasted", `Wasted ${unit}`, withBar),
      numberColumn("processor_hours_held", "Held"),
      numberColumn("share_wasted", "Share wasted", percent),
      textColumn("cause", "Mostly"),
    ],
  });
}

function changesTable({ changes, unit }) {
  return sortableTable({
    name: "changes",
    title: "Changes that would have freed the most",
    note: "A shorter time limit frees hours only in the scheduler's plan, so it ranks lower.",
    rows: changes,
    columns: [
      textColumn("user", "User"),
      textColumn("name", "Job name"),
      sentenceColumn("change", "Change"),
      numberColumn("jobs", "Jobs"),
      numberColumn("processor_hours", `Freed ${unit}`),
    ],
  });
}

function hoursTable(usage, group, heading) {
  const rows = usage[`by_${group}`];
  if (!rows.some((row) => row[group])) return null; // not every log has each of the three
  return sortableTable({
    name: group,
    title: `By ${group}`,
    note: HOURS_NOTE,
    rows,
    order: "-processor_hours_held",
    columns: [
      textColumn(group, heading),
      ...HOURS.filter(({ key }) => rows.some((row) => row[key])),
    ],
  });
}

function waitsTable({ waits }) {
  return sortableTable({
    name: "waits",
    title: "Waits",
    note: "From when a job could have started until it did.",
    rows: waits,
    columns: [
      textColumn("partition", "Partition"),
      textColumn("processors", "Processors"),
      numberColumn("jobs", "Jobs"),
      numberColumn("median_wait", "Half within", duration),
      numberColumn("p90_wait", "90% within", duration),
      numberColumn("mean_wait", "Mean", duration),
    ],
  });
}
