// Lines over time.

import { timeAxis, valueAxis } from "./axes.js";
import { colour, el, tint } from "./dom.js";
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

/** A stack is filled down to zero, each layer over the one above, so that it can break where the data does. */
function tracesOf(lines, times, isStacked) {
  const isKnown = (time) => lines.some(({ rows }) => rows.get(time)?.value != null);
  const x = withGaps(times).map((time) => (isKnown(time) ? time : null));
  const below = x.map(() => 0);
  const traces = lines.map((line) => {
    const own = isStacked ? x : withGaps([...line.rows.keys()]);
    const value = (time) => line.rows.get(time)?.value ?? null;
    const y = own.map((time, index) => (isStacked && time !== null ? (below[index] += value(time)) : value(time)));
    const isAlone = (index) => y[index - 1] == null && y[index + 1] == null;
    const stroke = { color: colour(line.colour), width: 1.6, dash: line.dash };
    return {
      type: "scatter",
      mode: "lines+markers",
      x: own,
      y,
      line: stroke,
      marker: { size: y.map((_, index) => (isAlone(index) ? 6 : 0)), opacity: 1, line: { width: 0 } },
    };
  });
  if (!isStacked) return traces;
  const areas = traces.map((trace, index) => areaUnder(trace, lines[index]));
  return [...areas.reverse(), ...traces.reverse()]; // the lower on top, so a layer of nothing shows no line
}

function areaUnder({ x, y }, line) {
  const corners = x.flatMap((time, index) => {
    if (time === null) return [];
    const foot = (neighbour) => (x[neighbour] == null ? [[time, 0]] : []);
    return [...foot(index - 1), [time, y[index]], ...foot(index + 1)];
  });
  const fillcolor = tint(line.colour, 0.3);
  return {
    type: "scatter",
    mode: "none",
    fill: "tozeroy",
    fillcolor,
    x: corners.map(([at]) => at),
    y: corners.map(([, value]) => value),
  };
}

const swatch = (line) => el("i", { className: `swatch ${line.dash}`, style: { color: `var(--${line.colour})` } });

export function drawSeries(panel) {
  const { unit, link, is_stacked, dashed } = panel.spec;
  const all = linesOf(panel.data.rows, dashed);
  const only = all.find(({ name }) => name === panel.choices.only);
  const lines = only ? [only] : all;
  const times = [...new Set(lines.flatMap(({ rows }) => [...rows.keys()]))].sort((a, b) => a - b);
  const traces = tracesOf(lines, times, is_stacked);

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
  const heights = traces.flatMap((trace) => trace.y);
  const y = valueAxis(heights, unit, unit === "number" && !is_stacked);
  panel.plot({ traces: () => traces, x: timeAxis(panel.scope), y, stops: times, read }, all.map(key));
}
