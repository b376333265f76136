// The box in which the user writes a message and attaches files.

import { button, fill, h } from "./dom.js";
import { explain, size } from "./format.js";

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

export class Composer {
  #text = h("textarea", { rows: "2", "aria-label": "Message" });
  #picker = h("input", { type: "file", multiple: "", hidden: "" });
  #attached = h("div", { class: "attached" });
  #problem = h("p", { class: "problem", role: "alert" });
  #send = h("button", { class: "primary" }, "Send");
  /** @type {File[]} */
  #files = [];
  #isSending = false;
  #isOpen = true;

  /**
   * @param {string} draftKey Under this the text outlasts a reload.
   * @param {(parts: Part[]) => Promise<void>} deliver
   */
  constructor(draftKey, deliver) {
    this.draftKey = `a2ad-draft-${draftKey}`;
    this.deliver = deliver;
    const attach = button("Attach files", "quiet", () => this.#picker.click());
    const keys = h("span", { class: "keys muted" }, "Enter sends · Shift+Enter breaks the line");
    const row = h("div", { class: "actions" }, attach, this.#picker, keys, this.#send);
    this.element = h("form", { class: "composer" }, this.#problem, h("div", { class: "card" }, this.#text, this.#attached, row));

    this.#text.value = sessionStorage.getItem(this.draftKey) ?? "";
    this.#text.addEventListener("input", () => sessionStorage.setItem(this.draftKey, this.#text.value));
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.element.requestSubmit();
    });
    this.#picker.addEventListener("change", () => {
      this.#setFiles([...this.#files, ...(this.#picker.files ?? [])]);
      this.#picker.value = "";
    });
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#submit();
    });
  }

  /**
   * The user can always write. `isOpen` says whether the message can go now.
   * @param {string} placeholder
   * @param {boolean} isOpen
   */
  invite(placeholder, isOpen) {
    this.#text.placeholder = placeholder;
    this.#isOpen = isOpen;
    this.#send.disabled = !isOpen;
  }

  /** @param {string} [text] */
  focus(text) {
    if (text !== undefined) this.#text.value = text;
    this.#text.focus();
  }

  /** @param {File[]} files */
  #setFiles(files) {
    this.#files = files;
    const chip = (/** @type {File} */ file) => {
      const remove = button(`${file.name} · ${size(file.size)} ✕`, "tag", () => {
        this.#setFiles(this.#files.filter((other) => other !== file));
        this.focus();
      });
      remove.setAttribute("aria-label", `Remove ${file.name}`);
      return remove;
    };
    fill(this.#attached, ...files.map(chip));
  }

  async #submit() {
    const text = this.#text.value;
    if (!text.trim() && this.#files.length === 0) return;
    const parts = async () => [...(text ? [{ text }] : []), ...(await Promise.all(this.#files.map(filePart)))];
    if (!(await this.send(parts))) return;
    if (this.#text.value === text) this.#text.value = "";
    sessionStorage.removeItem(this.draftKey);
    this.#setFiles([]);
  }

  /**
   * Sends one message at a time, and says whether it went. If not, the reason is shown.
   * @param {() => Promise<Part[]>} parts
   */
  async send(parts) {
    if (this.#isSending || !this.#isOpen) return false;
    this.#isSending = true;
    fill(this.#problem);
    try {
      await this.deliver(await parts());
      return true;
    } catch (error) {
      fill(this.#problem, explain(error));
      return false;
    } finally {
      this.#isSending = false;
    }
  }
}
