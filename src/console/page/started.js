// The conversations that this browser has started, for a server that cannot tell its callers apart and so lists none.

import { findTask, read } from "./api.js";
import { conversationKey, isTerminal } from "./format.js";

const KEY = `a2ad-started:${location.pathname}`;
const MAX_KEPT = 200;
const RECHECK_MILLISECONDS = 60_000;

/** By id. Only what never changes about a task is used, and it is null if the server no longer has it. */
const tasks = /** @type {Map<string, Summary | null>} */ (new Map());
/** A conversation that is at rest seldom changes but by a send from here, so it is seldom asked for. */
const atRest = /** @type {Map<string, ConversationFacts | null>} */ (new Map());

setInterval(() => atRest.clear(), RECHECK_MILLISECONDS);

const ids = () => localStorage.getItem(KEY)?.split(" ") ?? [];

/** @param {string} id */
export function remember(id) {
  localStorage.setItem(KEY, [...new Set([id, ...ids()])].slice(0, MAX_KEPT).join(" "));
}

/**
 * @param {string} id
 * @param {AbortSignal} signal
 */
async function summary(id, signal) {
  if (!tasks.has(id)) tasks.set(id, await findTask(id, { signal }));
  return tasks.get(id) ?? null;
}

/**
 * @param {Summary} task The newest that this browser has started in its conversation.
 * @param {AbortSignal} signal
 * @returns {Promise<ConversationFacts | null>}
 */
async function facts({ id, agent, contextId }, signal) {
  if (atRest.has(id)) return atRest.get(id) ?? null;
  const { conversation } = await read(`@a2ad/conversation?${new URLSearchParams({ agent, contextId, pageSize: "1" })}`, { signal });
  if (!conversation || isTerminal(conversation.current.status.state)) atRest.set(id, conversation);
  return conversation;
}

/**
 * Like the server's own list, on one page. The filter by state goes by the state that a conversation shows.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<FoundPage>}
 */
export async function listStarted({ agent, status, words }, signal) {
  const started = (await Promise.all(ids().map((id) => summary(id, signal)))).filter((task) => task !== null);
  const hasWords = (/** @type {Summary} */ task) => words.toLowerCase().split(/\s+/).every((word) => task.title.toLowerCase().includes(word));
  const matches = started.filter((task) => (!agent || task.agent === agent) && hasWords(task));
  const newest = new Map(matches.toReversed().map((task) => [conversationKey(task), task]));
  const found = await Promise.all([...newest.values()].map((task) => facts(task, signal).then((one) => one && { ...one, match: words ? task : one.current })));
  const conversations = found.filter((one) => one !== null).filter(({ current }) => !status || current.status.state === status);
  conversations.sort((a, b) => b.changed.status.timestamp.localeCompare(a.changed.status.timestamp));
  return { conversations, nextPageToken: "", tasksRead: started.length, totalTasks: started.length };
}
