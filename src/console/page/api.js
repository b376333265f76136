// Calls the server. Paths are relative to the page, so the console also works under a proxy's prefix.

const TOKEN_KEY = "a2ad-token";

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

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/**
 * @typedef {object} Options
 * @property {unknown} [body] Makes the call a POST.
 * @property {boolean} [all] Asks, as an operator, for every caller's tasks.
 * @property {AbortSignal} [signal]
 */

/**
 * @param {string} path
 * @param {Options} options
 */
export async function request(path, { body, all, signal } = {}) {
  const headers = new Headers({ "a2a-version": "1.0" });
  if (hasToken()) headers.set("authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  if (all) headers.set("a2ad-all", "true");
  if (body) headers.set("content-type", "application/json");
  const init = { headers, signal, method: body ? "POST" : "GET", body: body ? JSON.stringify(body) : null };
  const response = await reach(fetch(`./${path}`, { ...init, cache: "no-store" }), signal);
  const problem = response.ok ? null : await response.json().catch(() => null);
  const message = problem?.error?.message ?? `The server answered with status ${response.status}.`;
  if ([502, 503, 504].includes(response.status)) throw outage(message);
  connection.dispatchEvent(new Event(response.status === 401 ? "unauthenticated" : "online"));
  if (!response.ok) throw new Refusal(response.status, message);
  return response;
}

/**
 * Turns a network's failure into an `Outage`.
 * @template Result
 * @param {Promise<Result>} work
 * @param {AbortSignal} [signal]
 */
async function reach(work, signal) {
  try {
    return await work;
  } catch {
    signal?.throwIfAborted();
    throw outage("The server cannot be reached.");
  }
}

/**
 * @param {string} path
 * @param {Options} options
 * @returns {Promise<any>}
 */
export async function call(path, options = {}) {
  return reach((await request(path, options)).json(), options.signal);
}

/**
 * @param {Record<string, string>} query
 * @param {Options} options
 * @returns {Promise<Listing>}
 */
export const listTasks = (query, options) => call(`@a2ad/tasks?${new URLSearchParams(query)}`, options);

/**
 * The REST path of a task. An operator's call needs no agent, which may be gone from the settings.
 * @param {Summary} task
 * @param {boolean} all
 */
export const taskPath = (task, all) => `${all ? "" : `${task.agent}/`}tasks/${task.id}`;

/**
 * Returns as soon as there is a task, or a bare reply.
 * @param {string} agent
 * @param {Message} message
 * @returns {Promise<StreamResponse>}
 */
export function send(agent, message) {
  // `crypto.randomUUID` is missing from pages that come over plain HTTP.
  const messageId = crypto.getRandomValues(new BigUint64Array(2)).join("-");
  const configuration = { returnImmediately: true, historyLength: 0 };
  return call(`${agent}/message:send`, { body: { message: { ...message, messageId, role: "ROLE_USER" }, configuration } });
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
      const { value, done } = await reach(reader.read(), options.signal);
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
