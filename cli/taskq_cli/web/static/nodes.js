// The cluster's totals, and its nodes.

import { html, show } from "./dom.js";
import {
  counted, jobLink, number, pager, percent, refusal, remark, stateBadge, table, warning,
} from "./parts.js";
import { hourPlot, meter, sparkline } from "./plots.js";
import { projectsCard } from "./projects.js";
import { changed } from "./route.js";

const OTHER_JOBS = 12;
const HOT_CELSIUS = 85;
const STATES = ["allocated", "shared", "foreign", "free"];

const searching = (search) => changed({ search, page: null });

export function showCluster(cluster) {
  if (cluster.error) return show("nodes", refusal(cluster));
  const { totals, nodes, map, page, first, found } = cluster;
  const last = first + nodes.length;
  const none = totals.nodes ? "No node matches." : "No node has joined; see `taskq agent`.";
  show("viewer", `as ${cluster.user}`);
  show("totals", figures(totals), history(totals),
    cluster.heads.length > 0 && headsCard(cluster.heads),
    cluster.projects && projectsCard(cluster.projects));
  show("nodes",
    map.length > 1 && html("div", { class: "card map" }, map.map(mapTile)),
    found > nodes.length && pager(`${number(first + 1)}–${number(last)} of ${counted(found, "node")}`, {
      Previous: page > 0 && changed({ page: page - 1 }),
      Next: last < found && changed({ page: page + 1 }),
    }),
    nodes.map(nodeCard),
    !found && html("div", { class: "card" }, remark(none)));
}

function figures(totals) {
  const figure = (value, label, href, kind) =>
    html("a", { class: "figure", href, "data-kind": kind }, html("b", {}, value), label);
  const listing = (list) => changed({ show: list, after: null });
  const rank = (state) => (STATES.indexOf(state) + 1 || STATES.length + 1);
  const states = Object.entries(totals.states).sort(([a], [b]) => rank(a) - rank(b));
  return html("div", { class: "card figures" },
    figure(number(totals.states.free ?? 0), `of ${counted(totals.gpus, "GPU")} free`, searching("free")),
    ["running", "pending"].map((state) =>
      figure(number(totals[state]), `${totals[state] === 1 ? "job" : "jobs"} ${state}`, listing(state))),
    figure(number(totals.troubled), `of ${counted(totals.nodes, "node")} to check`,
      searching("attention"), totals.troubled > 0 && "trouble"),
    html("div", { class: "legend" },
      states.map(([state, count]) =>
        html("a", { href: searching(state) }, stateBadge(state, `${number(count)} ${state}`)))));
}

function history(totals) {
  const key = (kind, label) =>
    html("span", { class: `key ${kind}` }, label, " ", html("b", {}, percent(totals[kind].at(-1))));
  return html("div", { class: "card history" },
    html("div", { class: "bar" },
      html("h2", {}, "The last hour"), key("held", "GPUs held by jobs"), key("load", "mean load")),
    hourPlot(totals));
}

function headsCard(heads) {
  const state = ({ role, message }) => (role === "down" ? "unreachable" : message ? "unhealthy" : "up");
  return html("div", { class: "card heads" },
    table("heads", ["Head", "Role", "Address", "Version", ""], heads.map((head) =>
      html("tr", {},
        html("td", {}, head.name),
        html("td", {}, stateBadge(state(head), head.role)),
        html("td", {}, head.address ?? "–"),
        html("td", {}, head.version),
        html("td", { class: "quiet" }, head.message ?? (head.term && `term ${head.term}`))))));
}

function mapTile({ name, state, gpus }) {
  const cells = gpus.length ? gpus : [state];
  return html("a", { href: searching(name), title: `${name}: ${state}`, "aria-label": name, "data-node": state },
    cells.map((each) => html("i", { "data-state": each })));
}

function nodeCard(node) {
  const about = [
    node.kind !== "local" && `${node.kind} relay`,
    node.max_jobs && `${node.other_jobs.length} of ${counted(node.max_jobs, "job")}`,
    ...Object.entries(node.models).map(([model, count]) => `${count} × ${model}`),
    node.kind === "local" && `${node.cpus_free} of ${counted(node.cpus, "CPU")} free`,
  ];
  const headings = ["GPU", "Last hour", "Load", "Memory", "Temp", "Used by"];
  return html("article", { class: "card node" },
    html("div", { class: "bar" },
      html("h3", {}, node.name),
      stateBadge(node.state),
      html("span", { class: "about" }, about.filter(Boolean).join(" · "))),
    node.message && warning(node.message),
    node.gpus.length > 0 && table("gpus", headings, node.gpus.map(gpuRow)),
    node.warnings.map(warning),
    node.bookings.map((booking) => remark(booking)),
    node.notes.map((note) => remark(note)),
    otherJobs(node));
}

function otherJobs({ other_jobs: ids, gpus }) {
  if (!ids.length) return null;
  const more = ids.length - OTHER_JOBS;
  return remark(gpus.length ? "Also here:" : "Jobs:",
    ids.slice(0, OTHER_JOBS).map((id, i) => [i > 0 ? ", " : " ", jobLink(id)]),
    more > 0 && ` and ${number(more)} more`);
}

function gpuRow(gpu) {
  const power = gpu.power_watts == null ? null : `${gpu.power_watts} W`;
  return html("tr", { "data-state": gpu.state },
    html("td", { title: gpu.model }, gpu.label),
    html("td", {}, sparkline(gpu.load)),
    html("td", {}, percent(gpu.load.at(-1))),
    html("td", {}, memory(gpu)),
    html("td", { title: power, class: gpu.temperature >= HOT_CELSIUS ? "hot" : "quiet" },
      gpu.temperature == null ? "–" : `${gpu.temperature}°C`),
    html("td", {}, holders(gpu)));
}

function memory({ memory_used_mib: used, memory_total_mib: total }) {
  if (!total) return "–";
  const text = `${used == null ? "?" : (used / 1024).toFixed(1)} / ${Math.round(total / 1024)}G`;
  return html("div", { class: "memory" }, meter((used ?? 0) / total), html("span", {}, text));
}

function holders({ state, jobs, outsiders }) {
  const names = [
    (state === "unhealthy" || jobs.length + outsiders.length === 0) && state,
    ...jobs.map(({ id, user }) => [jobLink(id, `job ${id}`), user && ` ${user}`]),
    ...outsiders.map((name) => `${name}, outside taskq`),
  ];
  return stateBadge(state, names.filter(Boolean).map((name, i) => [i > 0 && "; ", name]));
}
