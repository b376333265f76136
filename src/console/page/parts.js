// One part of a message or an artifact, or a run of chunks that make one text or one file.

import { fill, h } from "./dom.js";
import { fetchButton, save } from "./downloads.js";
import { size } from "./format.js";
import { Text } from "./text.js";

const SHOWN_CHARACTERS = 50_000;
/** SVG is left out, because it can hold scripts. */
const IMAGE = /^image\/(png|jpeg|gif|webp|avif|bmp)(;|$)/i;
const encoder = new TextEncoder();

/**
 * @typedef {object} Holder What a block needs of the content that it is in.
 * @property {string} name
 * @property {boolean} mayBeMarkdown
 * @property {boolean} isMarkdown Its prose is known to be.
 * @property {import("./downloads.js").Source} [source] Set if the server can give its bytes.
 * @property {(block: Block, onProgress: import("./downloads.js").Progress) => Promise<Blob>} bytesOf
 */

/** @param {string} base64 */
function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** @param {Part} part */
export const kindOf = (part) => /** @type {const} */ (["text", "raw", "url"]).find((kind) => kind in part) ?? "data";

export class Block {
  /** Its content, unless the server has that and the page has no use for it. */
  pieces = /** @type {BlobPart[]} */ ([]);
  bytes = 0;
  /** The end of the text. It is cut when it is drawn, or when it has grown to twice its size. */
  tail = "";
  isCut = false;
  #isDrawn = false;
  /** @type {Text | undefined} */
  #text;
  #caption = h("p", { class: "muted" });
  #size = h("span");
  #element = h("div");

  /**
   * @param {Part} first
   * @param {Holder} holder
   */
  constructor(first, holder) {
    this.holder = holder;
    /** @type {ReturnType<typeof kindOf>} */
    this.kind = kindOf(first);
    this.filename = first.filename ?? "";
    this.mediaType = first.mediaType ?? "";
    this.add(first);
  }

  /**
   * Whether `part` is more of the same. A file's name and type come with its first chunk, and may be repeated.
   * @param {Part} part
   * @param {boolean} isChunk It has come as the next piece of a stream, and not as a part by itself.
   * @param {boolean} isInArtifact In a message, two files may have one name.
   */
  goesOnWith(part, isChunk, isInArtifact) {
    const [kind, filename, mediaType] = [kindOf(part), part.filename ?? "", part.mediaType ?? ""];
    if (![kind, this.kind].every((kind) => kind === "text" || kind === "raw")) return false;
    if (![this.filename, ""].includes(filename) || ![this.mediaType, ""].includes(mediaType)) return false;
    // A program's output comes as text where it is UTF-8, and as bytes elsewhere. Text after an image is its caption.
    if (kind !== this.kind) return isChunk && !IMAGE.test(this.mediaType);
    if (filename) return isInArtifact;
    if (kind === "raw") return isChunk || !mediaType;
    return isChunk || this.tail.endsWith("\n") || (!this.filename && Boolean(part.text?.startsWith("\n")));
  }

  /** @param {Part} part */
  add(part) {
    this.#isDrawn = false;
    if (part.raw !== undefined) this.kind = "raw";
    // A JSON file brings its own text, which has the order of its keys and the spelling of its numbers.
    const source = part.metadata?.["a2ad.text"];
    const text = () => part.text ?? part.url ?? (typeof source === "string" ? source : `${JSON.stringify(part.data, null, 2)}\n`);
    const piece = part.raw === undefined ? text() : decode(part.raw);
    if (!this.holder.source || IMAGE.test(this.mediaType)) this.pieces.push(piece);
    this.bytes += (typeof piece === "string" ? encoder.encode(piece) : piece).length;
    if (typeof piece === "string") this.tail += piece;
    if (this.tail.length > 2 * SHOWN_CHARACTERS) this.#cut();
  }

  #cut() {
    if (this.tail.length <= SHOWN_CHARACTERS) return;
    this.tail = this.tail.slice(-SHOWN_CHARACTERS).replace(/^.{0,200}\n/, "");
    this.isCut = this.kind !== "raw";
  }

  /** @param {boolean} hasDownload Otherwise a named text needs one of its own. */
  draw(hasDownload) {
    this.#caption.hidden = hasDownload || !this.filename;
    if (this.#isDrawn) return this.#element;
    this.#isDrawn = true;
    fill(this.#size, size(this.bytes));
    if (this.kind === "url") this.#drawLink();
    else if (this.kind === "raw") this.#drawFile(this.pieces);
    else this.#drawText(this.kind);
    return this.#element;
  }

  /** @type {(label: string, style: string) => HTMLElement} */
  #download(label, style) {
    return fetchButton(label, style, async (onProgress) => save(this.filename || this.holder.name, await this.holder.bytesOf(this, onProgress)));
  }

  /** @param {"text" | "data"} kind */
  #drawText(kind) {
    this.#cut();
    if (!this.#text) {
      const isProse = kind === "text" && !this.filename && /^(text\/plain|$)/i.test(this.mediaType);
      const isDeclared = /^text\/(x-)?markdown/i.test(this.mediaType) || (this.holder.isMarkdown && isProse && !this.mediaType);
      const view = !this.holder.mayBeMarkdown || this.isCut ? "plain" : isDeclared ? "formatted" : isProse ? "guessed" : "plain";
      this.#text = new Text(kind, view, () => (this.isCut ? this.holder.bytesOf(this, () => {}).then((blob) => blob.text()) : null));
      if (this.filename) fill(this.#caption, this.#download(this.filename, "link"), " ", this.#size);
      fill(this.#element, this.#caption, this.#text.element);
    }
    this.#text.update(this.tail);
  }

  /** @param {BlobPart[]} pieces Those of an image. */
  #drawFile(pieces) {
    this.isCut = false;
    const name = this.filename || "file";
    if (!this.#element.classList.contains("file")) {
      this.#element.className = "file";
      fill(this.#element, h("p", {}, this.#download(name, "link"), " ", h("span", { class: "muted" }, this.mediaType && `${this.mediaType} · `, this.#size)));
    }
    if (!IMAGE.test(this.mediaType)) return;
    const image = h("img", { src: URL.createObjectURL(new Blob(pieces, { type: this.mediaType })), alt: name });
    for (const event of ["load", "error"]) image.addEventListener(event, () => URL.revokeObjectURL(image.src));
    this.#element.querySelector("img")?.remove();
    this.#element.prepend(image);
  }

  #drawLink() {
    if (!this.holder.source?.owns(this.tail)) {
      const attributes = { href: this.tail, target: "_blank", rel: "noopener noreferrer" };
      return fill(this.#element, h("div", { class: "file" }, /^https?:\/\//i.test(this.tail) ? h("a", attributes, this.tail) : this.tail));
    }
    const show = async (/** @type {import("./downloads.js").Progress} */ onProgress) => {
      const blob = await this.holder.bytesOf(this, onProgress);
      fill(this.#size, size(blob.size));
      this.#drawFile([blob]);
    };
    const start = IMAGE.test(this.mediaType) ? fetchButton("Show the image", "", show) : this.#download(`Download ${this.filename || "it"}`, "");
    fill(this.#element, h("p", { class: "large" }, start, " ", h("span", { class: "muted" }, "It is too large to come with the task.")));
  }
}
