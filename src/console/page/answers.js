// Who may answer a question, and what to say when an answer comes too late.

import { Outage, Refusal, call } from "./api.js";
import { explain, isInterrupted } from "./format.js";

export const TOO_LATE = "The question that you meant was already answered, or has closed, so nothing was sent.";

/** @type {(task: Summary, status: Status) => Question | null} */
export const questionOf = (task, status) => (isInterrupted(status.state) ? { taskId: task.id, askedAt: status.timestamp } : null);

/** @type {(one: Question | null, other: Question | null) => boolean} */
export const isSame = (one, other) => one?.taskId === other?.taskId && one?.askedAt === other?.askedAt;

/**
 * The descendant that has asked, if the message is its question or the answer to that.
 * @param {Message | undefined} message
 * @returns {{id?: string, agent?: string}}
 */
export const askerOf = (message) => Object(message?.metadata?.["a2ad.askedBy"]);

/**
 * The server decides. This only keeps the page from offering what would be refused.
 * @param {Session} session
 * @param {Summary} task
 * @param {Status} status
 */
export function mayAnswer(session, task, status) {
  const approvers = status.message?.metadata?.["a2ad.approvers"];
  const isOwn = task.caller === session.caller;
  if (!Array.isArray(approvers)) return isOwn;
  return approvers.includes(session.caller) && (isOwn || !askerOf(status.message).id);
}

/**
 * Whether the server has refused an answer because its question is no longer open.
 * @param {unknown} error
 * @param {Question} question
 */
export async function cameTooLate(error, question) {
  if (!(error instanceof Refusal) || error.status >= 500) return false;
  try {
    const { status } = /** @type {Outline} */ (await call(`@a2ad/tasks/${question.taskId}`));
    return !isInterrupted(status.state) || Date.parse(status.timestamp) !== Date.parse(question.askedAt);
  } catch (failure) {
    // An approver sees a task only while it asks.
    return failure instanceof Refusal && failure.status === 404;
  }
}

/** Whether the server may have taken a send that has failed with `error`. */
export const isUnsure = (/** @type {unknown} */ error) => error instanceof Outage || (error instanceof Refusal && error.status >= 500);

export const UNSURE = "It is not known whether this was sent. Send it again: it runs only once.";

/** @param {unknown} error */
export const explainFailure = (error) => (isUnsure(error) ? `${explain(error)} ${UNSURE}` : explain(error));
