// The layer x expert heatmap. Colour follows log2 of the ratio to the layer's mean, so that half
// and double are equally far from even.

import * as format from "./format.js";

const MAX_TICKS = 32;

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function drawHeatmap(element, report) {
  const { layers, tokens, ratio, gate_score, latency_us } = report.heatmap;
  const reach = Math.max(1, Math.ceil(Math.log2(report.hot[0].ratio)));
  const powers = Array.from({ length: 2 * reach + 1 }, (_, index) => index - reach);
  const kind = report.latency_is_measured ? "(measured)" : "(est.)";
  const describe = (row, expert) =>
    `<b>Layer ${layers[row]}, expert ${expert}</b><br>${format.count(tokens[row][expert])} tokens<br>` +
    `${format.percent(ratio[row][expert] / report.experts)} of the layer, ${format.ratio(ratio[row][expert])} its mean<br>` +
    `Gate score ${format.gate(gate_score[row][expert])}<br>Latency ${kind} ${format.latency(latency_us[row][expert])}`;

  const trace = {
    type: "heatmap",
    y: layers.map(String),
    z: ratio.map((row) => row.map((value) => Math.max(-reach, Math.log2(value)))),
    text: ratio.map((row, index) => row.map((_, expert) => describe(index, expert))),
    hovertemplate: "%{text}<extra></extra>",
    zmin: -reach,
    zmax: reach,
    xgap: report.experts <= 64 ? 1 : 0,
    ygap: report.experts <= 64 ? 1 : 0,
    colorscale: [[0, colour("cold")], [0.5, colour("even")], [0.75, colour("warm")], [1, colour("hot")]],
    colorbar: {
      thickness: 12,
      outlinewidth: 0,
      tickvals: powers,
      ticktext: powers.map((power) => (power < 0 ? `${power === -reach ? "≤ " : ""}1/${2 ** -power}` : `${2 ** power}×`)),
    },
  };
  const axis = (title, cells) => ({
    title: { text: title },
    dtick: 2 ** Math.max(0, Math.ceil(Math.log2(cells / MAX_TICKS))),
    showgrid: false,
    zeroline: false,
  });
  const layout = {
    xaxis: axis("Expert", report.experts),
    yaxis: { ...axis("Layer", layers.length), type: "category", autorange: "reversed" },
    margin: { t: 8, r: 8, b: 48, l: 48 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    font: { color: colour("muted"), family: "system-ui, sans-serif" },
    uirevision: report.model, // keeps the user's zoom across refreshes
  };
  Plotly.react(element, [trace], layout, { displayModeBar: false, responsive: true });
}
