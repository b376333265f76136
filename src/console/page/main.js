// Signs in, and then shows whatever the URL names.

import { showAgents } from "./agents.js";
import { Outage, Refusal, call, connection, hasToken, keepToken, pause } from "./api.js";
import { fill, find } from "./dom.js";
import { explain } from "./format.js";
import { TaskList } from "./list.js";
import { here, leadTo } from "./place.js";
import { showTask } from "./task.js";

const app = find("#app", HTMLElement);
const pane = find("#pane", HTMLElement);
const signIn = find("#sign-in", HTMLFormElement);
const token = find("#token", HTMLInputElement);
const offline = find("#offline", HTMLElement);
const signOut = find("#sign-out", HTMLButtonElement);
const skip = find("#skip", HTMLButtonElement);

/** @param {string} problem */
function askForToken(problem) {
  app.hidden = skip.hidden = true;
  signIn.hidden = false;
  fill(find("#sign-in-problem", HTMLElement), problem);
  token.focus();
}

/** @param {Session} session */
function open(session) {
  fill(find("#version", HTMLElement), session.version);
  fill(find("#caller", HTMLElement), session.caller, session.operator && " · operator");
  signOut.hidden = !hasToken();
  app.hidden = skip.hidden = false;
  leadTo(find("#new-task", HTMLAnchorElement), { task: "", to: session.agents[0]?.name ?? "" });

  const list = new TaskList(session);
  let shown = "";
  let showing = new AbortController();
  const showPlace = () => {
    const { task, to } = here();
    list.refresh();
    // A phone has room for either the list or the pane.
    app.dataset.shows = task || to ? "pane" : "list";
    const wanted = JSON.stringify([task, to, list.isForAll]);
    if (wanted === shown) return;
    if (shown && to) pane.focus();
    shown = wanted;
    showing.abort();
    showing = new AbortController();
    const options = { all: list.isForAll, signal: showing.signal, onStateChange: () => list.update() };
    if (task) void showTask(pane, session, task, options);
    else showAgents(pane, session, to);
  };
  showPlace();
  addEventListener("hashchange", showPlace);
  connection.addEventListener("unauthenticated", () => {
    list.stop();
    showing.abort();
    askForToken("Your token is no longer accepted.");
  });
}

async function start() {
  for (;;) {
    try {
      return open(await call("@a2ad/session"));
    } catch (error) {
      if (error instanceof Refusal) return askForToken(hasToken() || error.status !== 401 ? explain(error) : "");
      if (!(error instanceof Outage)) throw error;
    }
    await pause(1000);
  }
}

connection.addEventListener("offline", () => (offline.hidden = false));
connection.addEventListener("online", () => (offline.hidden = true));
skip.addEventListener("click", () => pane.focus());
// Each of these two reloads, so that nothing of one caller's is left in the page for the next.
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(token.value.trim());
  location.reload();
});
signOut.addEventListener("click", () => {
  sessionStorage.clear();
  history.replaceState(null, "", "#");
  location.reload();
});
await start();
