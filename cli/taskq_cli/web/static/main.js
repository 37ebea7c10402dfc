// Keeps whatever is on view up to date, and says so when it cannot.

import { ask, Outage } from "./api.js";
import { byId, show } from "./dom.js";
import { showGraph } from "./graph.js";
import { showJob, showLog, showTasks } from "./job.js";
import { showCluster } from "./nodes.js";
import { refusal } from "./parts.js";
import { showQueue } from "./queue.js";
import { changed, jobAddress, route } from "./route.js";

const REFRESH_MS = 2000;
const TYPING_MS = 200;
const JOB_SECTIONS = ["heading", "facts", "output", "graph"];
const FILTERS = { search: "page", user: "after" }; // each with the paging that it resets

let round = 0;
let timer, updatedAt, jobOnView;

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  // An answer is dropped if the reader has moved on since the question.
  const draw = async (what, fields, drawer) => {
    const answer = await ask(what, fields);
    if (mine === round) await drawer(answer);
  };
  try {
    await (route().job ? drawJob(draw) : drawOverview(draw));
    if (mine === round) showLive();
  } catch (error) {
    if (mine === round) showStale(error.message);
    if (!(error instanceof Outage)) throw error;
  } finally {
    if (mine === round && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  }
}

function drawOverview(draw) {
  const { search, page, show, user, after } = route();
  return Promise.all([
    draw("cluster", { search, page }, showCluster),
    draw("jobs", { show, user, after }, showQueue),
  ]);
}

function drawJob(draw) {
  const { job: id, attempt, rank, show: list, after } = route();
  return draw("job", { id }, (job) => {
    if (job.error) return JOB_SECTIONS.forEach((each) => show(each, each === "heading" && refusal(job)));
    showJob(job);
    return Promise.all([
      draw("graph", { id }, showGraph),
      job.task_counts
        ? draw("jobs", { array: id, show: list, after }, showTasks)
        : draw("log", { id, attempt, rank }, (log) => showLog(job, log)),
    ]);
  });
}

function showLive() {
  updatedAt = new Date();
  document.body.dataset.link = "live";
  byId("stale").hidden = true;
  show("pulse", "live");
}

function showStale(why) {
  const since = updatedAt && ` What you see is from ${updatedAt.toLocaleString()}.`;
  document.body.dataset.link = "stale";
  byId("stale").hidden = false;
  show("stale", why, since, " Trying again…");
  show("pulse", "stale");
}

function navigate() {
  const { job, ...fields } = route();
  if (job !== jobOnView) {
    JOB_SECTIONS.forEach((each) => show(each));
    scrollTo(0, 0);
  }
  jobOnView = job;
  byId("overview").hidden = Boolean(job);
  byId("job").hidden = !job;
  document.title = job ? `Job ${job} · taskq` : "taskq";
  for (const name of Object.keys(FILTERS)) byId(name).value = fields[name] ?? "";
  refresh();
}

for (const [name, paging] of Object.entries(FILTERS)) {
  byId(name).addEventListener("input", ({ target }) => {
    history.replaceState(null, "", changed({ [name]: target.value.trim(), [paging]: null }));
    round++;
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MS);
  });
}
byId("go").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = jobAddress(event.target.job.value.trim());
  event.target.reset();
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
