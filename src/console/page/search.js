// Gathers the conversations that match the filters and the search, a bounded stretch at a time.

import { findTask, listTasks, read } from "./api.js";
import { conversationKey } from "./format.js";
import { listStarted } from "./started.js";

const PAGE_SIZE = 25;
/** One step reads on through this many pages, if they are short because a long conversation fills them. */
const PAGES_IN_STEP = 5;
const UUID = /^[0-9a-f-]{36}$/i;

export class Search {
  /** Those that an id has found, and then the others, most recently changed first. */
  conversations = /** @type {Found[]} */ ([]);
  /** How many tasks have been read, of how many. */
  read = 0;
  total = 0;
  #steps = 0;
  #nextPageToken = "";
  /** Stands for the state of the store that the results are from. */
  #version = "";

  /**
   * @param {Session} session
   * @param {Record<string, string>} filters
   * @param {string} words
   * @param {{all: boolean, signal: AbortSignal}} options
   */
  constructor(session, filters, words, options) {
    this.session = session;
    this.filters = filters;
    this.words = words;
    this.options = options;
  }

  get hasMore() {
    return this.#nextPageToken !== "";
  }

  async more() {
    if (!this.hasMore) return;
    await this.#step();
    this.#steps++;
  }

  /** Starts over if any task has come, changed or gone, and reads as far as before. */
  async update() {
    const { agent, caller } = this.filters;
    const version = this.session.listsNeedContext ? "" : JSON.stringify(await listTasks({ agent, caller, pageSize: "1" }, this.options));
    if (version && version === this.#version) return;
    const fresh = new Search(this.session, this.filters, this.words, this.options);
    fresh.#add(await this.#findById());
    do await fresh.#step();
    while (++fresh.#steps < this.#steps && fresh.hasMore);
    [this.conversations, this.read, this.total] = [fresh.conversations, fresh.read, fresh.total];
    [this.#steps, this.#nextPageToken, this.#version] = [fresh.#steps, fresh.#nextPageToken, version];
  }

  async #step() {
    const wanted = this.conversations.length + PAGE_SIZE;
    for (let pages = this.words ? 1 : PAGES_IN_STEP; pages > 0 && this.conversations.length < wanted; pages--) {
      const query = { ...this.filters, words: this.words, pageSize: String(PAGE_SIZE), pageToken: this.#nextPageToken };
      const page = await (this.session.listsNeedContext ? listStarted(query, this.options.signal) : this.#page(query));
      this.#add(page.conversations);
      [this.read, this.total, this.#nextPageToken] = [this.read + page.tasksRead, page.totalTasks, page.nextPageToken];
      if (!this.hasMore) return;
    }
  }

  /** A task's or a context's id finds it at any age. */
  async #findById() {
    if (!this.words || new Blob([this.words]).size > 256 || /\p{Cc}/u.test(this.words)) return [];
    const found = (await this.#page({ ...this.filters, contextId: this.words })).conversations;
    const task = UUID.test(this.words) ? await findTask(this.words.toLowerCase(), this.options) : null;
    if (!task) return found;
    const page = await this.#page({ agent: task.agent, contextId: task.contextId, caller: this.options.all ? task.caller : "" });
    return [...page.conversations.map((one) => ({ ...one, match: task })), ...found];
  }

  /**
   * @param {Record<string, string>} query
   * @returns {Promise<FoundPage>}
   */
  #page(query) {
    return read(`@a2ad/conversations?${new URLSearchParams(query)}`, this.options);
  }

  /** @param {Found[]} found A filter can find one conversation again by an older task. */
  #add(found) {
    const known = new Set(this.conversations.map(({ first }) => conversationKey(first)));
    for (const one of found.filter(({ first }) => !known.has(conversationKey(first)) && known.add(conversationKey(first)))) this.conversations.push(one);
  }
}
