// Calls the server. Paths are relative to the page, so the console also works under a proxy's prefix.

import { explain } from "./format.js";

/** Servers under two paths of one host share the browser's storage, so each key names its own. */
export const storageKey = (/** @type {string} */ name) => `a2ad:${location.pathname}:${name}`;

const TOKEN_KEY = storageKey("token");
/** How long the server may take to begin an answer. */
const PATIENCE = 6000;
/** The same for a send or a cancel, which waits for an upload or for an agent. */
const LONG_PATIENCE = 300_000;
/** A stream has a keep-alive every 15 seconds. */
const STREAM_SILENCE = 40_000;
/** How long a call may wait behind others, while the server is heard from. */
const QUEUE_PATIENCE = 60_000;
const RETRY_MILLISECONDS = 1000;
/** A browser has only six connections to a server. Tasks may be large, and must leave some for the other calls. */
const MAX_TASK_READS = 3;

/** When this tab or another last had bytes from the server. Tabs share its connections, and so wait for each other. */
let heardAt = 0;
const otherTabs = new BroadcastChannel(storageKey("heard"));
otherTabs.addEventListener("message", () => (heardAt = Date.now()));

function hear() {
  if (Date.now() - heardAt < RETRY_MILLISECONDS) return;
  heardAt = Date.now();
  otherTabs.postMessage(null);
}

/** Tells the page of `online`, `offline` and `unauthenticated`. */
export const connection = new EventTarget();

/** The server has answered with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server cannot be reached or cannot serve, for now. */
export class Outage extends Error {}

