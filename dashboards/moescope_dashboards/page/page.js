// Shows the view that the URL names, and keeps it fresh. What the views hold comes from the catalogue.

import { Annotations } from "./annotations.js";
import { byId, el, fill } from "./dom.js";
import { Feed, get } from "./feed.js";
import { Filters } from "./filters.js";
import { listenToKeys } from "./keys.js";
import { showFailure, showScope } from "./notices.js";
import { Panel } from "./panel.js";
import { showRange } from "./range.js";
import { RANGE, chosen, href } from "./state.js";
import { onThemeChange } from "./theme.js";

const FASTEST_MS = 2000;
const SLOWEST_MS = 30_000;
const NEWCOMER_S = 900;
const LATE_MS = 5000; // a collector that hangs must not pass for live

const catalogue = await loadCatalogue();
const filters = new Filters(catalogue.filters);
const annotations = new Annotations(catalogue.annotations, redraw);
const scopeFeed = new Feed("scope", { onData: refreshWithin, onError: fail });
let dashboard, layout, timer;
let panels = [];
let isPaused = false;
let status = "Loading";

async function loadCatalogue() {
  for (;;) {
    try {
      return JSON.parse(await get("catalogue"));
    } catch (error) {
      showFailure(error);
      await new Promise((resume) => setTimeout(resume, FASTEST_MS));
    }
  }
}

function navigate() {
  dashboard = catalogue.dashboards.find(({ id }) => id === chosen().get("view")) ?? catalogue.dashboards[0];
  const enlarged = dashboard.panels.find(({ id }) => id === chosen().get("panel"));
  if (layout !== (layout = `${dashboard.id}/${enlarged?.id}`)) layOut(enlarged);
  filters.show(dashboard);
  showLinks();
  showRange();
  for (const part of [scopeFeed, annotations, ...panels]) part.reset();
  refresh();
}

function layOut(enlarged) {
  document.body.dataset.view = dashboard.id;
  byId("heading").querySelector("h1").textContent = dashboard.title;
  byId("heading").querySelector("p").textContent = dashboard.explanation;
  for (const panel of panels) panel.close();
  const shown = enlarged ? [enlarged] : dashboard.panels;
  panels = shown.map((panel) => new Panel(dashboard, panel, annotations, Boolean(enlarged)));
  byId("panels").replaceChildren(...panels.map((panel) => panel.element));
  scrollTo(0, 0);
}

function showLinks() {
  const tab = ({ id, title }) =>
    el("a", { href: href({ view: id, panel: null }), ariaCurrent: id === dashboard.id ? "page" : null }, title);
  fill(byId("views"), catalogue.dashboards.map(tab));
  byId("views").querySelector("[aria-current]").scrollIntoView({ block: "nearest", inline: "nearest" });
  document.title = [dashboard.title, chosen().get("model"), "moescope"].filter(Boolean).join(" · ");
}

/** The collector settles the range first, so that all panels share it whatever this computer's clock says. */
function refresh() {
  schedule(FASTEST_MS);
  if (scopeFeed.waitedMs > LATE_MS && status !== "Not live") showStatus("Waiting");
  const asked = [...chosen()].filter(([name, value]) => value && ["model", ...RANGE].includes(name));
  scopeFeed.poll(new URLSearchParams(asked));
}

function schedule(delayMs) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || isPaused || refresh(), delayMs);
}

function refreshWithin(scope) {
  if (scope.model !== null && !chosen().get("model")) {
    // Stay with the first model shown, or the page would flip between models as their windows arrive.
    history.replaceState(null, "", href({ model: scope.model }));
    showLinks();
    if (isNewcomer(scope)) {
      history.replaceState(null, "", href({ last_s: NEWCOMER_S }));
      return navigate();
    }
  }
  const isPast = scope.until < scope.now - FASTEST_MS / 1000;
  // A live range ends at the collector's next refresh. Until then, it would only repeat its answers.
  const restMs = scope.active.length ? 1000 * (scope.until - scope.now) : 0;
  schedule(isPast ? SLOWEST_MS : Math.min(SLOWEST_MS, Math.max(FASTEST_MS, restMs)));
  showStatus(isPast ? "Past" : "Live");
  showScope(scope, dashboard);
  showRange(scope);
  const parameters = new URLSearchParams([["since", scope.since], ["until", scope.until], ...filters.chosen()]);
  for (const part of [...panels, annotations, filters]) part.poll(parameters, scope);
}

/** In the default hour, a first few seconds would be a sliver, and the first step would take a minute. */
function isNewcomer({ model, stored, now }) {
  const first = stored.find((each) => each.model === model)?.first;
  return first > now - NEWCOMER_S && !RANGE.some((name) => chosen().has(name));
}

function fail(error) {
  showStatus("Not live");
  showFailure(error);
}

function showStatus(latest = status) {
  status = latest;
  byId("live").textContent = document.body.dataset.status = isPaused && status !== "Not live" ? "Paused" : status;
}

function redraw() {
  for (const panel of panels) panel.draw();
}

byId("live").onclick = () => {
  isPaused = !isPaused;
  showStatus();
  if (!isPaused) refresh();
};
document.addEventListener("visibilitychange", () => document.hidden || isPaused || refresh());
addEventListener("popstate", navigate);
onThemeChange(redraw);
listenToKeys();
navigate();
