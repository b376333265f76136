// Keeps up with one task until it ends: by stream if its agent streams, and by polling if not.

import { Outage, Refusal, call, pause, stream } from "./api.js";
import { isInterrupted, isTerminal } from "./format.js";

const RETRY_MILLISECONDS = 1000;

/**
 * After any break the events start again with a whole task.
 * @param {string} path
 * @param {{all: boolean, signal: AbortSignal}} options
 * @param {(event: StreamResponse) => void} show
 */
export async function follow(path, { all, signal }, show) {
  let state = "";
  /** @param {StreamResponse} event */
  const take = (event) => {
    state = (event.task ?? event.statusUpdate)?.status.state ?? state;
    show(event);
  };

  while (!isTerminal(state) && !signal.aborted) {
    // A browser has only six connections to a server, so a hidden tab gives its own back.
    const round = new AbortController();
    const onHidden = () => document.hidden && round.abort();
    document.addEventListener("visibilitychange", onHidden, { signal: round.signal });
    const options = { all, signal: AbortSignal.any([signal, round.signal]) };
    let isAnswered = false;
    try {
      try {
        for await (const event of stream(`${path}:subscribe`, options)) {
          const wasWaiting = isInterrupted(state);
          take(event);
          // No event carries a client's answer, but the history of a new snapshot does.
          isAnswered = wasWaiting && Boolean(event.statusUpdate);
          if (isAnswered) break;
        }
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        take({ task: await call(path, options) });
      }
    } catch (error) {
      if (!(error instanceof Outage || options.signal.aborted)) throw error;
    } finally {
      round.abort();
    }
    if (isAnswered) state = "";
    else if (!isTerminal(state)) await pause(RETRY_MILLISECONDS);
  }
}
