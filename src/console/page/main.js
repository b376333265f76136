// Signs in, and then shows whatever the URL names.

import { showAgents } from "./agents.js";
import { Refusal, connection, hasToken, keepToken, pause, read, storageKey } from "./api.js";
import { watchApprovals } from "./approvals.js";
import { Conversation } from "./conversation.js";
import { fill, find, h } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { keepFocus } from "./focus.js";
import { explain } from "./format.js";
import { ConversationList } from "./list.js";
import { forgetHistory, guardHistory, here, keepMark, leadTo } from "./place.js";

const SESSION_MILLISECONDS = 3000;
const CALLER_KEY = storageKey("caller");
const LAPSED_KEY = storageKey("lapsed");

const app = find("#app", HTMLElement);
const pane = find("#pane", HTMLElement);
const signIn = find("#sign-in", HTMLFormElement);
const token = find("#token", HTMLInputElement);
const offline = find("#offline", HTMLElement);
const signOut = find("#sign-out", HTMLButtonElement);
const skip = find("#skip", HTMLButtonElement);

/** What one user has left in this tab must not reach the next. */
function forgetUser() {
  forgetDrafts();
  sessionStorage.removeItem(CALLER_KEY);
  forgetHistory();
}

/** @param {Session} session */
async function open(session) {
  if ((sessionStorage.getItem(CALLER_KEY) ?? session.caller) !== session.caller) forgetUser();
  sessionStorage.setItem(CALLER_KEY, session.caller);
  fill(find("#version", HTMLElement), session.version);
  fill(find("#caller", HTMLElement), session.caller, session.operator && " · operator");
  signOut.hidden = !hasToken();
  app.hidden = skip.hidden = false;
  leadTo(find("#new-task", HTMLAnchorElement), { task: "", to: "", new: "yes" });

  keepFocus(app);
  void watchApprovals(session);
  const list = new ConversationList(session);
  let showing = new AbortController();
  /** @type {Conversation | null} */
  let conversation = null;
  let shown = "";
  const showPlace = () => {
    const place = here();
    // A phone has room for either the list or the pane.
    const showsPane = Boolean(place.task || place.to || place.new);
    const leavesPane = app.dataset.shows === "pane" && !showsPane;
    app.dataset.shows = showsPane ? "pane" : "list";
    list.refresh(leavesPane);
    const wanted = JSON.stringify([place.task || session.agents, list.isForAll]);
    if (wanted === shown || (conversation?.isForAll === list.isForAll && conversation.select(place.task))) return void (shown = wanted);
    if (shown && showsPane && !place.task) pane.focus();
    shown = wanted;
    showing.abort();
    showing = new AbortController();
    const options = { all: list.isForAll, signal: showing.signal, onChange: (/** @type {string} */ key) => list.markOpen(key) };
    conversation = place.task ? new Conversation(pane, session, place.task, options) : null;
    if (!conversation && showsPane) list.markOpen("");
    if (!conversation) showAgents(pane, session, showing.signal);
  };
  showPlace();
  addEventListener("hashchange", showPlace);
  connection.addEventListener("unauthenticated", () => {
    keepToken(null);
    sessionStorage.setItem(LAPSED_KEY, "yes");
    location.reload();
  });

  // A reload or a restart of the server can change its agents.
  for (;;) {
    await pause(SESSION_MILLISECONDS);
    const now = await read("@a2ad/session").catch(() => session);
    if (JSON.stringify(now) === JSON.stringify(session)) continue;
    if (now.caller !== session.caller) return location.reload();
    Object.assign(session, now);
    showPlace();
  }
}

async function start() {
  const hasLapsed = sessionStorage.getItem(LAPSED_KEY);
  sessionStorage.removeItem(LAPSED_KEY);
  try {
    void open(await read("@a2ad/session", { body: {} }));
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 401)) {
      return document.body.append(h("main", {}, h("p", { class: "empty", role: "alert" }, `The console cannot work here: ${explain(error)}`)));
    }
    signIn.hidden = false;
    fill(find("#sign-in-problem", HTMLElement), hasLapsed ? "Your token is no longer accepted." : hasToken() && explain(error));
    token.focus();
  }
}

guardHistory();
// This comes with each new step. `hashchange` comes later, when the tab may have made another, and left this one unmarked.
addEventListener("popstate", guardHistory);
addEventListener("click", keepMark);
connection.addEventListener("offline", () => (offline.hidden = false));
connection.addEventListener("online", () => (offline.hidden = true));
skip.addEventListener("click", () => pane.focus());
// Each change of user reloads, so that nothing of one caller's is left in the page for the next.
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(token.value.trim().replace(/^bearer\s+/i, ""));
  location.reload();
});
signOut.addEventListener("click", () => {
  keepToken(null);
  forgetUser();
  location.reload();
});
// The back/forward cache would keep the page as it is, for whoever uses the tab next.
addEventListener("pagehide", () => fill(document.body));
addEventListener("pageshow", (event) => event.persisted && location.reload());
await start();
