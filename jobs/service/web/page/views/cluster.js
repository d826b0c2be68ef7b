// How full the cluster and each of its partitions are, now and over the next day.

import { hourlyChart } from "../parts/chart.js";
import { Clock } from "../parts/clock.js";
import { notices, placeholder } from "../parts/frame.js";
import { amount, counted, percent } from "../parts/numbers.js";
import { sentence, tags } from "../parts/tags.js";

const { bdi, div, h1, h2, i, p, section, span, strong } = tags;

const NOUNS = { processors: "processor", gpus: "GPU" };

export const clusterView = { title: () => "Cluster", path: () => "cluster", draw };

function draw(cluster) {
  if (!cluster) return [h1("Cluster"), placeholder()];
  if (!cluster.next_day.length) return [h1("Cluster"), notices()];
  const clock = new Clock(cluster.service);
  const partitions = cluster.partitions.filter((partition) => partition.name);
  const cards = partitions.map((partition) => card(partition.name, partition, clock));
  if (partitions.length !== 1) cards.push(card("The whole cluster", cluster, clock));
  return [
    h1("Cluster"),
    sentence(cluster.summary, "lead"),
    cluster.notes.map((note) => sentence(note, "faint")),
    notices(),
    legend(cluster, clock),
    div({ class: "cards" }, cards),
  ];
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
    load.name && sentence(load.summary, "faint"),
    load.next_day.length > 0 &&
      hourlyChart({
        label: `The next day in ${name}`,
        hours: load.next_day,
        resource,
        noun: NOUNS[resource],
        capacity: load[resource],
        clock,
      }),
  );
}

// Returns the resource of which the larger share is in use or waited for.
function scarcest(load) {
  const demand = (name) => (load[`${name}_in_use`] + load[`${name}_waiting`]) / load[name];
  return load.gpus && !(demand("gpus") < demand("processors")) ? "gpus" : "processors";
}

function meter(load, resource) {
  const used = load[`${resource}_in_use`];
  const capacity = load[resource];
  if (!capacity) return p(`${counted(used, NOUNS[resource])} in use, of an unknown number`);
  const share = Math.min(used / capacity, 1);
  const down = load[`${resource}_down`];
  const outOfService = down ? `, ${amount(down)} down` : "";
  const about = load.capacity_is_inferred ? "about " : "";
  return div(
    { class: "meter" },
    p(
      span(
        `${amount(used)} of ${about}${counted(capacity, NOUNS[resource])} in use${outOfService}`,
      ),
      strong(percent(share)),
    ),
    div({ class: "track" }, i({ class: "solid", style: { width: percent(share) } })),
  );
}
