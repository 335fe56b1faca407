// A chart: Plotly draws it, and the cursor and the marks of events lie on top.
//
// A figure has `traces(width, height)` for Plotly, the axes `x` and `y`, and for the cursor: `stops`, the positions along x that
// have values; `cell`, their width, if they are cells; `lines`, how many there are down y; and `read(stop, line)`.

import { CHARACTER_PX, along, extent } from "./axes.js";
import { Cursor } from "./cursor.js";
import { colour, el, fill, percent } from "./dom.js";

const TITLE_PX = 18;

// Plotly reads tags and entities in any text. Tick labels are the only names that it is given.
const literal = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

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
    Plotly.purge(this.#drawing);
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
    const { x, y, traces } = this.figure;
    const margin = { t: 12, r: 14, b: 22 + (x.title ? TITLE_PX : 0), pad: 4, autoexpand: false };
    const areaHeight = height - margin.t - margin.b;
    const yTicks = y.ticks(areaHeight);
    const labelsPx = CHARACTER_PX * extent([3, ...yTicks.map(([, text]) => text.length)])[1];
    margin.l = Math.max(52, Math.ceil(labelsPx) + 10 + (y.title ? TITLE_PX : 0));
    const areaWidth = width - margin.l - margin.r;
    this.#area.style.inset = `${margin.t}px ${margin.r}px ${margin.b}px ${margin.l}px`;

    const axis = ({ range, title, hasGrid = false }, ticks) => ({
      type: "linear",
      range: [...range],
      title: { text: title ?? "", standoff: 6 },
      tickangle: 0,
      ticks: "",
      tickvals: ticks.map(([at]) => at),
      ticktext: ticks.map(([, text]) => literal(text)),
      showgrid: hasGrid,
      gridcolor: colour("line"),
      zeroline: hasGrid,
      zerolinecolor: colour("edge"),
    });
    const layout = {
      width,
      height,
      margin,
      showlegend: false,
      bargap: 0.2,
      xaxis: axis(x, x.ticks(areaWidth)),
      yaxis: axis(y, yTicks),
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { color: colour("muted"), size: 11, family: getComputedStyle(this.element).fontFamily },
    };
    for (const each of [layout.xaxis, layout.yaxis]) each.title.font = { size: 11 };
    Plotly.react(this.#drawing, traces(areaWidth, areaHeight), layout, { staticPlot: true });
  }
}
