// Lists of jobs: the queue, or the tasks of an array.

import { html, show } from "./dom.js";
import { jobLink, pager, refusal, remark, stateBadge, tab, table, warning } from "./parts.js";
import { changed, route } from "./route.js";

const HEADINGS = ["ID", "Name", "User", "State", "GPUs", "Time", "Detail"];

// The broker pages forwards only, so the way back is remembered here.
const pagesBefore = new Map();

export function showQueue(page) {
  show("lists", listTabs("Unfinished"));
  show("jobs", jobList(page));
}

export function listTabs(first) {
  const lists = { "": first, running: "Running", pending: "Pending", failed: "Failed", ended: "Ended" };
  return Object.entries(lists).map(([list, label]) =>
    tab(label, changed({ show: list, after: null }), list === (route().show ?? "")));
}

export function jobList(page) {
  if (page.error) return refusal(page);
  const { jobs, lately_ended: ended, next } = page;
  const { after, job, show: list, user } = route();
  const keyOf = (start) => JSON.stringify([job, list, user, start]);
  if (next) pagesBefore.set(keyOf(next), after);
  const across = (kind, child) => html("tr", { class: kind }, html("td", { colspan: HEADINGS.length }, child));
  const rows = [
    jobs.length ? jobRows(jobs) : across("none", remark("No such jobs.")),
    ended.length > 0 && [across("divider", "Lately ended"), jobRows(ended)],
  ];
  return [
    html("div", { class: "card" }, table("jobs", HEADINGS, rows)),
    Boolean(after || next) && pager(jobs.length ? `Jobs ${jobs[0].id} to ${jobs.at(-1).id}` : "", {
      First: after && changed({ after: null }),
      Previous: after && pagesBefore.has(keyOf(after)) && changed({ after: pagesBefore.get(keyOf(after)) }),
      Next: next && changed({ after: next }),
    }),
  ];
}

// Why a job waits goes below it, unless the row above says the same.
function jobRows(jobs) {
  return jobs.map((job, i) => {
    const why = job.why !== jobs[i - 1]?.why && job.why;
    const notes = [why && remark(why), ...job.warnings.map(warning)].filter(Boolean);
    return [
      html("tr", { class: "job" },
        html("td", {}, jobLink(job.id)),
        html("td", { title: job.name }, jobLink(job.id, job.name)),
        html("td", {}, html("a", { href: changed({ user: job.user, after: null, job: null }) }, job.user)),
        html("td", {}, stateBadge(job.state)),
        html("td", {}, job.gpus),
        html("td", {}, job.time),
        html("td", { title: job.detail }, job.detail)),
      notes.length > 0 &&
        html("tr", { class: "notes" }, html("td", {}), html("td", { colspan: HEADINGS.length - 1 }, notes)),
    ];
  });
}
