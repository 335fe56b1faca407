// A grid of values: layers by experts or GPUs, or anything by time.

import { extent, labelAxis, roundStep, timeAxis } from "./axes.js";
import { colour, el } from "./dom.js";
import * as format from "./format.js";
import { drillDown } from "./state.js";

const DIVERGING = ["cold", "cool", "even", "warm", "hot"];
const SEQUENTIAL = ["least", "low", "middle", "high", "most"];
const MAX_DOUBLINGS = 3; // or one extreme expert would wash out all the others
const LABELLED_CELL_PX = [52, 17];
const RULED_CELL_PX = 7;

// A scale has `colours`, evenly spaced; `place`, which takes a value to between 0 and 1; and evenly spaced `ticks`.

/** Half and double are equally far from even. */
function ratioScale(high) {
  const needed = Math.ceil(Math.log2(Math.max(high, 2)));
  const reach = Math.min(needed, MAX_DOUBLINGS);
  const text = (ratio) => (ratio < 1 ? `1/${1 / ratio}` : `${ratio}×`);
  const ticks = Array.from({ length: 2 * reach + 1 }, (_, index) => text(2 ** (index - reach)));
  ticks[0] = `≤ ${ticks[0]}`;
  if (needed > reach) ticks.push(`≥ ${ticks.pop()}`);
  return { colours: DIVERGING, ticks, place: (value) => 0.5 + Math.log2(Math.max(0, value)) / reach / 2 };
}

function roundedUp(length) {
  const step = length > 0 ? 2 * roundStep(length / 25) : 1;
  return Math.max(1, Math.ceil(length / step)) * step;
}

function linearScale(colours, low, high, unit) {
  const ticks = [low, (low + high) / 2, high].map((value) => format.tick(value, unit));
  return { colours, ticks, place: (value) => (value - low) / (high - low) };
}

function scaleOf({ unit, midpoint }, values) {
  const [low, high] = extent([midpoint ?? (unit === "ratio" ? 1 : 0), ...values]);
  if (midpoint === null) return linearScale(SEQUENTIAL, low, low + roundedUp(high - low), unit);
  if (unit === "ratio" && midpoint === 1) return ratioScale(high);
  const reach = roundedUp(Math.max(high - midpoint, midpoint - low));
  return linearScale(DIVERGING, midpoint - reach, midpoint + reach, unit);
}

function key({ colours, ticks }) {
  const background = `linear-gradient(to right, ${colours.map((name) => `var(--${name})`)})`;
  const style = { "--ticks": ticks.length };
  return el(
    "div",
    { className: "scale", style },
    el("i", { style: { background } }),
    ticks.map((text) => el("span", {}, text)),
  );
}

/** Where the columns are. Dragging across those of experts or GPUs shows only them. */
function columnsOf(panel) {
  const { x } = panel.data;
  const [title] = panel.spec.axes;
  if (panel.spec.kind === "time_heatmap") {
    const cell = x.length > 1 ? x[1] - x[0] : panel.scope.until - x[0];
    const name = (column) => format.period(x[column], x[column] + cell);
    return { axis: timeAxis(panel.scope), cell, first: 0, stops: x.map((start) => start + cell / 2), name };
  }
  const [first, last] = panel.choices.zoom?.[1] < x.length ? panel.choices.zoom : [0, x.length - 1];
  const zoom = (...ends) => panel.choose({ zoom: ends.map((end) => Math.min(last, Math.round(end))) });
  const axis = { ...labelAxis(x.map(String), title, { shown: [first, last] }), zoom };
  return {
    axis,
    cell: 1,
    first,
    stops: [...x.keys()].slice(first, last + 1),
    name: (column) => `${title} ${x[column]}`,
  };
}

export function drawHeatmap(panel) {
  const {
    unit,
    link,
    axes: [, yTitle],
  } = panel.spec;
  const { rows, x } = panel.data;
  if (!x.length) return panel.show(el("p", { className: "empty" }, panel.spec.empty));
  const scale = scaleOf(
    panel.spec,
    rows.flatMap(({ values }) => values),
  );
  const { axis, cell, first, stops, name } = columnsOf(panel);
  const grid = (convert) => rows.map(({ values }) => values.slice(first, first + stops.length).map(convert));

  const traces = (width, height) => {
    const cellPx = [(width * cell) / (axis.range[1] - axis.range[0]), height / rows.length];
    const gap = Number(cellPx.every((size) => size >= RULED_CELL_PX));
    const isLabelled = cellPx.every((size, index) => size >= LABELLED_CELL_PX[index]);
    const text = (value) => (value === null ? "" : format.show(value, unit, true));
    return [
      {
        type: "heatmap",
        x0: stops[0],
        dx: cell,
        xgap: axis.isTime ? 0 : gap,
        ygap: gap,
        zmin: 0,
        zmax: 1,
        showscale: false,
        z: grid((value) => (value === null ? null : Math.min(1, Math.max(0, scale.place(value))))),
        colorscale: scale.colours.map((each, index) => [index / (scale.colours.length - 1), colour(each)]),
        ...(isLabelled && { text: grid(text), texttemplate: "%{text}", textfont: { size: 11 } }),
      },
    ];
  };
  const read = (stop, line) => {
    const [row, column] = [rows[line], first + stop];
    const where = /^\d+$/.test(row.y) ? `${yTitle} ${row.y}` : row.y;
    return {
      title: `${where} · ${name(column)}`,
      entries: [{ label: panel.spec.title, value: format.show(row.values[column], unit) }],
      target: drillDown(link, { ...row, x: x[column] }),
    };
  };
  const y = labelAxis(
    rows.map((row) => row.y),
    yTitle,
    { isVertical: true },
  );
  const showAll = el("button", { className: "button", onclick: () => panel.choose({ zoom: null }) }, "Show all");
  panel.plot(
    { traces, x: axis, y, stops, cell, lines: rows.length, read },
    stops.length < x.length && showAll,
    key(scale),
  );
}
