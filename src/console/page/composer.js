// The box in which the user writes a message and attaches files.

import { Refusal, newId } from "./api.js";
import { button, fill, h } from "./dom.js";
import { draftFor, keepDraft } from "./drafts.js";
import { explain, size } from "./format.js";

/** What a request needs beside its text and its files. */
const ENVELOPE_BYTES = 2000;

/**
 * @param {File} file
 * @returns {Promise<Part>}
 */
function filePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.onload = () => {
      const url = String(reader.result);
      const raw = file.size > 0 ? url.slice(url.lastIndexOf(",") + 1) : "";
      resolve({ raw, filename: file.name, mediaType: file.type || "application/octet-stream" });
    };
    reader.readAsDataURL(file);
  });
}

/** @typedef {(message: Message, question: Question | null) => Promise<void>} Deliver */

export class Composer {
  #text = h("textarea", { rows: "2", "aria-label": "Message" });
  #picker = h("input", { type: "file", multiple: "", hidden: "" });
  #attached = h("div", { class: "attached" });
  #problem = h("p", { class: "problem", role: "alert" });
  #send = h("button", { class: "primary" }, "Send");
  #isSending = false;
  #isOpen = true;
  /** @type {Question | null} */
  #question = null;

  /**
   * @param {Session} session
   * @param {string} draftKey
   * @param {Deliver} deliver
   * @param {() => Message} place Says where a message belongs that answers no question.
   */
  constructor(session, draftKey, deliver, place = () => ({})) {
    this.session = session;
    this.draftKey = draftKey;
    this.deliver = deliver;
    this.place = place;
    const attach = button("Attach files", "quiet", () => this.#picker.click());
    const keys = h("span", { class: "keys muted" }, "Enter sends · Shift+Enter breaks the line");
    const row = h("div", { class: "actions" }, attach, this.#picker, keys, this.#send);
    this.element = h("form", { class: "composer" }, this.#problem, h("div", { class: "card" }, this.#text, this.#attached, row));
    this.#draw();

    this.#text.addEventListener("input", () => this.#change({ text: this.#text.value }));
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) void this.#submit();
    });
    this.#picker.addEventListener("change", () => {
      this.#attach(this.#picker.files);
      this.#picker.value = "";
    });
    // A spreadsheet's cells come as text and as an image, and the text is meant.
    this.#text.addEventListener("paste", ({ clipboardData }) => clipboardData?.getData("text/plain") || this.#attach(clipboardData?.files));
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#submit();
    });
  }

  /**
   * Attaches the files that are dropped on `area`.
   * @param {HTMLElement} area
   * @param {AbortSignal} signal
   */
  takeDrops(area, signal) {
    const onDrag = (/** @type {DragEvent} */ event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") this.#attach(event.dataTransfer.files);
    };
    area.addEventListener("dragover", onDrag, { signal });
    area.addEventListener("drop", onDrag, { signal });
  }

  /**
   * The user can always write. `isOpen` says whether the message can go now, and `question` what it would answer.
   * @param {string} placeholder
   * @param {boolean} isOpen
   * @param {Question | null} question
   */
  invite(placeholder, isOpen, question = null) {
    if (isOpen && !this.#isOpen) fill(this.#problem);
    this.#text.placeholder = placeholder;
    [this.#isOpen, this.#question] = [isOpen, question];
    this.#draw();
  }

  /** @param {string} [text] */
  focus(text) {
    if (text !== undefined) this.#change({ text });
    this.#text.focus();
  }

  /** @param {FileList | null | undefined} files */
  #attach(files) {
    if (!files?.length) return;
    this.#change({ files: [...draftFor(this.draftKey).files, ...files] });
    fill(this.#problem, this.#excess());
  }

  /** @param {Partial<Draft>} changes */
  #change(changes) {
    const draft = draftFor(this.draftKey);
    keepDraft(this.draftKey, { ...draft, answers: draft.answers ?? this.#question, messageId: newId(), tried: undefined, ...changes });
    fill(this.#problem);
    this.#draw();
  }

  #draw() {
    const { text, files } = draftFor(this.draftKey);
    if (this.#text.value !== text) this.#text.value = text;
    const chip = (/** @type {File} */ file) => {
      const remove = button(`${file.name} · ${size(file.size)} ✕`, "tag", () => {
        this.#change({ files: files.filter((other) => other !== file) });
        this.focus();
      });
      remove.setAttribute("aria-label", `Remove ${file.name}`);
      return remove;
    };
    fill(this.#attached, ...files.map(chip));
    this.#send.textContent = this.#isSending ? "Sending…" : "Send";
    this.#send.disabled = this.#isSending || !this.#isOpen;
  }

  /** Says so if the server would refuse the draft for its size. Files travel as base64. */
  #excess() {
    const { text, files } = draftFor(this.draftKey);
    const room = ((this.session.maxRequestBytes - ENVELOPE_BYTES - new Blob([text]).size) * 3) / 4;
    const fits = files.reduce((sum, file) => sum + file.size, 0) <= room;
    return !fits && `This is too large. The server takes about ${size((this.session.maxRequestBytes * 3) / 4)} of files in one message.`;
  }

  async #submit() {
    const sent = draftFor(this.draftKey);
    if (this.#isSending || (!sent.text.trim() && sent.files.length === 0)) return;
    if (!sent.tried && sent.answers && JSON.stringify(sent.answers) !== JSON.stringify(this.#question)) {
      this.#change({ answers: this.#question });
      const next = this.#question ? "to answer the new question with it" : "to start a new task with it";
      return fill(this.#problem, `The question that you were answering has closed, so nothing was sent. Send again ${next}.`);
    }
    const hindrance = this.#isOpen ? this.#excess() : this.#text.placeholder;
    fill(this.#problem, hindrance);
    if (hindrance) return;
    // A send whose response was lost may have changed the conversation, and its repeat must still be the same request.
    const { question, place } = sent.tried ?? { question: this.#question, place: this.#question ? {} : this.place() };
    keepDraft(this.draftKey, { ...sent, tried: { question, place } });
    this.#isSending = true;
    this.#draw();
    try {
      const parts = [...(sent.text ? [{ text: sent.text }] : []), ...(await Promise.all(sent.files.map(filePart)))];
      await this.deliver({ parts, messageId: sent.messageId, ...place }, question);
      // What has been written meanwhile is the next message.
      const { text, files } = draftFor(this.draftKey);
      const rest = text.startsWith(sent.text) ? text.slice(sent.text.length) : text;
      this.#change({ text: rest, files: files.filter((file) => !sent.files.includes(file)), answers: null });
      this.element.dispatchEvent(new Event("sent"));
    } catch (error) {
      if (error instanceof Refusal && error.status < 500) keepDraft(this.draftKey, { ...draftFor(this.draftKey), tried: undefined });
      fill(this.#problem, explain(error));
    } finally {
      this.#isSending = false;
      this.#draw();
    }
  }
}
