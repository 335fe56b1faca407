// The controls that narrow a view.

import { byId, el, fill } from "./dom.js";
import { Feed } from "./feed.js";
import { chosen, go, href } from "./state.js";

const CHOICES_REST_MS = 15_000;
const SEARCH_ABOVE = 10;

export class Filters {
  #controls;
  #shown = [];
  #clear = el("a", { className: "quiet" }, "Clear");

  constructor(filters) {
    const narrowing = filters.filter(({ name }) => name !== "model");
    this.cleared = Object.fromEntries(narrowing.map(({ name }) => [name, null]));
    this.model = new ModelChoice((model) => go({ ...this.cleared, model }));
    this.#controls = narrowing.map((filter) => (filter.is_multiple ? new Several(filter) : new One(filter)));
    byId("filters").append(this.model.element, ...this.#controls.map((control) => control.element), this.#clear);
  }

  show(dashboard) {
    this.#shown = this.#controls.filter(({ filter }) => dashboard.filters.includes(filter.name));
    this.model.element.hidden = !dashboard.filters.includes("model");
    for (const control of this.#controls) {
      control.element.hidden = !this.#shown.includes(control);
      control.element.classList.toggle("set", chosen().has(control.filter.name));
      control.feed.reset();
      control.draw();
    }
    this.#clear.hidden = !this.#shown.some(({ filter }) => chosen().has(filter.name));
  }

  /** Pairs of a name and a value, for the filters of this view. */
  chosen() {
    const names = ["model", ...this.#shown.map(({ filter }) => filter.name)];
    return [...chosen()].filter(([name]) => names.includes(name));
  }

  poll(parameters, scope) {
    this.#clear.href = href(this.cleared);
    byId("filters").hidden = scope.model === null;
    this.model.draw(scope);
    if (scope.model !== null) for (const control of this.#shown) control.feed.poll(parameters);
  }
}

class ModelChoice {
  constructor(choose) {
    this.select = el("select", { id: "model", onchange: () => choose(this.select.value) });
    this.element = el("label", { className: "control" }, el("span", {}, "Model"), this.select);
  }

  draw({ model, active, stored }) {
    const options = (names) => names.toSorted().map((name) => new Option(name, name));
    const idle = [...new Set([model ?? [], stored.map((each) => each.model)].flat())].filter(
      (name) => !active.includes(name),
    );
    fill(
      this.select,
      options(active),
      idle.length > 0 && el("optgroup", { label: "No data in this range" }, options(idle)),
    );
    if (this.select.value !== model) this.select.value = model;
  }
}

class Control {
  choices = [];

  constructor(filter) {
    this.filter = filter;
    const onData = ({ rows }) => {
      this.choices = rows;
      this.draw();
    };
    this.feed = new Feed(`filters/${filter.name}`, { onData, restMs: CHOICES_REST_MS });
  }
}

/** Any text, with suggestions. */
class One extends Control {
  constructor(filter) {
    super(filter);
    const onchange = () => go({ [filter.name]: this.input.value.trim() || null });
    this.input = el("input", { id: filter.name, placeholder: "latest", autocomplete: "off", onchange });
    this.list = el("datalist", { id: `${filter.name}-choices` });
    this.input.setAttribute("list", this.list.id);
    this.element = el("label", { className: "control" }, el("span", {}, filter.title), this.input, this.list);
  }

  draw() {
    const value = chosen().get(this.filter.name) ?? "";
    if (value !== this.drawn) this.input.value = this.drawn = value; // or a refresh would undo the typing
    fill(
      this.list,
      this.choices.map((choice) => new Option(choice.label, choice.value)),
    );
  }
}

/** Any number of the choices. None means all. */
class Several extends Control {
  constructor(filter) {
    super(filter);
    this.summary = el("b");
    this.search = el("input", { type: "search", placeholder: "Find", ariaLabel: "Find", oninput: () => this.draw() });
    this.list = el("div", { className: "choices", onchange: ({ target }) => this.#toggle(target) });
    this.element = el(
      "details",
      { id: filter.name, className: "menu" },
      el("summary", { className: "control" }, el("span", {}, filter.title), this.summary),
      el("div", { className: "sheet" }, this.search, this.list),
    );
  }

  #toggle({ name, value, checked }) {
    const others = chosen()
      .getAll(name)
      .filter((each) => each !== value);
    go({ [this.filter.name]: name ? [...others, ...(checked ? [value] : [])] : null });
  }

  draw() {
    const values = chosen().getAll(this.filter.name);
    const labels = new Map([...this.choices.map(({ value, label }) => [value, label])]);
    for (const value of values) if (!labels.has(value)) labels.set(value, value || "(none)");
    this.summary.textContent = values.map((value) => labels.get(value)).join(", ") || "All";
    this.search.hidden = labels.size <= SEARCH_ABOVE && !this.search.value;
    const box = (label, properties) => el("label", {}, el("input", { type: "checkbox", ...properties }), label);
    const found = [...labels].filter(([, label]) => label.toLowerCase().includes(this.search.value.toLowerCase()));
    fill(
      this.list,
      box("All"),
      found.map(([value, label]) => box(label, { name: this.filter.name, value })),
    );
    for (const input of this.list.querySelectorAll("input")) {
      input.checked = input.name ? values.includes(input.value) : !values.length;
    }
  }
}
