// How full the cluster and each of its partitions are, now and over the next day.

import { hourlyChart } from "../parts/chart.js";
import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { amount, counted, percent } from "../parts/numbers.js";
import { sentence, tags } from "../parts/tags.js";

const { bdi, div, h1, h2, i, p, section, span, strong } = tags;

const NOUNS = { processors: "processor", gpus: "GPU" };
const MOST_NAMED = 4; // partitions in one sentence
const LIST = new Intl.ListFormat("en-GB");

export const clusterView = { title: () => "Cluster", path: () => "cluster", draw };

function draw(cluster) {
  if (!cluster) return [h1("Cluster"), placeholder()];
  if (!cluster.next_day.length) return [h1("Cluster"), notices()];
  const clock = new Clock(cluster.service);
  const partitions = cluster.partitions.filter((partition) => partition.name);
  const cards = partitions.map((partition) => card(partition.name, partition, clock));
  if (partitions.length !== 1) cards.push(card("The whole cluster", cluster, clock));
  const [mainCaveat, ...otherNotes] = cluster.notes;
  return [
    h1("Cluster"),
    finding(cluster, partitions),
    sentence(mainCaveat, "faint"),
    notices(),
    legend(cluster, clock),
    div({ class: "cards" }, cards),
    sentence(otherNotes.join(" "), "faint"),
  ];
}

// A cluster with room is of no use to a job whose partition is full, so those come first.
function finding(cluster, partitions) {
  if (partitions.length < 2) return sentence(cluster.summary, "lead");
  const full = partitions.filter((partition) => partition.is_full);
  const open = partitions.filter(
    (partition) => !partition.is_full && working(partition, "processors") > 0,
  );
  const fullText = `${names(full)} ${full.length > 1 ? "are" : "is"} full`;
  const openText = `${names(open)} ${open.length > 1 ? "have" : "has"} room`;
  let text = `${fullText}, and ${openText}.`;
  if (!full.length) text = open.length ? "No partition is full." : "No partition is working.";
  else if (full.length === partitions.length) text = "Every partition is full.";
  else if (!open.length) text = `${fullText}, and no other partition is working.`;
  const verb = cluster.waiting === 1 ? "waits" : "wait";
  return sentence(`${text} In all, ${counted(cluster.waiting, "job")} ${verb}.`, "lead");
}

// Returns the processors or GPUs that are not down.
function working(load, resource) {
  return load[resource] - load[`${resource}_down`];
}

function names(partitions) {
  if (partitions.length > MOST_NAMED) return counted(partitions.length, "partition");
  return LIST.format(partitions.map(({ name }) => `\`${name}\``));
}

// The counts are made with each forecast, which may trail the last poll.
function legend(cluster, clock) {
  const expectsNewJobs = cluster.next_day.some((hour) => hour.processors_expected !== null);
  return p(
    { class: "legend" },
    span(`Counted ${clock.time(cluster.next_day[0].time)}.`),
    span(i({ class: "solid" }), "jobs already submitted"),
    expectsNewJobs && span(i({ class: "pale" }), "with the usual new jobs"),
    span({ class: "on-screen" }, "Tap or click an hour, or use the arrow keys."),
  );
}

function card(name, load, clock) {
  const resources = load.gpus ? ["processors", "gpus"] : ["processors"];
  const resource = scarcest(load);
  return section(
    { key: name, class: "card", "aria-label": name },
    h2(bdi(name), " ", load.is_full && span({ class: "badge bad" }, "full")),
    resources.map((each) => meter(load, each)),
    p(`${counted(load.running, "job")} running, ${amount(load.waiting)} waiting.`),
    p({ class: "faint" }, outlook(load, resource)),
    load.next_day.length > 0 &&
      hourlyChart({
        label: `The next day in ${name}`,
        hours: load.next_day,
        resource,
        noun: NOUNS[resource],
        capacity: working(load, resource),
        clock,
      }),
  );
}

// Returns the resource of which the larger share is in use.
function scarcest(load) {
  const share = (resource) => load[`${resource}_in_use`] / working(load, resource);
  return load.gpus && share("gpus") >= share("processors") ? "gpus" : "processors";
}

// Says how full it should be over the next day.
function outlook(load, resource) {
  const hours = load.next_day.slice(1);
  const capacity = working(load, resource);
  if (!hours.length || capacity <= 0) return "";
  const uses = hours.map((hour) => hour[`${resource}_expected`] ?? hour[`${resource}_in_use`]);
  const mean = uses.reduce((sum, use) => sum + use) / hours.length;
  const bound = hours[0][`${resource}_expected`] === null ? "at least" : "about";
  return `Over the next day, ${bound} ${percent(mean / capacity)} should be in use on average.`;
}

function meter(load, resource) {
  const used = load[`${resource}_in_use`];
  const capacity = working(load, resource);
  if (capacity <= 0) return p(`No ${NOUNS[resource]} is working.`);
  const share = Math.min(used / capacity, 1);
  const down = load[`${resource}_down`];
  const outOfService = down ? `; ${amount(down)} more down` : "";
  const about = load.capacity_is_inferred ? "an estimated " : "";
  return div(
    { class: "meter" },
    p(
      span(
        `${amount(used)} of ${about}${counted(capacity, NOUNS[resource])} in use${outOfService}`,
      ),
      strong(percent(share)),
    ),
    div({ class: "track" }, i({ class: "solid", style: { width: `${100 * share}%` } })),
  );
}
