// The pane of one context: its tasks in order, the box to write in, and the details of one of them.

import { call, findTask, keepTrying, pause, send } from "./api.js";
import { Composer } from "./composer.js";
import { bareReply } from "./content.js";
import { button, fill, h } from "./dom.js";
import { Facts } from "./facts.js";
import { schemaOf } from "./fields.js";
import { badge, conversationKey, explain, isInterrupted, isTerminal, titleOf } from "./format.js";
import { backLink, go, leadTo, replacePlace } from "./place.js";
import { Scroller } from "./scroller.js";
import { remember } from "./started.js";
import { Turn } from "./turn.js";
import { TaskWindow } from "./window.js";

const POLL_MILLISECONDS = 2000;
const NOT_FOUND = "There is no task with this id that you may see. It is another caller’s, or at an agent that you may not use, or it has been removed.";

/** @typedef {{all: boolean, signal: AbortSignal, onChange: (key: string) => void}} Options */

export class Conversation {
  #title = h("h1");
  #badge = h("span", { role: "status" });
  #cancel = button("Cancel task", "danger", () => void this.#cancelSubject());
  #toggle = button("Details", "facts-toggle", () => this.#showFacts(!this.#body.classList.contains("shows-facts")));
  #problem = h("p", { class: "problem banner", role: "alert" });
  #cancelProblem = h("p", { class: "problem banner", role: "alert" });
  #older = button("Show older tasks", "quiet older", () => this.#extend("top"));
  #newest = { task: "" };
  #newer = h("p", { class: "newer" }, button("Show newer tasks", "quiet", () => this.#extend("bottom")), leadTo(h("a", {}, "Show the newest"), this.#newest));
  #talk = h("div", { class: "stack" });
  /** Names the task that needs attention, if that is not at the end. It shows it too, if the window does not have it. */
  #elsewhere = { task: "" };
  #pointer = leadTo(h("a"), this.#elsewhere);
  #dock = h("div", { class: "dock stack", role: "region", "aria-label": "Needs attention", hidden: "" }, this.#pointer);
  #body = h("div", { class: "task" });
  #facts = new Facts();
  #stop = new AbortController();
  /** @type {Map<string, Turn>} */
  #turns = new Map();
  /** @type {Turn | undefined} */
  #docked;
  /** @type {Turn | undefined} */
  #selected;
  /** The turn whose state the header shows, and that Cancel stops. */
  #subject = /** @type {Turn | undefined} */ (undefined);
  /** @type {{window: TaskWindow, composer: Composer, scroller: Scroller, isOwn: boolean, isGuest: boolean} | undefined} */
  #open;
  /** The state that the header shows, and the question that has been scrolled to. */
  #shown = { state: "", question: "" };
  #extending = new Set();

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
    this.options = { ...options, signal: AbortSignal.any([options.signal, this.#stop.signal]) };
    const wasWriting = pane.contains(document.activeElement) && document.activeElement?.closest(".composer");
    fill(pane, h("header", { class: "pane-head" }, backLink(), h("h1", {}, "Loading…")), this.#problem);
    void keepTrying(() => this.#load(id, Boolean(wasWriting)), this.options.signal, this.#problem).then(() => this.#poll());
  }

  /**
   * Shows the task `id` with its details, and returns whether the window has it.
   * @param {string} id
   */
  select(id) {
    const turn = this.#turns.get(id);
    if (!turn) return false;
    if (turn !== this.#selected && !this.#open?.scroller.shows(turn.element)) this.#reveal(turn);
    this.#select(turn);
    return true;
  }

  /** @param {Turn} turn */
  #select(turn) {
    this.#selected = turn;
    for (const other of this.#turns.values()) other.select(other === turn);
    this.#draw();
  }

  /** @param {Turn | undefined} turn */
  #moveTo(turn) {
    if (!turn) return;
    this.#select(turn);
    replacePlace({ task: turn.task.id });
  }

  /** @param {Turn} turn */
  #reveal(turn) {
    const isLast = turn === this.#inOrder().at(-1) && !this.#open?.window.hasNewer;
    this.#open?.scroller.hold(isLast ? null : turn.element);
  }

  /**
   * @param {string} id
   * @param {boolean} takesFocus
   */
  async #load(id, takesFocus) {
    let opened = await findTask(id, this.options);
    // A user may have sent an operator the link.
    if (!opened && this.session.operator) opened = await findTask(id, Object.assign(this.options, { all: true }));
    if (!opened) return this.#close(this.session.approver ? `${NOT_FOUND} An approver sees it only while it waits for an answer.` : NOT_FOUND);
    const isOwn = opened.caller === this.session.caller;
    const [isGuest, window] = [!isOwn && !this.options.all, new TaskWindow(opened, this.options)];
    if (isGuest) window.add([opened]);
    else await window.open(opened);

    const composer = new Composer(this.session, isOwn ? conversationKey(opened) : id, this.#deliver.bind(this), () => this.#nextPlace());
    composer.takeDrops(this.pane, this.options.signal);
    const scroller = new Scroller(h("div", { class: "talk stack" }, this.#older, this.#talk, this.#newer), this.options.signal, {
      anchors: () => this.#inOrder().flatMap((turn) => (turn.thread.isLoaded ? turn.element : [])),
      hasEnd: () => !window.hasNewer,
      onNear: (edge) => this.#extend(edge),
    });
    this.#open = { window, composer, scroller, isOwn, isGuest };
    const whose = isGuest ? `This is ${opened.caller}’s task.` : `Only ${opened.caller} can write to this conversation.`;
    fill(this.#body, scroller.element, h("div", { class: "foot" }, this.#dock, composer.element, !isOwn && h("p", { class: "read-only muted" }, whose)), this.#facts.element);
    const actions = h("div", { class: "actions" }, this.#badge, this.#toggle, this.#cancel);
    fill(this.pane, h("header", { class: "pane-head" }, backLink(), this.#title, actions), this.#problem, this.#cancelProblem, this.#body);
    this.#talk.addEventListener("click", ({ target }) => target instanceof Element && target.matches("a.details") && this.#showFacts(true));
    // The link also works when its task is the selected one, and the address does not change.
    this.#pointer.addEventListener("click", () => {
      const turn = this.#turns.get(this.#elsewhere.task);
      if (turn) this.#reveal(turn);
    });

    this.#arrange();
    const turn = /** @type {Turn} */ (this.#turns.get(id));
    this.#select(turn);
    this.#reveal(turn);
    if (takesFocus) composer.focus();
  }

  async #poll() {
    const { signal } = this.options;
    while (this.#open && !this.#open.isGuest && !signal.aborted) {
      const { window } = this.#open;
      await pause(POLL_MILLISECONDS);
      await keepTrying(() => window.update(), signal, this.#problem);
      if (signal.aborted) return;
      if (!window.facts) return this.#close("This conversation is no longer on the server. It has been purged or erased.");
      const followsNewest = this.#selected === this.#inOrder().at(-1) && this.#open.scroller.isAtEnd;
      this.#arrange();
      if (followsNewest || !this.#turns.has(this.#selected?.task.id ?? "")) this.#moveTo(this.#inOrder().at(-1));
    }
  }

  /** @param {"top" | "bottom"} edge */
  #extend(edge) {
    const { window, scroller } = this.#open ?? {};
    if (!window || this.#extending.has(edge) || !(edge === "top" ? window.hasOlder : window.hasNewer)) return;
    this.#extending.add(edge);
    const load = async () => {
      await window.extend(edge);
      scroller?.stay();
      this.#arrange();
      this.#extending.delete(edge);
    };
    void keepTrying(load, this.options.signal, this.#problem);
  }

  /** @param {string} why */
  #close(why) {
    this.#stop.abort();
    this.#turns.clear();
    fill(this.pane, h("header", { class: "pane-head" }, backLink(), h("h1", {}, "This task cannot be shown")), h("p", { class: "empty", role: "alert" }, why));
  }

  #inOrder() {
    return (this.#open?.window.tasks ?? []).flatMap(({ id }) => this.#turns.get(id) ?? []);
  }

  /** Gives each task of the window a turn. Those that are there stay untouched, with their scroll positions. */
  #arrange() {
    if (!this.#open) return;
    const { window, composer, scroller, isGuest } = this.#open;
    /** @type {import("./turn.js").Host} */
    const host = { ...this.options, session: this.session, isGuest, onChange: () => this.#draw(), onAnswered: (question) => composer.noteAnswered(question), choose: composer.choose };
    const ids = new Set(window.tasks.map(({ id }) => id));
    for (const [id, turn] of this.#turns) if (!ids.has(id) && this.#turns.delete(id)) turn.remove();
    let next = null;
    for (const task of window.tasks.toReversed()) {
      const turn = this.#turns.get(task.id) ?? new Turn(task, host);
      if (!this.#turns.has(task.id)) this.#talk.insertBefore(turn.element, next);
      this.#turns.set(task.id, turn);
      next = turn.element;
    }

    const current = window.facts?.current;
    const toDock = current && !isTerminal(current.status.state) && !ids.has(current.id) ? current : undefined;
    if (toDock?.id !== this.#docked?.task.id) {
      this.#docked?.remove();
      this.#docked = toDock && new Turn(toDock, host);
      if (this.#docked) this.#dock.append(this.#docked.element);
    }
    if (window.hasNewer && scroller.isAtEnd) scroller.stay();
    [this.#older.hidden, this.#newer.hidden, this.#newest.task] = [!window.hasOlder, !window.hasNewer, window.facts?.last.id ?? ""];
    this.#draw();
  }

  /** @param {boolean} isShown Only a narrow window has to choose. */
  #showFacts(isShown) {
    fill(this.#toggle, this.#body.classList.toggle("shows-facts", isShown) ? "Conversation" : "Details");
  }

  #draw() {
    const [open, selected, last] = [this.#open, this.#selected, this.#inOrder().at(-1)];
    if (!open || !selected || !last || this.options.signal.aborted) return;
    const title = titleOf(open.window.facts?.first ?? selected.task);
    if (this.#title.textContent !== title) fill(this.#title, title);
    this.#facts.show(selected.outline);

    // Of several tasks that need attention, the selected one comes first.
    const candidates = [...new Set([selected, ...this.#inOrder().toReversed(), this.#docked ?? selected])];
    const unfinished = candidates.filter(({ status }) => !isTerminal(status.state));
    const waiting = unfinished.filter(({ status }) => isInterrupted(status.state));
    this.#drawHeader(unfinished[0] === selected ? selected : (waiting[0] ?? unfinished[0] ?? selected));

    const asking = waiting.find((turn) => turn.question);
    const urgent = asking ?? this.#subject ?? selected;
    const isAtEnd = urgent === last && !open.window.hasNewer;
    this.#dock.hidden = isTerminal(urgent.status.state) || isAtEnd;
    if (this.#docked) this.#docked.element.hidden = urgent !== this.#docked;
    this.#elsewhere.task = urgent.task.id;
    const pointer = `${asking ? "The open question is in" : "Not finished:"} “${titleOf(urgent.task)}”`;
    if (this.#pointer.textContent !== pointer) fill(this.#pointer, pointer);

    const questions = waiting.flatMap((turn) => turn.question ?? []);
    const newest = open.window.hasNewer ? open.window.facts?.last.status : last.status;
    const takesNew = open.isOwn && isTerminal(newest?.state ?? "");
    const invitation = takesNew ? `Message ${last.task.agent}` : "You can send again when the agent is done";
    const placeholder = asking ? "Write your answer" : open.isOwn ? invitation : "";
    open.composer.invite({ placeholder, questions, takesNew, schema: open.isOwn ? schemaOf(this.session, last.task.agent) : null });

    const askedAt = asking?.question?.askedAt ?? "";
    if (askedAt && askedAt !== this.#shown.question) {
      if (asking === this.#docked) this.#dock.scrollTop = this.#dock.scrollHeight;
      else if (isAtEnd && asking === selected && open.scroller.shows(last.element)) open.scroller.hold(null);
    }
    this.#shown.question = askedAt;
  }

  /** @param {Turn} subject */
  #drawHeader(subject) {
    const isKnown = subject.thread.isLoaded && !subject.isWithdrawn;
    const state = `${subject.task.id} ${subject.status.state} ${isKnown}`;
    this.#subject = subject;
    if (state === this.#shown.state) return;
    this.#shown.state = state;
    this.options.onChange(conversationKey(subject.task));
    fill(this.#cancelProblem);
    fill(this.#badge, isKnown && badge(subject.status.state));
    fill(this.#cancel, "Cancel task");
    this.#cancel.title = titleOf(subject.task);
    this.#cancel.hidden = isTerminal(subject.status.state) || Boolean(this.#open?.isGuest);
  }

  /** @returns {Message} */
  #nextPlace() {
    const window = this.#open?.window;
    const last = window?.hasNewer ? window.facts?.last : window?.tasks.at(-1);
    return last ? { contextId: last.contextId, referenceTaskIds: [last.id] } : {};
  }

  /** @type {import("./composer.js").Deliver} */
  async #deliver(written, question) {
    if (!this.#open) return;
    const { window, scroller, isGuest } = this.#open;
    const [{ agent, caller, contextId }] = window.tasks;
    const { task, message } = await send(agent, written, question);
    if (task && this.session.listsNeedContext) remember(task.id);
    if (this.options.signal.aborted) return;
    if (question) return void (isGuest && this.#selected?.thread.showAnswer(written, question));
    if (task && window.hasNewer) return go({ task: task.id });
    if (message) this.#talk.append(bareReply(written, message, agent));
    if (task) {
      window.add([{ id: task.id, agent, caller, contextId, status: task.status, createdAt: task.status.timestamp, title: written.parts?.[0].text ?? "" }]);
      this.#arrange();
      this.#moveTo(this.#turns.get(task.id));
    }
    scroller.hold(null);
  }

  async #cancelSubject() {
    const turn = this.#subject;
    fill(this.#cancelProblem);
    fill(this.#cancel, "Canceling…");
    try {
      await call(`${turn?.path}:cancel`, { all: this.options.all, body: {}, isSlow: true });
    } catch (error) {
      if (turn !== this.#subject || isTerminal(turn?.status.state ?? "")) return;
      fill(this.#cancelProblem, `The task was not canceled. ${explain(error)}`);
      fill(this.#cancel, "Cancel task");
    }
  }
}
