// The panels that are text: a stat and a table.

import { el } from "./dom.js";
import * as format from "./format.js";
import { drillDown } from "./state.js";

const MARKS = { ok: "✓", info: "i", warning: "!", critical: "✕", unknown: "?" }; // for those who see no colour
const WORDS = ["text", "status", "time"];
const PROSE_LENGTH = 28; // longer text wraps

const badge = (level) =>
  el("span", { className: `badge ${level}` }, el("i", { ariaHidden: true }, MARKS[level]), level);

function levelOf(value, { warning, critical }) {
  const reaches = (limit) => (critical < warning ? value < limit : value >= limit);
  return reaches(critical) ? "critical" : reaches(warning) ? "warning" : "ok";
}

export function drawStat(panel) {
  const { unit, limits, link } = panel.spec;
  const [row] = panel.data.rows;
  const level = limits && row.value !== null && levelOf(row.value, limits);
  const target = drillDown(link, row);
  const value = el(target ? "a" : "span", { className: "value", href: target }, format.show(row.value, unit, true));
  panel.show(value, level && badge(level));
  if (level) panel.element.dataset.level = level;
}

/** Unknown values go last, in either direction. */
function sorted(rows, { name, sign }) {
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  return rows.toSorted(
    (a, b) => (a[name] === null) - (b[name] === null) || (a[name] === null ? 0 : sign * compare(a[name], b[name])),
  );
}

function contentOf(value, unit, { now }) {
  if (unit === "status" && Object.hasOwn(MARKS, value)) return badge(value);
  return unit === "time" && value !== null ? format.momentNear(value, now) : format.show(value, unit);
}

export function drawTable(panel) {
  const { columns, link } = panel.spec;
  const { order } = panel.choices;
  const heading = ({ name, title, unit }) => {
    const sign = order?.name === name ? order.sign : 0;
    const onclick = () =>
      panel.choose({ order: { name, sign: sign ? -sign : WORDS.includes(unit) || unit === "id" ? 1 : -1 } });
    const ariaSort = { 1: "ascending", "-1": "descending" }[sign] ?? null;
    return el("th", { className: unit, ariaSort }, el("button", { onclick }, title));
  };
  const line = (row) => {
    const target = drillDown(link, row);
    const cell = ({ name, unit }, index) => {
      const content = contentOf(row[name], unit, panel.scope);
      const className = unit === "text" && content.length > PROSE_LENGTH ? "text prose" : unit;
      const inner = target ? el("a", { href: target, tabIndex: index ? -1 : 0, draggable: false }) : el("div");
      inner.append(content);
      return el("td", { className }, inner);
    };
    return el("tr", {}, columns.map(cell));
  };
  const rows = order ? sorted(panel.data.rows, order) : panel.data.rows;
  panel.show(el("table", {}, el("thead", {}, el("tr", {}, columns.map(heading))), el("tbody", {}, rows.map(line))));
}
