// What the page says when it has little or nothing to show.

import { byId, el, fill } from "./dom.js";
import * as format from "./format.js";
import { between, chosen, href, range } from "./state.js";

const HOUR_S = 3600;
const MARGIN_S = 60;
const INVALID = 422;

let answeredAt = null;

function say(level, ...parts) {
  byId("notice").className = `notice ${level}`;
  byId("notice").hidden = !parts.length;
  fill(byId("notice"), ...parts);
}

const offer = (text, changes) => el("a", { className: "button", href: href(changes) }, text);

export function showScope({ model, active, stored, now }, dashboard) {
  answeredAt = now;
  byId("welcome").hidden = model !== null;
  const view = chosen().get("view");
  if (view && view !== dashboard.id) return say("info", el("p", {}, `There is no view named “${view}”.`));
  if (model === null || active.includes(model) || !dashboard.filters.includes("model")) return say("info");

  const own = stored.find((each) => each.model === model);
  const other = active[0] ?? stored.find((each) => each !== own)?.model;
  const where =
    own &&
    `Its data is from ${format.period(own.first, own.last)}, and ends ${format.duration(Math.max(0, now - own.last))} ago.`;
  const isLong = own && own.last - own.first > HOUR_S;
  say(
    "info",
    el("p", {}, el("b", {}, model), own ? ` has no data in this range. ${where}` : " has sent no routing."),
    isLong && offer("Show its last hour", between(own.last - HOUR_S, own.last + MARGIN_S)),
    own && offer(isLong ? "Show all of it" : "Show it", between(own.first - MARGIN_S, own.last + MARGIN_S)),
    (active.length > 0 || !own) && other && offer(`Switch to ${other}`, { model: other }),
  );
}

export function showFailure(error) {
  if (error.status === INVALID) {
    const message = el("p", {}, el("b", {}, "This link cannot be shown. "), error.message);
    return say("critical", message, offer("Show the last hour", { ...range(), model: null }));
  }
  const age = answeredAt ? ` What is shown is from ${format.clock(answeredAt)} UTC.` : "";
  say("critical", el("p", {}, el("b", {}, error.message), `${age} Retrying.`));
}

for (const address of document.querySelectorAll(".address")) {
  address.textContent = (location.origin + location.pathname).replace(/\/$/, "");
}
