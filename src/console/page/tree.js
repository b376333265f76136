// The tasks that a task has sent to other agents, and theirs in turn.

import { mayAnswer, questionOf } from "./answers.js";
import { findTask, keepTrying, pause, readTask, send, taskPath } from "./api.js";
import { Composer } from "./composer.js";
import { fill, h } from "./dom.js";
import { badge, isInterrupted, isTerminal, titleOf } from "./format.js";
import { leadTo } from "./place.js";
import { drawQuestion } from "./question.js";

const POLL_MILLISECONDS = 1000;
/** Each is polled until it ends, so one tree shows no more. */
const MAX_TASKS = 100;
const RESULT_CHARACTERS = 300;

/**
 * @typedef {object} Root What a whole tree shares.
 * @property {Session} session
 * @property {{all: boolean, signal: AbortSignal}} options
 * @property {() => string | undefined} relayed The descendant whose question the root shows itself.
 */

/** The start of what a task has ended with, and its marks. */
function result(/** @type {Task} */ { artifacts = [], status: { state, message } }) {
  const words = (/** @type {Part} */ part) => part.filename ?? part.text?.slice(0, RESULT_CHARACTERS) ?? ("data" in part ? JSON.stringify(part.data) : "(a file)");
  const [said, made] = [message?.parts ?? [], artifacts.flatMap(({ parts = [] }) => parts.slice(0, 3))];
  const text = (state === "TASK_STATE_COMPLETED" ? [...made, ...said] : [...said, ...made]).map(words).join(" ");
  const code = message?.metadata?.["a2ad.exitCode"];
  return [
    artifacts.some(({ metadata }) => metadata?.["a2ad.partial"]) && h("span", { class: "tag partial" }, "Partial"),
    typeof code === "number" && h("span", { class: "tag" }, `exit code ${code}`),
    text.length > RESULT_CHARACTERS ? `${text.slice(0, RESULT_CHARACTERS)}…` : text,
  ];
}

export class Tree {
  #list = h("ul", { "aria-label": "Tasks that it has sent" });
  #more = h("p", { class: "muted" });
  element = h("div", { class: "tree", hidden: "" }, this.#list, this.#more);
  #count = 0;

  /**
   * @param {Root} root
   * @param {{left: number}} room Shared by a whole tree.
   */
  constructor(root, room = { left: MAX_TASKS }) {
    this.root = root;
    this.room = room;
  }

  /** @param {Outline["children"]} children They only ever grow. */
  show(children) {
    this.element.hidden = children.length === 0;
    for (; this.#count < children.length && this.room.left > 0; this.room.left--) {
      const child = new Child(children[this.#count++], this);
      this.#list.append(child.element);
    }
    fill(this.#more, this.#count < children.length && `${children.length - this.#count} more are not shown. \`a2ad get --tree\` lists all.`);
  }
}

class Child {
  #state = h("span");
  #result = h("p", { class: "result muted" });
  #question = h("div", { class: "stack" });
  #problem = h("p", { class: "problem" });
  /** @type {Composer | undefined} */
  #composer;

  /**
   * @param {{id: string, agent: string}} child
   * @param {Tree} tree
   */
  constructor({ id, agent }, { root, room }) {
    this.root = root;
    this.title = leadTo(h("a", {}, h("span", { class: "name" }, agent)), { task: id });
    this.below = new Tree(root, room);
    this.element = h("li", {}, h("div", { class: "child" }, this.title, this.#state), this.#result, this.#question, this.#problem, this.below.element);
    void keepTrying(() => this.#watch(id), root.options.signal, this.#problem);
  }

  /** @param {string} id */
  async #watch(id) {
    const { options, relayed } = this.root;
    for (let shown = ""; ; await pause(POLL_MILLISECONDS)) {
      const task = await findTask(id, options);
      if (!task) return fill(this.#state, h("span", { class: "muted" }, "Not on the server"));
      this.below.show(task.children);
      const { state, timestamp } = task.status;
      const asks = isInterrupted(state) && relayed() !== id;
      if (shown === (shown = `${state} ${timestamp} ${asks}`)) continue;
      const whole = asks || isTerminal(state) ? await readTask(`${taskPath(task, options.all)}?historyLength=0`, options) : null;
      fill(this.title, h("span", { class: "name" }, task.agent), titleOf(task));
      fill(this.#state, badge(state));
      this.#ask(task, asks ? whole?.status : undefined);
      if (whole && isTerminal(state)) return fill(this.#result, ...result(whole));
    }
  }

  /**
   * @param {Summary} task
   * @param {Status | undefined} status
   */
  #ask(task, status) {
    const { session } = this.root;
    const question = status && questionOf(task, status);
    const isMine = question && mayAnswer(session, task, status);
    if (isMine && !this.#composer) {
      this.#composer = new Composer(session, task.id, async (message, question) => void (await send(task.agent, message, question)));
      this.#question.after(this.#composer.element);
    }
    this.#composer?.invite(isMine ? { placeholder: `Answer ${task.agent}`, questions: [question] } : { placeholder: "" });
    fill(this.#question, question && drawQuestion(task, status, (isMine && this.#composer?.choose) || null));
  }
}
