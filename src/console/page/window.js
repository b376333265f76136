// The stretch of a conversation that the page has. It has no gaps, and grows at either end.

import { read } from "./api.js";

const PAGE_SIZE = "10";
const LARGEST_PAGE = 100;

export class TaskWindow {
  /** Oldest first. Ids sort by when their tasks were made. */
  tasks = /** @type {Summary[]} */ ([]);
  /** Null if the server no longer has the conversation. */
  facts = /** @type {ConversationFacts | null} */ (null);
  /** One change runs at a time, since each starts from the ends that the last has left. */
  #queue = Promise.resolve();

  /**
   * @param {Summary} task
   * @param {{all: boolean, signal: AbortSignal}} options
   */
  constructor({ agent, contextId, caller }, options) {
    this.query = { agent, contextId, caller: options.all ? caller : "" };
    this.options = options;
  }

  get hasOlder() {
    return Boolean(this.facts && this.facts.first.id < this.tasks[0].id);
  }

  get hasNewer() {
    return Boolean(this.facts && this.facts.last.id > this.#lastId);
  }

  get #lastId() {
    return this.tasks[this.tasks.length - 1].id;
  }

  /** @param {Summary} task The window gets the tasks around it. */
  async open(task) {
    const [earlier, later] = await Promise.all([this.#page({ before: task.id }), this.#page({ from: task.id })]);
    this.add([...earlier.tasks, task, ...later.tasks]);
    this.facts = later.conversation;
  }

  /** @param {Summary[]} tasks */
  add(tasks) {
    const byId = new Map([...this.tasks, ...tasks].map((task) => [task.id, task]));
    this.tasks = [...byId.values()].sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  /** @param {"top" | "bottom"} edge */
  extend(edge) {
    return this.#inTurn(async () => this.add((await this.#page(edge === "top" ? { before: this.tasks[0].id } : { from: this.#lastId })).tasks));
  }

  /** Takes in the tasks that have come or gone. A window that had the newest task goes on to the new ones. */
  update() {
    const shape = (/** @type {ConversationFacts | null} */ facts) => JSON.stringify([facts?.size, facts?.first.id, facts?.last.id]);
    return this.#inTurn(async () => {
      const { conversation } = await this.#page({ from: this.#lastId, pageSize: "1" });
      if (conversation && shape(conversation) !== shape(this.facts)) await this.#readAgain();
      else this.facts = conversation;
    });
  }

  /** A task may turn up in the middle too, from another replica or because it was hidden at first. */
  async #readAgain() {
    const [known, end, reachesEnd] = [new Set(this.tasks), this.#lastId, !this.hasNewer];
    const pageFrom = (/** @type {string} */ from) => this.#page({ from, pageSize: String(LARGEST_PAGE) });
    let page = await pageFrom(this.tasks[0].id);
    // The first page's facts are the oldest, so whatever changes meanwhile is noticed next time.
    const { conversation, tasks } = page;
    while (page.hasMore && tasks[tasks.length - 1].id <= end) {
      page = await pageFrom(tasks[tasks.length - 1].id);
      tasks.push(...page.tasks);
    }
    this.facts = conversation;
    if (!conversation) return;
    const wanted = tasks.filter(({ id }) => reachesEnd || id <= end);
    this.tasks = this.tasks.filter((task) => !known.has(task));
    this.add(wanted.length > 0 ? wanted : [tasks[0] ?? conversation.last]);
  }

  /** @param {() => Promise<void>} change */
  #inTurn(change) {
    const done = this.#queue.then(change);
    this.#queue = done.catch(() => {});
    return done;
  }

  /**
   * @param {Record<string, string>} query
   * @returns {Promise<{conversation: ConversationFacts | null, tasks: Summary[], hasMore: boolean}>}
   */
  #page(query) {
    return read(`@a2ad/conversation?${new URLSearchParams({ ...this.query, pageSize: PAGE_SIZE, ...query })}`, this.options);
  }
}
