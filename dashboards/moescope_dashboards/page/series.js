// Lines over time.

import { timeAxis, valueAxis } from "./axes.js";
import { el, svg } from "./dom.js";
import * as format from "./format.js";
import { drillDown } from "./state.js";

const COLOURS = 6;
const DASHES = ["solid", "dash", "dot"]; // once the colours run out
const MAX_ENTRIES = 12;
const GAP_STEPS = 2.5; // a longer silence breaks the line

/** A threshold is dashed, grey and last. */
function linesOf(rows, threshold) {
  const isThreshold = (name) => name !== "" && name === threshold;
  const groups = [...Map.groupBy(rows, (row) => row.series)];
  groups.sort(([a], [b]) => isThreshold(a) - isThreshold(b) || a.localeCompare(b, "en", { numeric: true }));
  return groups.map(([name, own], index) => ({
    name,
    rows: new Map(own.map((row) => [row.time, row])),
    colour: isThreshold(name) ? "muted" : `series-${index % COLOURS}`,
    dash: isThreshold(name) ? "dash" : DASHES[Math.floor(index / COLOURS) % DASHES.length],
  }));
}

/** The times, with a null in each silence. */
function withGaps(times) {
  const steps = times.slice(1).map((time, index) => time - times[index]);
  const usual = steps.toSorted((a, b) => a - b)[Math.floor((steps.length - 1) / 2)];
  return times.flatMap((time, index) => (steps[index] > GAP_STEPS * usual ? [time, null] : [time]));
}

/** The unbroken stretches of each line, as points of [time, value]. In a stack, a value includes those below it. */
function runsOf(lines, times, isStacked) {
  const isKnown = (time) => lines.some(({ rows }) => rows.get(time)?.value != null);
  const shared = withGaps(times).map((time) => (isKnown(time) ? time : null));
  const below = shared.map(() => 0);
  return lines.flatMap((line) => {
    const runs = [[]];
    (isStacked ? shared : withGaps([...line.rows.keys()])).forEach((time, index) => {
      const own = line.rows.get(time)?.value ?? null;
      const value = isStacked && time !== null ? (below[index] += own) : own;
      if (value === null) runs.push([]);
      else runs.at(-1).push([time, value]);
    });
    return runs.filter((points) => points.length).map((points) => ({ line, points }));
  });
}

/** A stack is filled down to zero, with the lower layers on top. So a layer of nothing shows no line. */
function shapesOf(runs, frame, isStacked) {
  const shape = (tag, className, line, points) =>
    svg(tag, {
      class: className,
      style: { color: `var(--${line.colour})` },
      points: points.map(([time, value]) => [frame.x(time), frame.y(value)]).join(" "),
    });
  const stroke = ({ line, points }) =>
    points.length > 1
      ? shape("polyline", `line ${line.dash}`, line, points)
      : shape("polyline", "point", line, [...points, ...points]);
  const area = ({ line, points }) => shape("polygon", "layer", line, [[points[0][0], 0], ...points, [points.at(-1)[0], 0]]);
  return isStacked ? [area, stroke].flatMap((draw) => runs.toReversed().map(draw)) : runs.map(stroke);
}

const swatch = (line) => el("i", { className: `swatch ${line.dash}`, style: { color: `var(--${line.colour})` } });

export function drawSeries(panel) {
  const { unit, link, is_stacked, dashed } = panel.spec;
  const all = linesOf(panel.data.rows, dashed);
  const only = all.find(({ name }) => name === panel.choices.only);
  const lines = only ? [only] : all;
  const times = [...new Set(lines.flatMap(({ rows }) => [...rows.keys()]))].sort((a, b) => a - b);
  const runs = runsOf(lines, times, is_stacked);

  const read = (stop) => {
    const here = lines.map((line) => ({ line, row: line.rows.get(times[stop]) })).filter(({ row }) => row);
    here.sort((a, b) => b.row.value - a.row.value);
    const entries = here
      .slice(0, MAX_ENTRIES)
      .map(({ line, row }) => ({ key: swatch(line), label: line.name, value: format.show(row.value, unit) }));
    if (here.length > MAX_ENTRIES) entries.push({ label: `and ${here.length - MAX_ENTRIES} lower`, value: "" });
    if (is_stacked && here.length > 1)
      entries.push({
        label: "Total",
        value: format.show(
          here.reduce((sum, { row }) => sum + row.value, 0),
          unit,
        ),
      });
    return { title: format.period(times[stop]), entries, target: drillDown(link, here[0].row) };
  };
  const key = (line) => {
    const onclick = () => panel.choose({ only: line.name === panel.choices.only ? null : line.name });
    const latest = format.show([...line.rows.values()].findLast(({ value }) => value !== null)?.value, unit, true);
    const button = {
      onclick,
      className: lines.includes(line) ? "" : "off",
      ariaPressed: line === only,
      title: "Show only this, or all again",
    };
    return el("button", button, swatch(line), el("span", {}, line.name), el("b", {}, latest));
  };
  const heights = runs.flatMap(({ points }) => points.map(([, value]) => value));
  const y = valueAxis(heights, unit, unit === "number" && !is_stacked);
  const shapes = (frame) => shapesOf(runs, frame, is_stacked);
  panel.plot({ shapes, x: timeAxis(panel.scope), y, stops: times, read }, all.map(key));
}
