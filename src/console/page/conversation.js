// The pane of one context: its tasks in order, the box to write in, and the details of one of them.

import { call, findTask, inBackground, listTasks, pause, send } from "./api.js";
import { Composer } from "./composer.js";
import { bubble } from "./content.js";
import { button, fill, h } from "./dom.js";
import { Facts } from "./facts.js";
import { badge, conversationKey, explain, isTerminal, titleOf } from "./format.js";
import { backLink, go, leadTo, link } from "./place.js";
import { questionOf } from "./question.js";
import { remember } from "./started.js";
import { Turn } from "./turn.js";

const PAGE_SIZE = "10";
const POLL_MILLISECONDS = 2000;

/** @typedef {{all: boolean, signal: AbortSignal, onChange: () => void}} Options */

export class Conversation {
  #title = h("h1");
  #badge = h("span", { role: "status" });
  #cancel = button("Cancel task", "danger", () => void this.#cancelSelected());
  #toggle = button("Details", "facts-toggle", () => this.#showFacts(!this.#body.classList.contains("shows-facts")));
  #problem = h("p", { class: "problem banner", role: "alert" });
  #older = button("Show older tasks", "quiet older", () => this.#loadOlder());
  #newest = h("p", { class: "newest" });
  #talk = h("div", { class: "stack" });
  #scroller = h("div", { class: "scroller", tabindex: "0", role: "region", "aria-label": "Conversation" });
  #body = h("div", { class: "task" });
  #facts = new Facts();
  /** @type {Map<string, Turn>} */
  #turns = new Map();
  /** @type {Turn | undefined} */
  #selected;
  /** @type {Composer | undefined} */
  #composer;
  /** @type {Record<string, string>} */
  #query = {};
  #olderToken = "";
  /** The state that the header shows, and the question that has been scrolled to. */
  #shown = { state: "", question: "" };
  #sticksToEnd = true;

