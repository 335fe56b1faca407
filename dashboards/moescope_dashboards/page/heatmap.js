// A grid of values: layers by experts or GPUs, or anything by time.

import { LINE_PX, labelAxis, timeAxis } from "./axes.js";
import { colour, el } from "./dom.js";
import * as format from "./format.js";
import { scaleKey, scaleOf } from "./scales.js";
import { drillDown } from "./state.js";

const MAX_NAMED_LINES = 48; // up to this many, every line that has a name gets the room to show it
const THIN_LINE_PX = 5;
const LABELLED_CELL_PX = [52, 17];
const RULED_CELL_PX = 7;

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
  const shown = [{ name: "values", title: panel.spec.title, unit }, ...panel.spec.columns];
  const read = (stop, line) => {
    const [row, column] = [rows[line], first + stop];
    return {
      title: `${format.named(yTitle, row.y)} · ${name(column)}`,
      entries: shown.map((each) => ({ label: each.title, value: format.show(row[each.name][column], each.unit) })),
      target: drillDown(link, { ...row, x: x[column] }),
    };
  };
  const labels = rows.map((row) => row.y);
  const y = labelAxis(labels, yTitle, { isVertical: true });
  const linePx = labels.length <= MAX_NAMED_LINES && !labels.every(format.isNumber) ? LINE_PX : THIN_LINE_PX;
  const figure = { traces, x: axis, y, stops, cell, lines: rows.length, linePx, read };
  const showAll = el("button", { className: "button", onclick: () => panel.choose({ zoom: null }) }, "Show all");
  panel.plot(figure, stops.length < x.length && showAll, scaleKey(scale));
}
