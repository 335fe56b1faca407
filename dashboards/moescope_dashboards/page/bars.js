// Bars: upright where the labels are many and short, as layers are, and otherwise a list.

import { extent, labelAxis, valueAxis } from "./axes.js";
import { el, percent, svg } from "./dom.js";
import * as format from "./format.js";
import { drillDown } from "./state.js";

const SHORT_LABEL = 4;
const FEW = 8;
const BAR_WIDTH = 0.8; // of the room for it

export function drawBars(panel) {
  const { rows } = panel.data;
  const isUpright = rows.length > FEW && rows.every(({ label }) => label.length <= SHORT_LABEL);
  (isUpright ? drawUpright : drawList)(
    panel,
    rows,
    rows.map(({ value }) => value),
  );
}

function drawUpright(panel, rows, values) {
  const {
    unit,
    link,
    axes: [xTitle, yTitle],
  } = panel.spec;
  const read = (stop) => ({
    title: `${xTitle} ${rows[stop].label}`,
    entries: [{ label: yTitle, value: format.show(values[stop], unit) }],
    target: drillDown(link, rows[stop]),
  });
  const bar = ({ x, y }, value, index) =>
    svg("rect", {
      class: "column",
      x: x(index - BAR_WIDTH / 2),
      y: y(Math.max(0, value)),
      width: x(BAR_WIDTH) - x(0),
      height: y(0) - y(Math.abs(value)),
    });
  panel.plot({
    shapes: (frame) => values.map((value, index) => bar(frame, value, index)),
    x: labelAxis(
      rows.map(({ label }) => label),
      xTitle,
    ),
    y: valueAxis(values, unit),
    stops: [...rows.keys()],
    cell: 1,
    read,
  });
}

function drawList(panel, rows, values) {
  const { unit, link, axes } = panel.spec;
  const [low, high] = extent([0, ...values]);
  const share = (length) => percent(length / (high - low || 1));
  const bar = (row) => {
    const target = drillDown(link, row);
    const style = { "margin-left": share(Math.min(0, row.value) - low), width: share(Math.abs(row.value)) };
    const label = format.named(axes[0], row.label);
    return el(
      target ? "a" : "div",
      { href: target },
      el("span", { title: label }, label),
      el("div", {}, el("i", { style })),
      el("b", {}, format.show(row.value, unit)),
    );
  };
  panel.show(el("div", { className: "list" }, rows.map(bar)));
}
