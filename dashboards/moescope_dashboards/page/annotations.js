// Alerts, deploys and the like, which are marked on every chart of time.

import { byId, el, fill } from "./dom.js";
import { Feed } from "./feed.js";
import { chosen, href } from "./state.js";

const MARKS = ["▼", "◆", "●", "■"]; // so that colour is not all that tells them apart

export class Annotations {
  constructor(annotations, onChange) {
    this.kinds = annotations.map((annotation, index) => {
      const colour = `light-dark(${annotation.colour}, color-mix(in srgb, ${annotation.colour} 65%, white))`;
      const kind = { ...annotation, colour, mark: MARKS[index % MARKS.length], lane: index, rows: [] };
      const settle = (rows, error) => {
        Object.assign(kind, { rows, error });
        this.#drawKey();
        onChange();
      };
      kind.feed = new Feed(`annotations/${kind.id}`, {
        onData: ({ rows }, isNew) => isNew && settle(rows),
        onError: (error) => error.status && settle([], error),
      });
      return kind;
    });
  }

  /** Each has `time`, `timeEnd`, `text`, `colour`, `mark` and `lane`. */
  events() {
    const shown = this.kinds.filter(({ id }) => !chosen().getAll("hide").includes(id));
    return shown.flatMap(({ rows, colour, mark, lane }) => rows.map((row) => ({ ...row, colour, mark, lane })));
  }

  reset() {
    for (const { feed } of this.kinds) feed.reset();
  }

  poll(parameters, scope) {
    if (scope.model !== null) for (const { feed } of this.kinds) feed.poll(parameters);
  }

  #drawKey() {
    const hidden = chosen().getAll("hide");
    const key = ({ id, title, colour, mark, rows, error }) => {
      const isHidden = hidden.includes(id);
      const link = {
        href: href({ hide: isHidden ? hidden.filter((each) => each !== id) : [...hidden, id] }),
        className: isHidden ? "off" : "",
        title: error?.message ?? `${isHidden ? "Show" : "Hide"} these on the charts`,
      };
      return el(
        "a",
        link,
        el("i", { style: { color: colour } }, mark),
        title,
        el("b", {}, error ? "failed" : rows.length),
      );
    };
    const keys = this.kinds.filter(({ rows, error }) => rows.length || error).map(key);
    // Some panels show more than one model, but the marks are always the chosen one's.
    fill(byId("annotations"), keys.length > 0 && el("span", {}, `On ${chosen().get("model")}:`), keys);
  }
}
