// States, times and sizes, in words.

import { h } from "./dom.js";

/** @type {Record<string, string>} */
export const STATES = {
  TASK_STATE_SUBMITTED: "Queued",
  TASK_STATE_WORKING: "Working",
  TASK_STATE_INPUT_REQUIRED: "Needs input",
  TASK_STATE_AUTH_REQUIRED: "Needs authorization",
  TASK_STATE_COMPLETED: "Completed",
  TASK_STATE_FAILED: "Failed",
  TASK_STATE_REJECTED: "Rejected",
  TASK_STATE_CANCELED: "Canceled",
};

/** @param {string} state */
export const isTerminal = (state) => /COMPLETED|FAILED|REJECTED|CANCELED/.test(state);

/** @param {string} state */
export const isInterrupted = (state) => state.endsWith("_REQUIRED");

/** @param {string} state */
export const badge = (state) => h("span", { class: "badge", "data-state": state }, STATES[state] ?? state);

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** @param {string} timestamp */
export function ago(timestamp) {
  const age = Date.now() - Date.parse(timestamp);
  return age < 10_000 ? "just now" : `${duration(age)} ago`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Summary} task */
export const titleOf = (task) => task.title.trim() || `A task for ${task.agent}`;

/** Two callers, or two agents, may use the same id for a context. */
export const conversationKey = (/** @type {Summary} */ task) => JSON.stringify([task.agent, task.caller, task.contextId]);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
