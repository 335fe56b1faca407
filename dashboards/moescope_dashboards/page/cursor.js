// Reads a chart's values by mouse, finger or arrow keys, drills down on a click, and zooms on a drag.

import { along } from "./axes.js";
import { byId, el, fill, percent } from "./dom.js";
import * as format from "./format.js";
import { visit } from "./state.js";

const DRAG_PX = 6;
const NEAR_EVENT_PX = 8;
const MAX_EVENTS = 5;
const GAP_PX = 14;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const tooltip = byId("tooltip");
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
let owner = null; // the cursor that has the tooltip

addEventListener("scroll", () => owner?.show(), true);

export class Cursor {
  #ring = el("div", { className: "ring", hidden: true });
  #band = el("div", { className: "band", hidden: true });
  #at = null; // shares of the area's width and height
  #reading = null;
  #press = null;

  constructor(area) {
    this.area = area;
    area.append(this.#ring, this.#band);
    area.onpointerdown = (event) => this.#down(event);
    area.onpointermove = (event) => this.#move(event);
    area.onpointerup = (event) => this.#up(event);
    area.onpointerleave = ({ pointerType }) => pointerType === "touch" || this.hide();
    area.onpointercancel = area.onblur = () => this.hide();
    area.onkeydown = (event) => this.#key(event);
  }

  follow(figure, events) {
    Object.assign(this, { figure, events });
    this.stops = figure.stops.map((stop) => along(figure.x, stop));
    if (owner === this) this.show();
  }

  hide() {
    this.#ring.hidden = this.#band.hidden = true;
    this.#at = this.#press = this.#reading = null;
    if (owner !== this) return;
    tooltip.hidden = true;
    owner = null;
  }

  show() {
    if (owner !== this) owner?.hide();
    owner = this;
    const { lines, cell, x, read } = this.figure;
    const [stop, line] = this.#nearest();
    const width = cell ? cell / (x.range[1] - x.range[0]) : 0;
    const [left, right] = [-0.5, 0.5].map((side) => clamp(this.stops[stop] + side * width, 0, 1));
    const [top, bottom] = lines ? [line / lines, (line + 1) / lines] : [0, 1];
    this.#ring.style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
    this.#ring.hidden = tooltip.hidden = false;
    this.#reading = { stop, line, ...read(stop, line) };
    this.area.classList.toggle("linked", Boolean(this.#reading.target));
    this.#describe(this.#reading);
    this.#placeTooltip(this.#at[0], lines ? bottom : this.#at[1]);
  }

  #nearest() {
    const [x, y] = this.#at;
    const distance = (index) => Math.abs(this.stops[index] - x);
    const lines = this.figure.lines ?? 1;
    return [
      this.stops.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0),
      clamp(Math.floor(y * lines), 0, lines - 1),
    ];
  }

  #describe({ title, entries, target }) {
    const near = NEAR_EVENT_PX / this.area.clientWidth;
    const isHere = ({ time, timeEnd }) =>
      along(this.figure.x, time) - near <= this.#at[0] && this.#at[0] <= along(this.figure.x, timeEnd ?? time) + near;
    const events = this.events.filter(isHere);
    const event = ({ colour, mark, text }) => el("p", {}, el("i", { style: { color: colour } }, mark), text);
    fill(
      tooltip,
      el("h3", {}, title),
      entries.map(({ key, label, value }) => el("div", {}, key, el("span", {}, label), el("b", {}, value))),
      events.slice(-MAX_EVENTS).map(event),
      events.length > MAX_EVENTS &&
        el("small", {}, `and ${format.show(events.length - MAX_EVENTS, "count")} more events`),
      target && el("small", {}, "Click to drill down"),
    );
  }

  #placeTooltip(x, y) {
    const box = this.area.getBoundingClientRect();
    const { clientWidth, clientHeight } = document.documentElement;
    const beside = (at, size, room) => Math.max(4, at + GAP_PX + size < room ? at + GAP_PX : at - GAP_PX - size);
    tooltip.style.left = `${beside(box.left + x * box.width, tooltip.offsetWidth, clientWidth)}px`;
    tooltip.style.top = `${beside(box.top + y * box.height, tooltip.offsetHeight, clientHeight)}px`;
  }

  #point({ clientX, clientY }) {
    const box = this.area.getBoundingClientRect();
    this.#at = [clamp((clientX - box.left) / box.width, 0, 1), clamp((clientY - box.top) / box.height, 0, 1)];
    this.show();
  }

  #down(event) {
    if (event.button) return;
    const before = this.#reading;
    this.#point(event);
    // A finger cannot hover, so its first tap reads a value and its second follows the link.
    const wasRead =
      event.pointerType !== "touch" || (before?.stop === this.#reading.stop && before.line === this.#reading.line);
    this.#press = { from: this.#at[0], clientX: event.clientX, wasRead };
    this.area.setPointerCapture(event.pointerId);
  }

  #move(event) {
    this.#point(event);
    if (!this.#press || !this.figure.x.zoom) return;
    this.#band.hidden = Math.abs(event.clientX - this.#press.clientX) < DRAG_PX;
    const [left, right] = this.#dragged();
    this.#band.style.inset = `0 ${percent(1 - right)} 0 ${percent(left)}`;
  }

  #dragged() {
    return [this.#press.from, this.#at[0]].sort((a, b) => a - b);
  }

  #up() {
    if (!this.#press) return;
    const {
      range: [start, end],
      zoom,
    } = this.figure.x;
    const ends = this.#band.hidden ? null : this.#dragged().map((share) => start + share * (end - start));
    const { wasRead } = this.#press;
    this.#press = null;
    if (ends) {
      this.hide();
      zoom(...ends);
    } else if (wasRead) this.#follow();
  }

  #follow() {
    const target = this.#reading?.target;
    if (!target) return;
    this.hide();
    visit(target);
  }

  #key(event) {
    if (event.key === "Enter") return this.#follow();
    if (event.key === "Escape" && this.#at) this.hide();
    else if (event.key in ARROWS && !event.altKey && !event.metaKey) {
      const lines = this.figure.lines ?? 1;
      const [right, down] = ARROWS[event.key].map((step) => (this.#at ? step * (event.shiftKey ? 10 : 1) : 0));
      this.#at ??= [this.figure.x.isTime ? 1 : 0, 0];
      const [stop, line] = this.#nearest();
      const x = this.stops[clamp(stop + right, 0, this.stops.length - 1)];
      this.#at = [clamp(x, 0, 1), (clamp(line + down, 0, lines - 1) + 0.5) / lines];
      this.show();
    } else return;
    event.preventDefault();
  }
}
