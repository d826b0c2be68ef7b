// A table that can be sorted by any column. The address holds its order.

import { amend, route } from "../state/address.js";
import { amount } from "./numbers.js";
import { sentence, tags } from "./tags.js";

const { bdi, button, div, h2, section, span, table, tbody, td, th, thead, tr } = tags;

const FIRST_ROWS = 10; // that are shown until the reader asks for all
const COLLATOR = new Intl.Collator("en", { numeric: true });

export function textColumn(key, heading) {
  return { key, heading, write: (text) => bdi(text || "(none)"), isNumber: false };
}

// Such a column is kept wide enough for its sentences.
export function sentenceColumn(key, heading) {
  return { key, heading, write: (text) => span({ class: "wide" }, text), isNumber: false };
}

// `write` takes the value and its row, and returns the cell's content. A cell without a value says
// `missing`.
export function numberColumn(key, heading, write = amount, missing = "unknown") {
  return { key, heading, write, missing, isNumber: true };
}

// Returns a section with a table, or nothing if there are no rows. A column is left out if no row
// has a value in it. `name` stands for the table in the address, and `order` is its usual one: a
// column's key, after a minus sign if the largest come first.
export function sortableTable({ name, title, note, rows, columns, order = "" }) {
  if (!rows.length) return null;
  const filled = columns.filter(({ key }) => rows.some((row) => (row[key] ?? "") !== ""));
  const chosenOrder = route.get(`sort-${name}`) ?? order;
  const showsAll = route.has(`all-${name}`);
  const shown = sorted(rows, chosenOrder).slice(0, showsAll ? rows.length : FIRST_ROWS);
  const toggle = () => amend({ [`all-${name}`]: showsAll ? "" : "yes" });
  const toggleText = showsAll ? `Show only ${FIRST_ROWS}` : `Show all ${rows.length}`;
  return section(
    { id: `table-${name}` },
    h2(title),
    sentence(note, "faint"),
    div(
      { class: "scroll", tabindex: 0, role: "region", "aria-label": title },
      table(
        thead(tr(filled.map((column) => heading(name, column, chosenOrder)))),
        tbody(shown.map((row) => tr(filled.map((column) => cell(row, column))))),
      ),
    ),
    rows.length > FIRST_ROWS && button({ class: "plain more", onClick: toggle }, toggleText),
  );
}

// Unknown values come last in either direction.
function sorted(rows, order) {
  const key = order.replace(/^-/, "");
  const direction = order.startsWith("-") ? -1 : 1;
  const known = rows.filter((row) => row[key] != null);
  const unknown = rows.filter((row) => row[key] == null);
  known.sort((first, second) => direction * compare(first[key], second[key]));
  return [...known, ...unknown];
}

function compare(first, second) {
  return typeof first === "number" ? first - second : COLLATOR.compare(first, second);
}

function heading(name, { key, heading: text, isNumber }, order) {
  const ascending = key;
  const descending = `-${key}`;
  const [usual, reversed] = isNumber ? [descending, ascending] : [ascending, descending];
  const sort = () => amend({ [`sort-${name}`]: order === usual ? reversed : usual });
  const direction = { [ascending]: "ascending", [descending]: "descending" }[order];
  return th(
    { scope: "col", class: isNumber ? "number" : null, "aria-sort": direction },
    button({ class: "plain", onClick: sort }, text),
  );
}

function cell(row, { key, write, missing, isNumber }) {
  const content = row[key] == null ? span({ class: "faint" }, missing) : write(row[key], row);
  return td({ class: isNumber ? "number" : null }, content);
}
