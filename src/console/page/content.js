// Shows the parts of a message or an artifact. However much they hold, the page gets a bounded amount.

import { fill, h } from "./dom.js";
import { fetchButton, save } from "./downloads.js";
import { Block, kindOf } from "./parts.js";

const SHOWN_BLOCKS = 50;

/** @typedef {import("./downloads.js").Progress} Progress */

export class Content {
  element = h("div", { class: "content" });
  /** @type {Block[]} */
  #blocks = [];
  #note = h("p", { class: "cut muted" }, "Only the end is shown here. ", fetchButton("Download all of it", "link", (onProgress) => this.download(onProgress)));

  /**
   * @param {string} name What a download is called, unless a part has a file name.
   * @param {{source?: import("./downloads.js").Source, mayBeMarkdown?: boolean, isMarkdown?: boolean, isArtifact?: boolean}} style
   */
  constructor(name, { source, mayBeMarkdown = false, isMarkdown = false, isArtifact = Boolean(source) } = {}) {
    this.name = name;
    this.source = source;
    this.mayBeMarkdown = mayBeMarkdown;
    this.isMarkdown = isMarkdown;
    this.isArtifact = isArtifact;
  }

  get bytes() {
    return this.#blocks.reduce((sum, block) => sum + block.bytes, 0);
  }

  /** Otherwise each of its files is downloaded by itself. */
  get isOneFile() {
    const [first] = this.#blocks;
    const isPiece = (/** @type {Block} */ block) => !block.filename && block.mediaType === first.mediaType;
    return this.#blocks.every((block) => block.kind !== "url" && (this.#blocks.length === 1 || isPiece(block)));
  }

  /**
   * @param {Part[]} parts
   * @param {boolean} areChunks Whether the first goes on from what is there.
   */
  add(parts = [], areChunks = false) {
    for (const part of parts) {
      const last = this.#blocks.at(-1);
      if (last?.goesOnWith(part, areChunks && part === parts[0], this.isArtifact)) last.add(part);
      else if (part.text !== "" || part.filename) this.#blocks.push(new Block(part, this));
    }
    return this;
  }

  draw() {
    const shown = this.#blocks.slice(-SHOWN_BLOCKS);
    const elements = shown.map((block) => block.draw(this.#blocks.length === 1 && this.isArtifact));
    if (shown.length < this.#blocks.length || shown.some((block) => block.isCut)) elements.unshift(this.#note);
    // An element that is put in again loses its scroll position.
    const { children } = this.element;
    if (elements.length !== children.length || elements.some((element, index) => element !== children[index])) {
      fill(this.element, ...elements);
    }
    return this.element;
  }

  /** @param {Progress} onProgress */
  async download(onProgress) {
    const lines = (/** @type {Block} */ block) => (block === this.#blocks.at(-1) || block.tail.endsWith("\n") ? block.pieces : [...block.pieces, "\n"]);
    const content = this.source ? await this.source.bytes(onProgress) : new Blob(this.#blocks.flatMap(lines));
    save((this.isOneFile && this.#blocks[0]?.filename) || this.name, content);
  }

  /**
   * @param {Block} block
   * @param {Progress} onProgress
   * @returns {Promise<Blob>}
   */
  async bytesOf(block, onProgress) {
    const { source } = this;
    if (!source) return new Blob(block.pieces);
    if (block.kind === "url") return source.bytes(onProgress, block.tail);
    if (this.#blocks.length === 1) return source.bytes(onProgress);
    // A stream's chunks do not tell which of the stored parts they became, so the file is looked up among those.
    const stored = new Content(this.name, { isArtifact: true }).add(await source.parts(onProgress));
    const namesakes = (/** @type {Content} */ content) => content.#blocks.filter(({ filename }) => filename === block.filename);
    const [mine, theirs] = [namesakes(this), namesakes(stored)];
    const twin = mine.length === theirs.length && theirs[mine.indexOf(block)];
    if (!twin) throw new Error("The artifact has changed on the server. Reload the page.");
    return twin.kind === "url" && source.owns(twin.tail) ? source.bytes(onProgress, twin.tail) : new Blob(twin.pieces);
  }
}

/**
 * @param {Message} message
 * @param {string} author
 * @param {boolean} isExact It may hold a command or a change, in which every space counts.
 */
export function bubble(message, author, isExact = false) {
  const isUsers = message.role === "ROLE_USER";
  const parts = message.parts ?? [];
  // An agent's data beside a sentence says the same for programs, so it starts folded.
  const foldsData = !isUsers && parts.some((part) => part.text);
  const folded = parts.filter((part) => foldsData && kindOf(part) === "data");
  const open = parts.filter((part) => !folded.includes(part));
  const details = h("details", {}, h("summary", {}, "Details"), new Content("data.json").add(folded).draw());
  return h(
    "article",
    { class: `message ${isUsers ? "from-user" : "from-agent"}${isExact ? " exact" : ""}` },
    h("h3", {}, author),
    h("div", { class: "bubble" }, new Content("message", { mayBeMarkdown: !isUsers && !isExact }).add(open).draw(), folded.length > 0 && details),
  );
}

/**
 * An exchange that has left no task.
 * @param {Message} written
 * @param {Message} reply
 * @param {string} agent
 */
export function bareReply(written, reply, agent) {
  const hint = h("p", { class: "hint muted" }, "This reply made no task, so it is not kept. It goes when you leave or reload.");
  return h("div", { class: "stack" }, bubble({ ...written, role: "ROLE_USER" }, "You"), bubble(reply, agent), hint);
}
