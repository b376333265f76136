// An operator's dialog for erasing a caller's finished tasks.

import { call, listTasks } from "./api.js";
import { fill, find, h } from "./dom.js";
import { STATES, counted, explain, isTerminal, titleOf } from "./format.js";

const NAMED_TASKS = 5;

const dialog = find("#erase-dialog", HTMLDialogElement);
const outcome = find("#erased", HTMLElement);

/**
 * Says what would go, and gives whether the operator agrees.
 * @param {string} caller
 */
async function confirm(caller) {
  const ask = (/** @type {string} */ status) => listTasks({ caller, status, pageSize: String(NAMED_TASKS) }, { all: true });
  const pages = await Promise.all(Object.keys(STATES).filter(isTerminal).map(ask));
  const count = pages.reduce((sum, page) => sum + page.totalSize, 0);
  if (count === 0) {
    fill(outcome, `${caller} has no finished task to erase.`);
    return false;
  }
  const newest = pages.flatMap((page) => page.tasks).sort((a, b) => b.id.localeCompare(a.id));
  fill(find("#erase-heading", HTMLElement), `Erase ${counted(count, "finished task")} of ${caller}?`);
  const named = newest.slice(0, NAMED_TASKS).map((task) => h("li", {}, `${task.agent}: ${titleOf(task)}`));
  fill(find("#erase-tasks", HTMLElement), ...named, count > NAMED_TASKS && h("li", {}, `and ${(count - NAMED_TASKS).toLocaleString()} more`));
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "erase";
}

/**
 * @param {HTMLInputElement} field Names the caller.
 * @param {() => void} onErased
 */
export function offerErasure(field, onErased) {
  let isUnderWay = false;
  addEventListener("hashchange", () => fill(outcome));
  find("#erase", HTMLButtonElement).addEventListener("click", async () => {
    const caller = field.value.trim();
    fill(outcome, !caller && "Name a caller first.");
    if (!caller || isUnderWay) return;
    isUnderWay = true;
    try {
      if (!(await confirm(caller))) return;
      const { erased, left } = await call("@a2ad/erase", { body: { caller }, isSlow: true });
      fill(outcome, `Erased ${counted(erased, "task")} of ${caller}.`, left > 0 && ` Cancel the ${counted(left, "unfinished task")} left, and erase again.`);
      onErased();
    } catch (error) {
      fill(outcome, explain(error));
    } finally {
      isUnderWay = false;
    }
  });
}
