// Keeps up with one task until it ends: by stream if its agent streams, and by polling if not.

import { Outage, Refusal, pause, readTask, storageKey, stream } from "./api.js";
import { isInterrupted, isTerminal } from "./format.js";

const RETRY_MILLISECONDS = 1000;
/** A browser has only six connections to a server, so further tasks are polled. */
const MAX_STREAMS = 2;
let streams = 0;

/** Tabs share those connections, so only the one that was used last streams. The others poll. */
let streaming = new AbortController();
const otherTabs = new BroadcastChannel(storageKey("streams"));
otherTabs.addEventListener("message", () => streaming.abort());

function takeStreams() {
  if (document.hidden) return streaming.abort();
  if (streaming.signal.aborted) streaming = new AbortController();
  otherTabs.postMessage(null);
}

for (const event of ["focus", "pointerdown", "visibilitychange"]) addEventListener(event, takeStreams);
takeStreams();

/**
 * After any break the events start again with a whole task.
 * @param {string} path
 * @param {{all: boolean, signal: AbortSignal}} options
 * @param {(event: StreamResponse) => Promise<void>} show
 */
export async function follow(path, { all, signal }, show) {
  let state = "";
  /** @param {StreamResponse} event */
  const take = (event) => {
    state = (event.task ?? event.statusUpdate)?.status.state ?? state;
    return show(event);
  };

  while (!isTerminal(state) && !signal.aborted) {
    const mayStream = ++streams <= MAX_STREAMS && !streaming.signal.aborted;
    const options = { all, signal: mayStream ? AbortSignal.any([signal, streaming.signal]) : signal };
    let isAnswered = false;
    try {
      try {
        if (!mayStream) throw new Refusal(429, "too many streams");
        for await (const event of stream(`${path}:subscribe`, options)) {
          const wasWaiting = isInterrupted(state);
          await take(event);
          // No event carries a client's answer, but the history of a new snapshot does.
          isAnswered = wasWaiting && Boolean(event.statusUpdate);
          if (isAnswered) break;
        }
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        await take({ task: await readTask(path, options) });
      }
    } catch (error) {
      if (!(error instanceof Outage || options.signal.aborted)) throw error;
    } finally {
      streams--;
    }
    if (isAnswered) state = "";
    else if (!isTerminal(state)) await pause(RETRY_MILLISECONDS);
  }
}
