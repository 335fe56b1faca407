// The choice of a range of time.

import { byId, el, fill } from "./dom.js";
import * as format from "./format.js";
import { between, chosen, go, href, range } from "./state.js";

const DEFAULT_S = 3600;
const PRESETS = new Map([
  [30, "30 seconds"],
  [300, "5 minutes"],
  [900, "15 minutes"],
  [1800, "30 minutes"],
  [3600, "hour"],
  [21_600, "6 hours"],
  [86_400, "day"],
  [604_800, "7 days"],
  [1_209_600, "14 days"],
  [7_776_000, "90 days"],
  [31_536_000, "year"],
]);

const menu = byId("range");
const { since: sinceInput, until: untilInput } = byId("absolute").elements;
let scope = null;

/** With no scope, only what the URL alone can tell. */
export function showRange(latest) {
  scope = latest ?? scope;
  const [since, until] = [chosen().get("since"), chosen().get("until")];
  const last = since || until ? null : Number(chosen().get("last_s")) || DEFAULT_S;
  const preset = ([seconds, name]) =>
    el("a", { href: href(range({ last_s: seconds })), ariaCurrent: seconds === last ? "true" : null }, `Last ${name}`);
  fill(byId("presets"), [...PRESETS].map(preset));
  byId("later").disabled = !until;
  const summary = menu.querySelector("summary");
  if (last) summary.textContent = `Last ${PRESETS.get(last) ?? format.duration(last)}`;
  else if (latest)
    summary.textContent = until ? format.period(scope.since, scope.until) : `Since ${format.period(scope.since)}`;
  if (scope && !menu.open) {
    sinceInput.valueAsNumber = scope.since * 1000;
    untilInput.valueAsNumber = scope.until * 1000;
  }
}

/** Moves the ends by these shares of the length. A range that reaches the present becomes live. */
function move(startBy, endBy) {
  if (!scope) return;
  const length = scope.until - scope.since;
  const [since, until] = [scope.since + startBy * length, scope.until + endBy * length];
  const isLive = until >= scope.now;
  scope = { ...scope, since: isLive ? scope.now - (until - since) : since, until: isLive ? scope.now : until };
  go(isLive ? range({ last_s: Math.round(until - since) }) : between(since, until));
}

byId("earlier").onclick = () => move(-0.5, -0.5);
byId("later").onclick = () => move(0.5, 0.5);
byId("wider").onclick = () => move(-0.5, 0.5);
byId("presets").onclick = () => (menu.open = false);
byId("absolute").oninput = () =>
  untilInput.setCustomValidity(
    untilInput.valueAsNumber <= sinceInput.valueAsNumber ? "This must be after the start." : "",
  );
byId("absolute").onsubmit = (event) => {
  event.preventDefault();
  menu.open = false;
  go(between(sinceInput.valueAsNumber / 1000, untilInput.valueAsNumber / 1000));
};
