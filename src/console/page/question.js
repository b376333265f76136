// A question of an agent, with a button for each of its choices.

import { newId, send } from "./api.js";
import { bubble } from "./content.js";
import { fill, h } from "./dom.js";
import { explain, isInterrupted } from "./format.js";

/** A click that comes sooner was aimed at whatever stood there before. */
const READING_MILLISECONDS = 700;
/** @type {Record<string, string>} */
const STYLES = { allow_once: "primary", reject_once: "danger", reject_always: "danger" };

/**
 * The choices of a request for approval, which `--mode acp` gives as data beside its question.
 * @param {Message | undefined} question
 * @returns {Choice[]}
 */
export function choicesIn(question) {
  const lists = (question?.parts ?? []).map((part) => Object(part.data).options);
  const choices = lists.find(Array.isArray) ?? [];
  const read = choices.map((choice) => (typeof choice === "string" ? { optionId: choice, name: choice } : choice));
  return read.filter((choice) => typeof choice?.optionId === "string" && typeof choice.name === "string");
}

/** @type {(taskId: string, status: Status) => Question | null} */
export const questionOf = (taskId, status) => (isInterrupted(status.state) ? { taskId, askedAt: status.timestamp } : null);

/**
 * @param {Summary} task
 * @param {Status} status The one that asks.
 * @param {(() => void) | null} onAnswered Null if this user may not answer.
 */
export function drawQuestion(task, status, onAnswered) {
  const choices = choicesIn(status.message);
  const problem = h("p", { class: "problem", role: "alert" });
  const group = h("fieldset", { class: "choices", "aria-label": "Your choice", disabled: "" });
  setTimeout(() => (group.disabled = false), READING_MILLISECONDS);
  for (const { name, kind = "", optionId } of choices) {
    const choice = h("button", { type: "button", class: STYLES[kind] ?? "" }, name);
    const messageId = newId();
    choice.addEventListener("click", async ({ detail }) => {
      if (detail > 1) return;
      onAnswered?.();
      group.disabled = true;
      fill(problem);
      try {
        await send(task.agent, { parts: [{ text: optionId }], messageId }, questionOf(task.id, status));
      } catch (error) {
        fill(problem, explain(error));
        group.disabled = false;
      }
    });
    group.append(choice);
  }
  // What is to be approved must show letter for letter.
  const words = status.message && bubble(status.message, task.agent, choices.length > 0);
  return h("div", { class: "question stack" }, words, onAnswered && choices.length > 0 && group, problem);
}
