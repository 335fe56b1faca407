// One panel's card: its title, its query, and what it says while it has nothing to draw.

import { drawBars } from "./bars.js";
import { el, fill } from "./dom.js";
import { Feed } from "./feed.js";
import { drawHeatmap } from "./heatmap.js";
import { Plot } from "./plot.js";
import { drawSeries } from "./series.js";
import { chosen, drillDown, href } from "./state.js";
import { drawStat, drawTable } from "./text.js";

const DRAW = {
  stat: drawStat,
  table: drawTable,
  bars: drawBars,
  series: drawSeries,
  heatmap: drawHeatmap,
  time_heatmap: drawHeatmap,
};
const OVER_TIME = ["series", "time_heatmap"];

/** A function of DRAW gets this, reads `spec`, `data`, `scope` and `choices`, and calls `show` or `plot`. */
export class Panel {
  data = null;
  choices = {}; // the user's, within this panel: an order, a zoom, one series
  #plot = null;
  #title = el("h2");
  #tools = el("div", { className: "tools" });
  #problem = el("p", { className: "problem", hidden: true });
  #body = el("div", { className: "body" });
  #footer = el("footer");

  constructor(dashboard, spec, annotations, isEnlarged) {
    Object.assign(this, { spec, annotations, isEnlarged });
    this.element = el(
      "section",
      {
        id: `panel-${spec.id}`,
        className: `card panel ${spec.kind}${isEnlarged ? " enlarged" : ""}`,
        style: { "--width": spec.width, "--height": spec.height },
      },
      el("header", {}, this.#title, this.#tools, el("p", {}, spec.explanation)),
      this.#problem,
      this.#body,
      this.#footer,
    );
    this.feed = new Feed(`panels/${dashboard.id}/${spec.id}`, {
      onData: (...answer) => this.#receive(...answer),
      onError: (error) => this.#fail(error),
    });
  }

  /** What is drawn stays, dimmed, until the new answer is here. */
  reset() {
    this.feed.reset();
    this.element.ariaBusy = true;
    this.#drawHeader();
    this.#drawMore();
  }

  close() {
    this.feed.reset();
    this.#dropPlot();
  }

  poll(parameters, scope) {
    this.element.hidden = scope.model === null && this.spec.parameters.includes("model");
    this.#drawHeader();
    if (this.element.hidden) return;
    if (scope.model !== this.scope?.model) this.choices = {};
    this.feed.poll(parameters, scope);
  }

  #receive(data, isNew, scope) {
    const hasMoved = OVER_TIME.includes(this.spec.kind) && scope.until !== this.scope?.until;
    const isBeingRead =
      !this.element.ariaBusy && getSelection().type === "Range" && this.#body.contains(getSelection().anchorNode);
    Object.assign(this, { data, scope });
    this.#problem.hidden = true;
    this.element.ariaBusy = null;
    this.isDue ||= isNew || hasMoved;
    if (this.isDue && !isBeingRead) this.draw(); // a redraw would lose the text that the user is copying
  }

  #fail(error) {
    const isOld = this.element.ariaBusy; // what is drawn answers another question
    this.element.ariaBusy = null;
    this.#problem.textContent = `${error.message}${this.data && !isOld ? " This shows the last answer." : ""}`;
    this.#problem.hidden = false;
    if (!isOld) return;
    this.data = null;
    this.show();
  }

  draw() {
    if (!this.data) return;
    this.isDue = false;
    delete this.element.dataset.level;
    if (this.data.rows.some(({ value }) => value !== null)) DRAW[this.spec.kind](this);
    else this.show(el("p", { className: "empty" }, this.spec.empty));
  }

  choose(choices) {
    Object.assign(this.choices, choices);
    this.draw();
  }

  show(...content) {
    this.#dropPlot();
    fill(this.#body, ...content);
    this.#drawMore();
  }

  /** A browser may hide the scroll bar, and nothing else would say that there are more rows. */
  #drawMore() {
    if (this.#plot) return;
    const isCut = this.data && this.#body.scrollHeight > this.#body.clientHeight + 1;
    const link = { className: "more", href: href({ panel: this.spec.id }) };
    fill(this.#footer, isCut && !this.isEnlarged && el("a", link, `Show all ${this.data.rows.length}`));
  }

  plot(figure, ...key) {
    if (!this.#plot) {
      this.#plot = new Plot(this.spec.title);
      this.#body.replaceChildren(this.#plot.element);
    }
    fill(this.#footer, ...key);
    this.#plot.draw(figure, figure.x.isTime ? this.annotations.events() : []);
  }

  #dropPlot() {
    this.#plot?.close();
    this.#plot = null;
  }

  #drawHeader() {
    const { id, title, link, ignores, kind } = this.spec;
    const target = drillDown(link);
    const ignored = ignores.filter((name) => name !== "model" && chosen().has(name));
    const action = this.isEnlarged ? "Back to all panels" : `Enlarge ${title}`;
    const enlarge = {
      className: "enlarge",
      href: href({ panel: this.isEnlarged ? null : id }),
      title: action,
      ariaLabel: action,
    };
    fill(this.#title, target ? el("a", { href: target }, title) : title);
    fill(
      this.#tools,
      ignored.length > 0 && el("span", { className: "tag" }, `Not filtered by ${ignored.join(", ")}`),
      kind !== "stat" && el("a", enlarge, this.isEnlarged ? "✕" : "⤢"),
    );
  }
}
