// Functions that describe elements, as in `p({ class: "lead" }, "Job ", strong(id))`.
// Text enters the page only as text nodes, and never as HTML.

import { h, isValidElement } from "../preact/preact.module.js";

// `tags.p` is the function for a <p>. Its first argument may hold the attributes. A child that is
// false or null is left out, so `condition && child` is an optional child.
export const tags = new Proxy({}, { get: (_, name) => tag(name) });

function tag(name) {
  return (first, ...children) => {
    const hasAttributes = first?.constructor === Object && !isValidElement(first);
    return hasAttributes ? h(name, first, ...children) : h(name, null, first, ...children);
  };
}

const { code, dd, div, dl, dt, p } = tags;

// Returns a paragraph, or nothing if it has no words. Backticks in them mark a name or a command.
export function sentence(words, className) {
  if (!words) return null;
  const parts = words.split("`").map((part, place) => (place % 2 ? code(part) : part));
  return p({ class: className }, parts);
}

// Returns a list of names and values, without those that have no value.
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value);
  return dl(known.map(([name, value]) => div({ key: name }, dt(name), dd(value))));
}
