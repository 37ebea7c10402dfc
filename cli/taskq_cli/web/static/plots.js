// Plots of percentages over the last hour. A series has null where nothing is known.

import { html, svg } from "./dom.js";
import { percent } from "./parts.js";

export function sparkline(series) {
  return canvas("spark", series, "Load over the last hour", trace(series, "load"));
}

export function hourPlot({ load, held, step_seconds }) {
  const last = load.length - 1;
  const age = (i) => (i === last ? "now" : `${Math.ceil(((last - i) * step_seconds) / 60)} min ago`);
  const grid = [0, 50, 100].map((y) => `M0 ${y}H${last}`).join("");
  const readings = load.map((_, i) =>
    svg("rect", { class: "reading", x: i - 0.5, width: 1, height: 100 },
      svg("title", {}, `${age(i)}: ${percent(held[i])} held, ${percent(load[i])} load`)));
  const labels = (kind, texts) => html("div", { class: kind }, texts.map((t) => html("span", {}, t)));
  return html("div", { class: "plot" },
    labels("y", ["100%", "50%", "0%"]),
    canvas("hour", load, "GPUs held by jobs, and their mean load, over the last hour",
      svg("path", { class: "grid", d: grid }), trace(held, "held"), trace(load, "load"), readings),
    labels("x", [0, 0.25, 0.5, 0.75, 1].map((part) => age(part * last))));
}

export function meter(fraction) {
  return svg("svg", { class: "meter", "aria-hidden": true },
    svg("rect", { width: `${Math.min(100, 100 * fraction).toFixed(1)}%`, height: "100%" }));
}

function canvas(kind, series, label, ...children) {
  const viewBox = `0 0 ${series.length - 1} 100`;
  const attributes = { class: kind, viewBox, preserveAspectRatio: "none" };
  return svg("svg", { ...attributes, role: "img", "aria-label": label }, children);
}

function trace(series, kind) {
  const runs = [];
  series.forEach((value, x) => {
    if (value == null) return;
    if (series[x - 1] == null) runs.push([]);
    runs.at(-1).push([x, 100 - value]);
  });
  // The empty step at the end makes a dot of a lone sample.
  const line = runs.map((run) => `M${run.join("L")}h0`).join("");
  const area = runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join("");
  return svg("g", { class: kind },
    svg("path", { class: "area", d: area }), svg("path", { class: "line", d: line }));
}
