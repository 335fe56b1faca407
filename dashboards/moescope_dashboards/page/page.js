// Polls the collector and shows its report. Names enter the page only as text, never as HTML.

import * as format from "./format.js";
import { drawHeatmap } from "./heatmap.js";

const REFRESH_MS = 2000;
const CHOICES = ["model", "last_s"]; // each is a <select>, a parameter of the page's URL and one of the API

const element = (id) => document.getElementById(id);
const chosen = new URLSearchParams(location.search);
let timer;
let latestRequest = 0;

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  const started = performance.now();
  const outcome = await fetchReport().then((report) => () => show(report), (error) => () => showFailure(error));
  if (request !== latestRequest) return; // the user chose something else meanwhile
  // A slow query is repeated less often, so that an open page never keeps ClickHouse busy.
  timer = setTimeout(refresh, Math.max(REFRESH_MS, 4 * (performance.now() - started)));
  outcome();
}

async function fetchReport() {
  const response = await fetch(`api/routing?heatmap=true&${chosen}`);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

function show(report) {
  showModels(report);
  document.querySelector("main").hidden = report.model === null;
  if (report.model === null) {
    element("status").textContent = "";
    say(report.note ? `There is no routing to show. ${report.note}` : report.models.length
      ? "This model has no routing in this range. Choose another model or a longer range."
      : "No routing in this range yet. Hook a model with moescope_hooks.instrument(), or run `moescope demo`.");
    return;
  }
  say(report.note);
  element("status").textContent =
    `${format.count(report.picks)} picks · ${report.layers} layers × ${report.experts} experts · ` +
    `last window ${format.age(report.age_s)} ago`;
  for (const label of document.querySelectorAll(".estimate")) label.hidden = report.latency_is_measured;
  element("hot").replaceChildren(...report.hot.map(hotRow));
  drawHeatmap(element("heatmap"), report);
}

function showModels(report) {
  // Stay with the first model shown, or the page would flip between models as their windows arrive.
  if (report.model !== null && !chosen.get("model")) chosen.set("model", report.model);
  const names = [...new Set([...report.models, chosen.get("model")])].filter(Boolean).sort();
  const select = element("model");
  if (names.join("\n") !== [...select.options].map((option) => option.value).join("\n")) {
    select.replaceChildren(...names.map((name) => new Option(name, name))); // would close an open list
  }
  select.value = chosen.get("model");
}

function hotRow(cell) {
  const row = document.createElement("tr");
  const values = [
    cell.layer, cell.expert, format.count(cell.tokens), format.percent(cell.share), format.ratio(cell.ratio),
    format.gate(cell.gate_score), format.latency(cell.latency_us),
  ];
  for (const value of values) row.insertCell().textContent = value;
  return row;
}

function showFailure(error) {
  element("status").textContent = "Not live";
  say(`The collector does not answer (${error.message}). What is shown may be out of date. Retrying.`);
}

function say(message) {
  element("message").textContent = message;
  element("message").hidden = !message;
}

for (const name of CHOICES) {
  if (chosen.has(name)) element(name).value = chosen.get(name);
  element(name).addEventListener("change", (event) => {
    chosen.set(name, event.target.value);
    history.replaceState(null, "", `?${chosen}`);
    refresh();
  });
}
refresh();