/** @param {string} message */
function outage(message) {
  connection.dispatchEvent(new Event("offline"));
  return new Outage(message);
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @param {string | null} token */
export const keepToken = (token) => (token === null ? sessionStorage.removeItem(TOKEN_KEY) : sessionStorage.setItem(TOKEN_KEY, token));

/**
 * @typedef {object} Options
 * @property {unknown} [body] Makes the call a POST.
 * @property {boolean} [all] Asks, as an operator, for every caller's tasks.
 * @property {boolean} [isSlow] The answer may take long to begin.
 * @property {AbortSignal} [signal]
 * @property {import("./downloads.js").Progress} [onProgress]
 */

/**
 * @param {string} path
 * @param {Options} options
 */
async function request(path, { body, all, isSlow, signal } = {}) {
  const headers = new Headers({ "a2a-version": "1.0" });
  if (hasToken()) headers.set("authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  if (all) headers.set("a2ad-all", "true");
  if (body) headers.set("content-type", "application/json");
  const late = new AbortController();
  const init = { headers, method: body ? "POST" : "GET", body: body ? JSON.stringify(body) : null };
  const sent = fetch(`./${path}`, { ...init, cache: "no-store", signal: AbortSignal.any([late.signal, signal ?? []].flat()) });
  const response = await reach(sent, isSlow ? LONG_PATIENCE : PATIENCE, signal).catch((error) => {
    late.abort();
    throw error;
  });
  hear();
  const problem = response.ok ? null : await response.json().catch(() => null);
  const ofProxy = response.status === 413 ? "This is too large for a proxy before the server. Send less." : null;
  const message = problem?.error?.message ?? ofProxy ?? `Something before the server answered with status ${response.status}.`;
  // An error that is not the server's own, such as a proxy's 404 during a deploy, says nothing about what was asked for.
  const isForeign = !response.ok && !problem?.error?.message && ![401, 413, 429].includes(response.status);
  if (isForeign || [502, 503, 504].includes(response.status)) throw outage(message);
  connection.dispatchEvent(new Event(response.status === 401 ? "unauthenticated" : "online"));
  if (response.status === 429) throw new Outage(message);
  if (!response.ok) throw new Refusal(response.status, message);
  return response;
}

/**
 * Turns a network's failure, or its silence, into an `Outage`.
 * @template Result
 * @param {Promise<Result>} work
 * @param {number} milliseconds
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result>}
 */
async function reach(work, milliseconds, signal) {
  let timer;
  const [start, queued] = [Date.now(), new Outage("The server is slow to answer.")];
  const silence = new Promise((_, reject) => {
    const check = () => {
      if (Date.now() - heardAt >= PATIENCE) reject(new Error());
      else if (Date.now() - start >= QUEUE_PATIENCE) reject(queued);
      else timer = setTimeout(check, RETRY_MILLISECONDS);
    };
    timer = setTimeout(check, milliseconds);
  });
  try {
    return await Promise.race([work, silence]);
  } catch (error) {
    signal?.throwIfAborted();
    throw error === queued ? queued : outage("The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

/**
 * A response's body, as it comes. One that is cut short is an `Outage`.
 * @param {Response} response
 * @param {Options} options
 */
async function* chunks({ body }, { signal }) {
  if (!body) return;
  const reader = body.getReader();
  try {
    for (;;) {
      const { value, done } = await reach(reader.read(), STREAM_SILENCE, signal);
      if (done) return;
      hear();
      yield value;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * @param {string} path
 * @param {Options} options
 */
async function receive(path, options) {
  const response = await request(path, options);
  const pieces = [];
  let received = 0;
  for await (const chunk of chunks(response, options)) {
    pieces.push(chunk);
    received += chunk.length;
    options.onProgress?.(received, Number(response.headers.get("content-length")));
  }
  return pieces;
}

/** @type {(path: string, options: Options) => Promise<Blob>} */
export const fetchBytes = async (path, options) => new Blob(await receive(path, options));

/**
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function call(path, options = {}) {
  const decoder = new TextDecoder();
  const text = (await receive(path, options)).map((chunk) => decoder.decode(chunk, { stream: true })).join("");
  try {
    return JSON.parse(text);
  } catch {
    throw outage("Something before the server answered in its place.");
  }
}

/**
 * A call that only reads, repeated until the server has answered it.
 * @param {string} path
 * @param {Options} options
 */
export async function read(path, options = {}) {
  for (;;) {
    try {
      return await call(path, options);
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
    }
    await pause(RETRY_MILLISECONDS);
  }
}

let taskReads = 0;
const waitingReads = /** @type {((value: null) => void)[]} */ ([]);

/**
 * The read that was asked for last goes first, since it is most likely for what the user looks at.
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<Task>}
 */
export async function readTask(path, options) {
  if (++taskReads > MAX_TASK_READS) await new Promise((resolve) => waitingReads.push(resolve));
  try {
    return await read(path, { ...options, isSlow: true });
  } finally {
    taskReads--;
    waitingReads.pop()?.(null);
  }
}

/**
 * @param {Record<string, string>} query
 * @param {Options} options
 * @returns {Promise<Listing>}
 */
export const listTasks = (query, options) => read(`@a2ad/tasks?${new URLSearchParams(query)}`, options);

/**
 * Null if there is no such task, or none that this user may see.
 * @param {string} id
 * @param {Options} options
 * @returns {Promise<Outline | null>}
 */
export const findTask = (id, options) =>
  read(`@a2ad/tasks/${encodeURIComponent(id)}`, options).catch((error) => {
    if (error instanceof Refusal && error.status === 404) return null;
    throw error;
  });

/**
 * The REST path of a task. An operator's call needs no agent, which may be gone from the settings.
 * @param {Summary} task
 * @param {boolean} all
 */
export const taskPath = (task, all) => `${all ? "" : `${task.agent}/`}tasks/${task.id}`;

/** `crypto.randomUUID` is missing from pages that come over plain HTTP. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");

/**
 * Returns as soon as there is a task, or a bare reply. The server refuses an answer whose question has closed.
 * A repeat with the same `messageId` gives the same task, so a send whose response was lost is safe to try again.
 * @param {string} agent
 * @param {Message} message
 * @param {Question | null} question
 * @returns {Promise<StreamResponse>}
 */
export function send(agent, message, question = null) {
  const body = {
    message: { messageId: newId(), role: "ROLE_USER", taskId: question?.taskId, ...message },
    configuration: { returnImmediately: true, historyLength: 0 },
    metadata: { "a2ad.dedupe": true, "a2ad.answerTo": question?.askedAt },
  };
  return call(`${agent}/message:send`, { body, isSlow: true });
}

/**
 * The server-sent events of a stream. `EventSource` cannot send a token.
 * @param {string} path
 * @param {Options} options
 * @returns {AsyncGenerator<StreamResponse>}
 */
export async function* stream(path, options) {
  const decoder = new TextDecoder();
  let unfinished = "";
  for await (const chunk of chunks(await request(path, options), options)) {
    const lines = decoder.decode(chunk, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const event = JSON.parse(line.slice("data:".length));
      if (event.error) throw new Refusal(event.error.code, event.error.message);
      yield event;
    }
  }
}

/**
 * Resolves after a time, but not while the tab is hidden: no one needs news then.
 * @param {number} milliseconds
 */
export async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Runs `work` until it succeeds or is called off. `problem` says why it has failed, for as long as it does.
 * @param {() => Promise<unknown>} work
 * @param {AbortSignal} signal
 * @param {HTMLElement} problem
 */
export async function keepTrying(work, signal, problem) {
  for (let shown = ""; !signal.aborted; await pause(2 * RETRY_MILLISECONDS)) {
    const clear = () => problem.textContent === shown && problem.replaceChildren();
    // Some work goes on for as long as all is well.
    const timer = setTimeout(clear, RETRY_MILLISECONDS);
    try {
      await work();
      return void clear();
    } catch (error) {
      clearTimeout(timer);
      shown = error instanceof Refusal && error.status === 403 ? `You have no access to this now: ${error.message}` : explain(error);
      if (!signal.aborted && problem.textContent !== shown) problem.textContent = shown;
    }
  }
}
