// The list of conversations, with its filters and its search. It asks the server again every few seconds.

import { keepTrying, pause } from "./api.js";
import { arrange, fill, find, h } from "./dom.js";
import { offerErasure } from "./erase.js";
import { STATES, ago, badge, conversationKey, counted, titleOf } from "./format.js";
import { go, here, leadTo } from "./place.js";
import { Search } from "./search.js";

const POLL_MILLISECONDS = 2000;
/** A long search is repeated less often, so that it takes at most this share of the time. */
const BUSY_SHARE = 0.2;

const list = find("#tasks", HTMLElement);
const note = find("#tasks-note", HTMLElement);
const problem = find("#tasks-problem", HTMLElement);
const coverage = find("#coverage", HTMLElement);
const more = find("#more", HTMLButtonElement);
const filters = {
  agent: find("#filters [name=agent]", HTMLSelectElement),
  state: find("#filters [name=state]", HTMLSelectElement),
  find: find("#filters [name=find]", HTMLInputElement),
  caller: find("#filters [name=caller]", HTMLInputElement),
};
const everyone = find("#filters [name=all]", HTMLInputElement);

export class ConversationList {
  /** Rows are kept by conversation, so that an update takes neither the focus nor a click from one. */
  #rows = /** @type {Map<string, {item: HTMLElement, target: {task: string}}>} */ (new Map());
  #searching = new AbortController();
  /** The filters that the search is for. */
  #shown = "";
  /** The conversation that is open, or was last. */
  #lastOpen = "";
  #wantsMore = false;
  #isStale = false;
  #wake = () => {};

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    fill(filters.state, new Option("All states", ""), ...Object.entries(STATES).map(([state, label]) => new Option(label, state)));
    for (const [name, input] of Object.entries(filters)) input.addEventListener("change", () => go({ [name]: input.value.trim() }));
    // The ✕ of a search field empties it, and that is no `change`.
    for (const name of /** @type {const} */ (["find", "caller"])) filters[name].addEventListener("input", () => filters[name].value || go({ [name]: "" }));
    everyone.addEventListener("change", () => go({ all: everyone.checked ? "yes" : "", caller: "", task: "" }));
    find("#filters", HTMLFormElement).addEventListener("submit", (event) => event.preventDefault());
    more.addEventListener("click", () => {
      this.#wantsMore = true;
      this.update();
    });
    find(".sidebar", HTMLElement).addEventListener("keydown", moveFocus);
    offerErasure(filters.caller, () => this.update());
  }

  get isForAll() {
    return this.session.operator && Boolean(here().all);
  }

  /**
   * Follows the place in the URL.
   * @param {boolean} takesFocus The pane that had the focus may be gone.
   */
  refresh(takesFocus) {
    const place = here();
    if (takesFocus) (this.#rows.get(this.#lastOpen)?.item.querySelector("a") ?? find(".sidebar", HTMLElement)).focus();
    const all = this.isForAll;
    const names = new Set([...this.session.agents.map(({ name }) => name), ...this.session.otherAgents, place.agent || []].flat());
    const query = { agent: place.agent, status: place.state, caller: all ? place.caller : "" };
    const wanted = JSON.stringify([query, place.find, all, [...names], this.session.operator]);
    if (wanted === this.#shown) return this.update();
    this.#shown = wanted;

    fill(filters.agent, new Option("All agents", ""), ...[...names].map((name) => new Option(name, name)));
    for (const [name, input] of Object.entries(filters)) input.value = place[/** @type {keyof filters} */ (name)];
    find("#everyone", HTMLElement).hidden = !this.session.operator;
    everyone.checked = all;
    filters.caller.hidden = find("#erase", HTMLElement).hidden = !all;
    this.#searching.abort();
    const { signal } = (this.#searching = new AbortController());
    const whyEmpty = place.find || Object.values(query).some(Boolean) ? "No conversation matches." : "No conversations yet.";
    void this.#run(new Search(this.session, query, place.find, { all, signal }), whyEmpty);
  }

  /** @param {string} key That of the open conversation, which has come or changed. */
  markOpen(key) {
    this.#lastOpen = key;
    this.update();
  }

  /** Asks the server now. */
  update() {
    this.#isStale = true;
    this.#wake();
  }

  /**
   * @param {Search} search
   * @param {string} whyEmpty
   */
  async #run(search, whyEmpty) {
    fill(coverage, search.words && "Searching…");
    fill(problem);
    const { signal } = search.options;
    while (!signal.aborted) {
      const [wantsMore, start] = [this.#wantsMore, Date.now()];
      this.#wantsMore = this.#isStale = false;
      await keepTrying(() => (wantsMore ? search.more() : search.update()), signal, problem);
      if (signal.aborted) return;
      this.#draw(search, whyEmpty);
      const rest = Math.min(Math.max(POLL_MILLISECONDS, (Date.now() - start) / BUSY_SHARE), 5 * POLL_MILLISECONDS);
      if (!this.#isStale) await Promise.race([pause(rest), new Promise((resolve) => (this.#wake = () => resolve(null)))]);
    }
  }

  /**
   * @param {Search} search
   * @param {string} whyEmpty
   */
  #draw(search, whyEmpty) {
    const isPicked = Boolean(search.words || search.filters.status);
    this.#rows = new Map(search.conversations.map((found) => [conversationKey(found.first), this.#row(found, isPicked)]));
    arrange(list, [...this.#rows.values()].map(({ item }) => item));
    const words = this.#rows.size > 0 ? "" : search.hasMore ? "Nothing so far. Older tasks have not been looked at yet." : whyEmpty;
    if (note.textContent !== words) fill(note, words);
    const total = counted(search.total, "task");
    const reach = search.hasMore ? `the newest ${search.read.toLocaleString()} of ${total}` : total;
    const searched = `Searched the first 200 bytes of the first message of ${reach}. Answers are not searched.`;
    coverage.textContent = search.words ? searched : search.total > 0 ? `From ${reach}` : "";
    more.hidden = !search.hasMore;
    more.textContent = search.words ? "Search further" : "Show more";
  }

  /**
   * @param {Found} found
   * @param {boolean} isPicked A filter or a search has picked a task, and the row leads to that one.
   */
  #row({ first, changed, current, match, size }, isPicked) {
    const key = conversationKey(first);
    const target = this.#rows.get(key)?.target ?? { task: "", new: "", to: "" };
    target.task = (isPicked ? match : current).id;
    const item = this.#rows.get(key)?.item ?? h("li", {}, leadTo(h("a"), target));
    const anchor = item.children[0];
    anchor.setAttribute("aria-current", String(key === this.#lastOpen && Boolean(here().task)));
    const who = this.isForAll ? [current.caller, current.agent, current.replica] : [current.agent];
    const facts = [...who, first.parent && `sent by ${first.parent.agent}`, size > 1 && counted(size, "task")];
    fill(
      anchor,
      h("span", { class: "title" }, titleOf(first)),
      badge(current.status.state),
      h("span", { class: "who muted" }, facts.filter(Boolean).join(" · ")),
      h("time", { class: "muted", datetime: changed.status.timestamp }, ago(changed.status.timestamp)),
      isPicked && size > 1 && h("span", { class: "who found muted" }, `Found: ${titleOf(match)} · ${STATES[match.status.state]}`),
    );
    return { item, target };
  }
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const item = document.activeElement?.closest("li");
  const neighbours = { ArrowDown: item?.nextElementSibling, ArrowUp: item?.previousElementSibling };
  const anchor = neighbours[/** @type {keyof neighbours} */ (event.key)]?.querySelector("a");
  if (!anchor) return;
  event.preventDefault();
  anchor.focus();
}
