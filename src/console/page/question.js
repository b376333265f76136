// A question of an agent, with a button for each of its choices.

import { askerOf, questionOf } from "./answers.js";
import { newId } from "./api.js";
import { bubble } from "./content.js";
import { h } from "./dom.js";

/** A click that comes sooner was aimed at whatever stood there before. */
const READING_MILLISECONDS = 700;
/** @type {Record<string, string>} */
const STYLES = { allow_once: "primary", reject_once: "danger", reject_always: "danger" };

/**
 * Sends a choice the way that a typed answer goes, and gives whether the server has taken it.
 * @typedef {(message: Message, question: Question) => Promise<boolean>} Choose
 */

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

/**
 * What is to be approved must show letter for letter.
 * @param {Message} message
 * @param {string} agent
 */
export function questionBubble(message, agent) {
  const asker = askerOf(message).agent;
  const isExact = choicesIn(message).length > 0 || Boolean(message.metadata?.["a2ad.approvers"]);
  return bubble(message, asker ? `${asker}, working for ${agent}` : agent, isExact);
}

/**
 * @param {Summary} task
 * @param {Status} status The one that asks.
 * @param {Choose | null} choose Null if this user may not answer.
 */
export function drawQuestion(task, status, choose) {
  const [choices, question] = [choicesIn(status.message), questionOf(task, status)];
  const group = h("fieldset", { class: "choices", "aria-label": "Your choice", disabled: "" });
  setTimeout(() => (group.disabled = false), READING_MILLISECONDS);
  for (const { name, kind = "", optionId } of choices) {
    const choice = h("button", { type: "button", class: STYLES[kind] ?? "" }, name);
    const message = { parts: [{ text: optionId }], messageId: newId() };
    choice.addEventListener("click", async ({ detail }) => {
      if (detail > 1 || !choose || !question) return;
      group.disabled = true;
      group.disabled = await choose(message, question);
    });
    group.append(choice);
  }
  const words = status.message && questionBubble(status.message, task.agent);
  return h("div", { class: "question stack" }, words, choose && choices.length > 0 && group);
}
