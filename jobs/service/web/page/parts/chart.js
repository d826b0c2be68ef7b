// A bar chart of the next day's hours. One hour is chosen, by a tap or by the arrow keys, and its
// values are written below the chart. The address holds that hour, so all charts show the same one.

import { amend, route } from "../state/address.js";
import { amount, counted } from "./numbers.js";
import { tags } from "./tags.js";

const { div, figcaption, figure, i, p, span } = tags;

const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -99, End: 99 };

// `resource` names the fields of each hour: it is "processors" or "gpus". `noun` is one of them.
export function hourlyChart({ label, hours, resource, noun, capacity, clock }) {
  const submitted = (hour) => hour[`${resource}_in_use`];
  const expected = (hour) => hour[`${resource}_expected`] ?? submitted(hour);
  const top = Math.max(capacity ?? 1, ...hours.map(submitted), ...hours.map(expected));
  const height = (value) => ({ height: `${(100 * value) / top}%` });

  const last = hours.length - 1;
  const within = (place) => Math.min(Math.max(Math.floor(place), 0), last);
  const chosen = within(Number(route.get("hour")) || 0);
  const choose = (place) => {
    if (within(place) !== chosen) amend({ hour: within(place) });
  };
  const onKeyDown = (event) => {
    if (!(event.key in STEPS) || event.altKey) return; // Alt and the left arrow is Back
    event.preventDefault();
    choose(chosen + STEPS[event.key]);
  };
  const onClick = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    choose((hours.length * (event.clientX - box.left)) / box.width);
  };

  const hour = hours[chosen];
  const time = chosen === 0 ? "Now" : `By ${clock.time(hour.time)}`;
  const reading = `${time}: ${hourText(submitted(hour), expected(hour), noun, hour.waiting)}`;
  const slider = {
    class: "bars",
    role: "slider",
    tabindex: 0,
    "aria-label": label,
    "aria-valuemin": 0,
    "aria-valuemax": last,
    "aria-valuenow": chosen,
    "aria-valuetext": reading,
    onKeyDown,
    onClick,
  };
  const bars = hours.map((each, place) =>
    div(
      { class: place === chosen ? "chosen" : null },
      i({ class: "pale", style: height(expected(each)) }),
      i({ class: "solid", style: height(submitted(each)) }),
    ),
  );
  const marks = ["now", clock.time(hours[Math.floor(last / 2)].time), clock.time(hours[last].time)];
  return figure(
    p({ class: "top" }, top === capacity ? `all ${counted(top, noun)}` : counted(top, noun)),
    div(slider, bars),
    p(
      { class: "marks" },
      marks.map((mark) => span(mark)),
    ),
    figcaption(reading),
  );
}

function hourText(submitted, expected, noun, waiting) {
  const queue = `${counted(waiting, "job")} waiting`;
  const use = `${counted(submitted, noun)} in use`;
  if (Math.round(expected) <= submitted) return `${use}, ${queue}.`;
  return `${use}, or about ${amount(Math.round(expected))} with new jobs; ${queue}.`;
}
