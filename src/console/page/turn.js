// One task in a conversation, kept up to date until it ends.

import { askerOf, mayAnswer, questionOf } from "./answers.js";
import { Refusal, findTask, keepTrying, pause, read, readTask, taskPath } from "./api.js";
import { fill, h } from "./dom.js";
import { Source } from "./downloads.js";
import { follow } from "./follow.js";
import { badge, isInterrupted, isTerminal, titleOf } from "./format.js";
import { leadTo } from "./place.js";
import { Thread } from "./thread.js";
import { Tree } from "./tree.js";

const OUTLINE_MILLISECONDS = 1000;

/**
 * @typedef {object} Host What a turn needs of its conversation.
 * @property {Session} session
 * @property {boolean} all
 * @property {AbortSignal} signal
 * @property {boolean} isGuest The user is here as an approver, and sees the task only while it asks.
 * @property {() => void} onChange Its state, its question or its outline is new.
 * @property {(question: Question) => void} onAnswered Its question has closed, and the task has gone on.
 * @property {import("./question.js").Choose} choose
 */

export class Turn {
  #badge = h("span");
  #origin = h("span");
  #problem = h("p", { class: "problem", role: "alert" });
  #willDraw = false;
  #stop = new AbortController();
  /** @type {Outline | null} */
  outline = null;
  /** Only the turn whose details are shown needs an outline once it has ended. */
  #isSelected = false;
  /** A guest can no longer see the task. */
  isWithdrawn = false;

  /**
   * @param {Summary} task
   * @param {Host} host
   */
  constructor(task, host) {
    this.task = task;
    this.host = host;
    const options = (this.options = { all: host.all, signal: AbortSignal.any([host.signal, this.#stop.signal]) });
    const path = (this.path = taskPath(task, host.all));
    this.thread = new Thread(task, {
      user: host.session.caller,
      writesMarkdown: host.session.agents.some(({ name, writesMarkdown }) => name === task.agent && writesMarkdown),
      source: (id) => new Source({ id: task.id, path, options }, id),
      places: async () => (await read(`@a2ad/tasks/${task.id}/order`, { ...options, isSlow: true })).artifacts,
      chooser: (status) => (mayAnswer(host.session, task, status) ? host.choose : null),
    });
    this.tree = new Tree({ session: host.session, options, relayed: () => askerOf(this.status.message).id });
    const time = h("time", { datetime: task.createdAt }, new Date(task.createdAt).toLocaleString());
    const details = leadTo(h("a", { class: "details", "aria-label": `Details of ${titleOf(task)}` }, "Details"), { task: task.id });
    const head = h("header", { class: "muted" }, time, this.#badge, this.#origin, details);
    this.element = h("div", { class: "turn stack", tabindex: "-1" }, head, this.thread.history, this.tree.element, this.thread.latest, this.#problem);
    fill(this.#badge, badge(task.status.state));
    this.#start(() => this.#load());
    this.#start(() => this.#pollOutline());
  }

  get status() {
    return this.thread.status;
  }

  /** The one that is open, if it is shown and this user may answer it. */
  get question() {
    const isShown = this.thread.isLoaded && !this.isWithdrawn;
    return isShown && mayAnswer(this.host.session, this.task, this.status) ? questionOf(this.task, this.status) : null;
  }

  /** @param {boolean} isSelected */
  select(isSelected) {
    if (isSelected && !this.#isSelected) this.#start(() => this.#readOutline());
    this.#isSelected = isSelected;
    this.element.classList.toggle("selected", isSelected);
  }

  remove() {
    this.#stop.abort();
    this.element.remove();
  }

  /** @param {() => Promise<unknown>} work A task that is gone is the conversation's to notice. */
  #start(work) {
    const attempt = () =>
      work().catch((error) => {
        if (!(error instanceof Refusal && error.status === 404)) throw error;
        this.#withdraw();
        throw new Error("");
      });
    void keepTrying(attempt, this.options.signal, this.#problem);
  }

  #withdraw() {
    if (!this.host.isGuest || this.isWithdrawn) return;
    const question = this.question;
    this.isWithdrawn = true;
    this.thread.withdraw();
    fill(this.#badge);
    if (question) this.host.onAnswered(question);
    this.host.onChange();
  }

  async #load() {
    if (!isTerminal(this.status.state) || this.host.isGuest) await follow(this.path, this.options, (event) => this.#take(event));
    else await this.#take({ task: await readTask(this.path, this.options) });
  }

  /** @param {StreamResponse} event */
  async #take(event) {
    const status = (event.task ?? event.statusUpdate)?.status;
    if (this.host.isGuest && status && !isInterrupted(status.state)) return this.#withdraw();
    const [before, wasShown, question] = [this.status, this.thread.isLoaded && !this.isWithdrawn, this.question];
    if (event.task) await this.#takeRelatives(event.task);
    await this.thread.take(event);
    this.isWithdrawn = false;
    if (!this.#willDraw) requestAnimationFrame(() => this.#draw());
    this.#willDraw = true;
    const isNote = before.state === this.status.state && !isInterrupted(this.status.state);
    if (wasShown && (isNote || before.timestamp === this.status.timestamp)) return;
    fill(this.#badge, badge(this.status.state));
    this.#draw();
    if (question && this.status.state !== "TASK_STATE_CANCELED") this.host.onAnswered(question);
    this.host.onChange();
    if (before.state !== this.status.state) this.#start(() => this.#readOutline());
  }

  /** @param {Task} task */
  async #takeRelatives({ metadata = {} }) {
    const [parentId, children] = [metadata["a2ad.parent"], metadata["a2ad.children"]];
    if (Array.isArray(children) && !this.host.isGuest) this.tree.show(children);
    if (typeof parentId !== "string" || this.#origin.firstChild) return;
    const parent = await findTask(parentId, this.options);
    const agent = (parent ?? this.task.parent)?.agent;
    this.thread.sender = agent ? `The agent ${agent}` : "Another agent";
    const link = parent && leadTo(h("a", { class: "parent" }, `${agent}: ${titleOf(parent)}`), { task: parentId });
    fill(this.#origin, "Sent by ", link ?? agent ?? "another agent");
  }

  #draw() {
    this.#willDraw = false;
    if (!this.isWithdrawn) this.thread.draw();
  }

  /** No event tells of stderr, or of a new child. */
  async #pollOutline() {
    while (!isTerminal(this.status.state)) {
      await this.#readOutline();
      await pause(OUTLINE_MILLISECONDS);
    }
  }

  async #readOutline() {
    const outline = await findTask(this.task.id, this.options);
    // Answers may overtake each other.
    if (!outline || (this.outline && outline.status.timestamp < this.outline.status.timestamp)) return;
    // The last tail stays when the turn is over, since the server has none by then.
    this.outline = { stderr: this.outline?.stderr, ...outline };
    if (!this.host.isGuest) this.tree.show(outline.children);
    this.host.onChange();
  }
}
