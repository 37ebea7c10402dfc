// The queue, and what an array's table of tasks shares with it.

import { html, show } from "./dom.js";
import { jobLink, pager, refusal, remark, stateBadge, tab, table, warning } from "./parts.js";
import { changed, route } from "./route.js";

const HEADINGS = ["ID", "Name", "User", "State", "GPUs", "Time", "Detail"];

// The broker pages forwards only, so the way back is remembered here.
const pagesBefore = new Map();

export function showQueue(page) {
  show("lists", listTabs(route().name ? "All" : "Unfinished"));
  if (page.error) return show("jobs", refusal(page));
  const { jobs, lately_ended: ended, next } = page;
  const rows = [
    jobs.length ? jobRows(jobs, cells) : across("none", HEADINGS.length, remark("No such jobs.")),
    ended.length > 0 && [across("divider", HEADINGS.length, "Lately ended"), jobRows(ended, cells)],
  ];
  show("jobs",
    html("div", { class: "card" }, table("jobs queue", HEADINGS, rows)),
    listPager(jobs.length ? `Jobs ${jobs[0].id} to ${jobs.at(-1).id}` : "", next));
}

const cells = (job) => [
  html("td", {}, jobLink(job.id)),
  html("td", { title: job.name }, jobLink(job.id, job.name)),
  html("td", {}, html("a", { href: changed({ user: job.user, after: null }) }, job.user),
    job.project && html("span", { class: "quiet" }, ` ${job.project}`)),
  html("td", {}, stateBadge(job.state)),
  html("td", { "data-label": "GPUs", "data-none": job.gpus === "-" && "" }, job.gpus),
  html("td", { "data-none": job.time === "-" && "" }, job.time),
  html("td", { title: job.detail }, job.detail),
];

export const across = (kind, colspan, child) => html("tr", { class: kind }, html("td", { colspan }, child));

export function listTabs(first) {
  const lists = { "": first, running: "Running", pending: "Pending", failed: "Failed", ended: "Ended" };
  return Object.entries(lists).map(([list, label]) =>
    tab(label, changed({ show: list, after: null }), list === (route().show ?? "")));
}

export function listPager(text, next) {
  const { after, job, show: list, user, name, sort } = route();
  const keyOf = (start) => JSON.stringify([job, list, user, name, sort, start]);
  if (next) pagesBefore.set(keyOf(next), after);
  return Boolean(after || next) && pager(text, {
    First: after && changed({ after: null }),
    Previous: after && pagesBefore.has(keyOf(after)) && changed({ after: pagesBefore.get(keyOf(after)) }),
    Next: next && changed({ after: next }),
  });
}

// Why a job waits goes below it, unless the row above says the same.
export function jobRows(jobs, cellsOf) {
  return jobs.map((job, i) => {
    const why = job.why !== jobs[i - 1]?.why && job.why;
    const notes = [why && remark(why), ...job.warnings.map(warning)].filter(Boolean);
    const row = cellsOf(job);
    return [
      html("tr", { class: "job" }, row),
      notes.length > 0 &&
        html("tr", { class: "notes" }, html("td", {}), html("td", { colspan: row.length - 1 }, notes)),
    ];
  });
}
