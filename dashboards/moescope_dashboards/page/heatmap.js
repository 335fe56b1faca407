// A grid of values: layers by experts or GPUs, or anything by time.

import { LINE_PX, labelAxis, timeAxis } from "./axes.js";
import { el, svg } from "./dom.js";
import * as format from "./format.js";
import { scaleKey, scaleOf, shader } from "./scales.js";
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

/** On a canvas, as there may be 23,000. Where cells share a pixel, the highest shows, so no hot expert is lost. */
function painted(cells, { width, height }, cellPx, gapPx) {
  const snap = (px) => Math.floor(px * devicePixelRatio + 1e-6);
  const span = (middle, axis) => {
    const start = snap(middle - cellPx[axis] / 2);
    return [start, Math.max(1, snap(middle + cellPx[axis] / 2 - gapPx[axis]) - start)];
  };
  const canvas = el("canvas", { width: snap(width), height: snap(height) });
  const context = canvas.getContext("2d");
  for (const [shade, own] of [...Map.groupBy(cells, (each) => each.shade)].sort(([a], [b]) => a.level - b.level)) {
    context.fillStyle = shade.colour;
    for (const { x, y } of own) {
      const [[left, across], [top, down]] = [span(x, 0), span(y, 1)];
      context.fillRect(left, top, across, down);
    }
  }
  return canvas;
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
  const shapes = (frame) => {
    const shade = shader(scale);
    const cells = rows.flatMap(({ values }, line) =>
      stops.flatMap((stop, index) => {
        const value = values[first + index];
        return value === null ? [] : { value, shade: shade(value), x: frame.x(stop), y: frame.y(line) };
      }),
    );
    const cellPx = [frame.x(cell) - frame.x(0), frame.height / rows.length];
    const gap = Number(cellPx.every((size) => size >= RULED_CELL_PX));
    const isLabelled = cellPx.every((size, index) => size >= LABELLED_CELL_PX[index]);
    const label = ({ value, shade, x, y }) =>
      svg("text", { x, y, style: { fill: shade.ink } }, format.show(value, unit, true));
    frame.under(painted(cells, frame, cellPx, [axis.isTime ? 0 : gap, gap]));
    return isLabelled && cells.map(label);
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
  const figure = { shapes, x: axis, y, stops, cell, lines: rows.length, linePx, read };
  const showAll = el("button", { className: "button", onclick: () => panel.choose({ zoom: null }) }, "Show all");
  panel.plot(figure, stops.length < x.length && showAll, scaleKey(scale));
}