  /**
   * Fills `pane` with the conversation of the task `id`, and keeps it up to date until the signal says to stop.
   * @param {HTMLElement} pane
   * @param {Session} session
   * @param {string} id
   * @param {Options} options
   */
  constructor(pane, session, id, options) {
    this.pane = pane;
    this.session = session;
    this.isForAll = options.all;
    this.options = { ...options };
    inBackground(this.#run(id, pane.contains(document.activeElement)), options.signal, (error) => this.#close(explain(error)));
    fill(pane, h("p", { class: "empty" }, "Loading…"));
  }

  /**
   * Shows the details of the task `id`, and returns whether that is one of this conversation's.
   * @param {string} id
   */
  select(id) {
    if (!this.#turns.has(id)) return false;
    if (this.#selected?.task.id !== id) fill(this.#problem);
    this.#selected = this.#turns.get(id);
    for (const turn of this.#turns.values()) turn.select(turn === this.#selected);
    this.#draw();
    return true;
  }

  /**
   * @param {string} id
   * @param {boolean} takesFocus
   */
  async #run(id, takesFocus) {
    let opened = await findTask(id, this.options);
    // A user may have sent an operator the link.
    if (!opened && this.session.operator) opened = await findTask(id, Object.assign(this.options, { all: true }));
    if (!opened) return this.#close("There is no task with this id, or it is not yours. It may have been purged or erased.");
    const { agent, contextId, caller } = opened;
    this.#query = { agent, contextId, caller: this.options.all ? caller : "", pageSize: PAGE_SIZE };
    let page = await listTasks(this.#query, this.options);
    this.#build(opened);
    if (takesFocus) this.#composer?.focus();

    // For a task far back, the conversation ends there, and a link leads to its present.
    const isFarBack = !page.tasks.some((task) => task.id === id) && page.nextPageToken !== "";
    if (isFarBack) fill(this.#newest, leadTo(h("a", {}, "There are newer tasks. Show the newest"), { task: page.tasks[0].id }));
    this.#setOlder(isFarBack ? opened.olderPageToken : page.nextPageToken);
    this.#add(isFarBack ? [opened] : [opened, ...page.tasks]);
    this.select(id);
    if (this.#selected !== this.#inOrder().at(-1)) this.#hold(this.#selected?.element);
    for (;;) {
      await pause(POLL_MILLISECONDS);
      page = await listTasks(this.#query, this.options);
      if (!isFarBack) this.#addNewer(page.tasks);
      // Tasks go oldest first, or all at once, so one that is missing shows in the number.
      if (page.totalSize < this.#turns.size) await this.#dropGone();
    }
  }

  /** @param {Summary} task */
  #build(task) {
    const { signal } = this.options;
    if (task.caller === this.session.caller) {
      this.#composer = new Composer(this.session, conversationKey(task), this.#deliver.bind(this), () => this.#nextPlace());
      this.#composer.takeDrops(this.pane, signal);
    }
    const footer = this.#composer?.element ?? h("p", { class: "read-only muted" }, `Only ${task.caller} can write to this conversation.`);
    const content = h("div", { class: "talk stack" }, this.#older, this.#talk, this.#newest);
    fill(this.#scroller, content);
    fill(this.#body, this.#scroller, footer, this.#facts.element);
    const actions = h("div", { class: "actions" }, this.#badge, this.#toggle, this.#cancel);
    fill(this.pane, h("header", { class: "pane-head" }, backLink(), this.#title, actions), this.#problem, this.#body);

    const scroller = this.#scroller;
    let lastTop = 0;
    scroller.addEventListener("scroll", () => {
      const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
      const goesUp = scroller.scrollTop < lastTop && !isAtEnd;
      if (isAtEnd || goesUp) this.#sticksToEnd = isAtEnd;
      if (goesUp && scroller.scrollTop < scroller.clientHeight / 2) this.#loadOlder();
      lastTop = scroller.scrollTop;
    });
    // Images and Markdown take their room some time after they are drawn.
    const growth = new ResizeObserver(() => this.#sticksToEnd && (scroller.scrollTop = scroller.scrollHeight));
    for (const element of [content, scroller]) growth.observe(element);
    signal.addEventListener("abort", () => growth.disconnect());
    this.#talk.addEventListener("click", ({ target }) => target instanceof Element && target.matches("a.details") && this.#showFacts(true));
  }

  /** @param {string} why */
  #close(why) {
    for (const turn of this.#turns.values()) turn.remove();
    this.#turns.clear();
    fill(this.pane, h("header", { class: "pane-head" }, backLink(), h("h1", {}, "This task cannot be shown")), h("p", { class: "empty", role: "alert" }, why));
  }

  /** Ids sort by when their tasks were made. */
  #inOrder() {
    return [...this.#turns.values()].sort((a, b) => (a.task.id < b.task.id ? -1 : 1));
  }

  /** @param {Summary[]} tasks */
  #add(tasks) {
    /** @type {import("./turn.js").Host} */
    const host = {
      ...this.options,
      session: this.session,
      onChange: () => this.#draw(),
      onGone: (turn) => this.#drop(turn),
      onAnswered: () => this.#composer?.focus(),
    };
    for (const task of tasks.filter((task, index) => !this.#turns.has(task.id) && tasks.findIndex(({ id }) => id === task.id) === index)) {
      const [turn, next] = [new Turn(task, host), this.#inOrder().find((other) => other.task.id > task.id)];
      this.#turns.set(task.id, turn);
      this.#talk.insertBefore(turn.element, next?.element ?? null);
    }
  }

  /**
   * If the details were those of the newest task, they move on with it.
   * @param {Summary[]} tasks
   */
  #addNewer(tasks) {
    const last = this.#inOrder().at(-1);
    this.#add(tasks);
    const newest = this.#inOrder().at(-1);
    if (newest && newest !== last && this.#selected === last) this.#moveTo(newest.task.id);
    this.#draw();
  }

  /** @param {string} id */
  #moveTo(id) {
    history.replaceState(null, "", link({ task: id }));
    dispatchEvent(new HashChangeEvent("hashchange"));
  }

  /** @param {string} token */
  #setOlder(token) {
    this.#olderToken = token;
    this.#older.hidden = !token;
  }

  #loadOlder() {
    const pageToken = this.#olderToken;
    if (!pageToken) return;
    this.#olderToken = "";
    const load = async () => {
      const page = await listTasks({ ...this.#query, pageToken }, this.options);
      const first = this.#inOrder()[0]?.element;
      const before = first?.offsetTop;
      this.#add(page.tasks);
      this.#setOlder(page.nextPageToken);
      // Browsers hold a reader's place by themselves, but not at the very top.
      if (this.#scroller.scrollTop === 0) this.#scroller.scrollTop = first.offsetTop - before;
      this.#draw();
    };
    inBackground(load(), this.options.signal, (error) => fill(this.#problem, explain(error)));
  }

  /** @param {HTMLElement | undefined} element Stays in view while the others load. */
  #hold(element) {
    this.#sticksToEnd = false;
    const loading = new ResizeObserver(() => element?.scrollIntoView());
    loading.observe(this.#talk);
    setTimeout(() => loading.disconnect(), 1000);
  }

  async #dropGone() {
    for (const turn of this.#inOrder()) if (!(await findTask(turn.task.id, this.options))) this.#drop(turn);
  }

  /** @param {Turn} turn */
  #drop(turn) {
    if (!this.#turns.delete(turn.task.id)) return;
    turn.remove();
    const newest = this.#inOrder().at(-1);
    if (!newest) this.#close("This conversation is no longer on the server. It has been purged or erased.");
    else if (turn === this.#selected) this.#moveTo(newest.task.id);
  }

  /** @param {boolean} isShown Only a narrow window has to choose. */
  #showFacts(isShown) {
    fill(this.#toggle, this.#body.classList.toggle("shows-facts", isShown) ? "Conversation" : "Details");
  }

  #draw() {
    const [turns, selected] = [this.#inOrder(), this.#selected];
    if (!selected || turns.length === 0) return;
    this.#title.textContent = titleOf(turns[0].task);
    this.#facts.show(selected.outline);
    const state = `${selected.task.id} ${selected.status.state}`;
    if (state !== this.#shown.state) {
      if (this.#shown.state) this.options.onChange();
      fill(this.#problem);
      fill(this.#badge, badge(selected.status.state));
      fill(this.#cancel, "Cancel task");
      if (isTerminal(selected.status.state) && document.activeElement === this.#cancel) this.#composer?.focus();
      this.#cancel.hidden = isTerminal(selected.status.state);
    }

    // Of several open questions, the selected task's comes first.
    const asks = (/** @type {Turn} */ turn) => turn.thread.isLoaded && questionOf(turn.task.id, turn.status);
    const asking = [selected, ...turns.toReversed()].find(asks);
    const question = (asking && asks(asking)) || null;
    const last = turns[turns.length - 1];
    if (question) this.#composer?.invite("Write your answer", true, question);
    else if (isTerminal(last.status.state)) this.#composer?.invite(`Message ${last.task.agent}`, true);
    else this.#composer?.invite("You can send again when the agent is done", false);
    if (question && question.askedAt !== this.#shown.question) {
      this.#sticksToEnd = asking === last;
      asking?.element.querySelector(".question")?.scrollIntoView({ block: "nearest" });
    }
    this.#shown = { state, question: question?.askedAt ?? "" };
  }

  /** @returns {Message} */
  #nextPlace() {
    const last = this.#inOrder().at(-1)?.task;
    return last ? { contextId: last.contextId, referenceTaskIds: [last.id] } : {};
  }

  /** @type {import("./composer.js").Deliver} */
  async #deliver(written, question) {
    const last = this.#inOrder().at(-1)?.task;
    if (!last) return;
    const { task, message } = await send(last.agent, written, question);
    if (task && this.session.listsNeedContext) remember(task.id);
    if (this.options.signal.aborted) return;
    this.#sticksToEnd = true;
    if (message) this.#talk.append(bubble({ ...written, role: "ROLE_USER" }, "You"), bubble(message, last.agent));
    if (!task || task.id === question?.taskId) return;
    if (this.#newest.hasChildNodes()) return go({ task: task.id });
    const title = written.parts?.[0].text ?? "";
    this.#add([{ ...last, id: task.id, status: task.status, createdAt: task.status.timestamp, title }]);
    this.#moveTo(task.id);
  }

  async #cancelSelected() {
    const turn = this.#selected;
    fill(this.#problem);
    fill(this.#cancel, "Canceling…");
    try {
      await call(`${turn?.path}:cancel`, { all: this.options.all, body: {}, isSlow: true });
    } catch (error) {
      if (turn !== this.#selected || isTerminal(turn?.status.state ?? "")) return;
      fill(this.#problem, explain(error));
      fill(this.#cancel, "Cancel task");
    }
  }
}
