// Calls the server. Paths are relative to the page, so the console also works under a proxy's prefix.

/** Servers under two paths of one host share the browser's storage, so each key names its own. */
export const storageKey = (/** @type {string} */ name) => `a2ad:${location.pathname}:${name}`;

const TOKEN_KEY = storageKey("token");
/** How long the server may take to begin an answer. */
const PATIENCE = 6000;
/** The same for a send or a cancel, which waits for an upload or for an agent. */
const LONG_PATIENCE = 300_000;
/** A stream has a keep-alive every 15 seconds. */
const STREAM_SILENCE = 40_000;
const RETRY_MILLISECONDS = 1000;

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
 */

/**
 * @param {string} path
 * @param {Options} options
 */
export async function request(path, { body, all, isSlow, signal } = {}) {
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
  const problem = response.ok ? null : await response.json().catch(() => null);
  const ofProxy = response.status === 413 ? "This is too large for a proxy before the server. Send less." : null;
  const message = problem?.error?.message ?? ofProxy ?? `The server answered with status ${response.status}.`;
  if ([502, 503, 504].includes(response.status)) throw outage(message);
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
  try {
    return await Promise.race([work, new Promise((_, reject) => (timer = setTimeout(reject, milliseconds)))]);
  } catch {
    signal?.throwIfAborted();
    throw outage("The server cannot be reached.");
  } finally {
    clearTimeout(timer);
  }
}

/**
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function call(path, options = {}) {
  return reach((await request(path, options)).json(), LONG_PATIENCE, options.signal);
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
  const { body } = await request(path, options);
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (;;) {
      const { value, done } = await reach(reader.read(), STREAM_SILENCE, options.signal);
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data:"))) {
        const event = JSON.parse(line.slice("data:".length));
        if (event.error) throw new Refusal(event.error.code, event.error.message);
        yield event;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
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
 * Runs work that no one waits for. Its being called off is no error.
 * @param {Promise<unknown>} work
 * @param {AbortSignal} signal
 * @param {(error: unknown) => void} onError
 */
export function inBackground(work, signal, onError) {
  work.catch((error) => signal.aborted || onError(error));
}
