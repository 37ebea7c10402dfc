// The projects, with their limits and what is left.

import { html } from "./dom.js";
import { remark, table } from "./parts.js";

export const projectsCard = ({ headings, rows, note }) =>
  html("div", { class: "card projects" },
    table("limits", headings, rows.map((row) => html("tr", {}, row.map((each) => html("td", {}, each))))),
    remark(note));
