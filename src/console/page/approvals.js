// The tasks that wait for this user as their approver. Their number is in the tab's title.

import { call } from "./api.js";
import { arrange, fill, find, h } from "./dom.js";
import { ago, explain, titleOf } from "./format.js";
import { here, leadTo } from "./place.js";

const POLL_MILLISECONDS = 2000;
const PAGE_SIZE = 100;

const section = find("#approvals", HTMLElement);
const heading = find("#approvals-heading", HTMLElement);
const list = find("#approvals ul", HTMLElement);
const note = find("#approvals-note", HTMLElement);
const NAME = document.title;

/** Rows are kept by task, so that an update takes neither the focus nor a click from one. */
let rows = /** @type {Map<string, HTMLElement>} */ (new Map());

/** @param {Summary} task */
function row(task) {
  const item = rows.get(task.id) ?? h("li", {}, leadTo(h("a"), { task: task.id, new: "", to: "" }));
  item.children[0].setAttribute("aria-current", String(task.id === here().task));
  fill(
    item.children[0],
    h("span", { class: "title" }, task.question?.split("\n")[0] || titleOf(task)),
    h("time", { class: "muted", datetime: task.status.timestamp }, ago(task.status.timestamp)),
    h("span", { class: "who found muted" }, `${task.caller} · ${task.agent} · ${titleOf(task)}`),
  );
  return item;
}

/** @param {Pick<Listing, "tasks" | "totalSize">} listing */
function draw({ tasks, totalSize }) {
  rows = new Map(tasks.map((task) => [task.id, row(task)]));
  arrange(list, [...rows.values()]);
  document.title = totalSize > 0 ? `(${totalSize}) ${NAME}` : NAME;
  heading.textContent = totalSize > 0 ? `Waiting for your approval (${totalSize})` : "Nothing waits for your approval";
  note.textContent = totalSize > tasks.length ? `These are the newest ${tasks.length}.` : "";
}

/** @param {Session} session A reload of the server's settings may make its user an approver. */
export async function watchApprovals(session) {
  for (;;) {
    section.hidden = !session.approver;
    try {
      draw(session.approver ? await call(`@a2ad/approvals?pageSize=${PAGE_SIZE}`) : { tasks: [], totalSize: 0 });
    } catch (error) {
      note.textContent = explain(error);
    }
    // This goes on in a hidden tab, whose title is all that the user sees of it.
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}
