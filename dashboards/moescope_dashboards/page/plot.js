// A chart: its axes and shapes, and on top of them the cursor and the marks of events.
//
// A figure has the axes `x` and `y`, and `shapes(frame)`, which gives the SVG of its values. The frame has a `width` and a
// `height`, `x` and `y` to take a position to pixels, and `under(canvas)`, for more cells than SVG draws quickly.
// For the cursor, a figure has `stops`, the positions along x that have values; `cell`, their width, if they are cells;
// `lines`, how many there are down y; and `read(stop, line)`.

import { CHARACTER_PX, along, extent } from "./axes.js";
import { Cursor } from "./cursor.js";
import { el, fill, percent, svg } from "./dom.js";

const TITLE_PX = 18;

export class Plot {
  #drawing = el("div", { className: "drawing", ariaHidden: true });
  #marks = el("div", { ariaHidden: true });
  #area = el("div", { className: "area", tabIndex: 0, role: "application" }, this.#marks);
  #cursor = new Cursor(this.#area);
  #resizing = new ResizeObserver(() => this.#render());
  element = el("div", { className: "plot" }, this.#area, this.#drawing);

  constructor(title) {
    this.#area.ariaLabel = `${title}. The arrow keys read its values.`;
    this.#resizing.observe(this.element);
  }

  close() {
    this.#resizing.disconnect();
    this.#cursor.hide();
  }

  draw(figure, events) {
    const isFirst = !this.figure;
    this.figure = figure;
    this.element.style.setProperty("--lines", figure.lines ?? "");
    this.element.style.setProperty("--line-px", `${figure.linePx ?? 0}px`);
    if (!isFirst) this.#render(); // the first is left to the observer
    fill(
      this.#marks,
      events.map((event) => this.#mark(event)),
    );
    this.#cursor.follow(figure, events);
  }

  #mark({ time, timeEnd, colour, mark, lane }) {
    const [start, end] = [time, timeEnd ?? time].map((at) => along(this.figure.x, at));
    if (end < 0 || start > 1) return null;
    const style = {
      left: percent(Math.max(0, start)),
      right: percent(1 - Math.min(1, end)),
      color: colour,
      "--lane": lane,
    };
    return el("div", { className: start < 0 ? "event begun" : "event", style }, el("i", {}, start < 0 ? "" : mark));
  }

  #render() {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (!width || !height) return;
    const { x, y, shapes } = this.figure;
    const [top, right, bottom] = [12, 14, 22 + (x.title ? TITLE_PX : 0)];
    const frame = { height: height - top - bottom };
    const yTicks = y.ticks(frame.height);
    const labelsPx = CHARACTER_PX * extent([3, ...yTicks.map(([, text]) => text.length)])[1];
    const left = Math.max(52, Math.ceil(labelsPx) + 10 + (y.title ? TITLE_PX : 0));
    frame.width = Math.max(1, width - left - right);
    frame.x = (position) => frame.width * along(x, position);
    frame.y = (position) => frame.height * (1 - along(y, position));
    this.#area.style.inset = this.#drawing.style.inset = `${top}px ${right}px ${bottom}px ${left}px`;

    const rule = ([at]) => {
      const level = Math.round(frame.y(at)) + 0.5;
      return svg("line", { class: at ? "grid" : "grid zero", x2: frame.width, y1: level, y2: level });
    };
    const size = { width: frame.width, height: frame.height };
    const below = frame.height + 12;
    const yTitle = { transform: `translate(${8 - left} ${frame.height / 2}) rotate(-90)` };
    frame.under = (canvas) => this.#drawing.prepend(canvas);
    this.#drawing.replaceChildren();
    this.#drawing.append(
      svg(
        "svg",
        { class: "axes", ...size },
        y.hasGrid && yTicks.map(rule),
        yTicks.map(([at, text]) => svg("text", { class: "y-tick", x: -6, y: frame.y(at) }, text)),
        x.ticks(frame.width).map(([at, text]) => svg("text", { class: "x-tick", x: frame.x(at), y: below }, text)),
        svg("text", { x: frame.width / 2, y: below + TITLE_PX }, x.title),
        svg("text", yTitle, y.title),
        svg("svg", size, shapes(frame)), // which cuts off what lies past the axes
      ),
    );
  }
}
