// The box in which the user writes a message and attaches files. Every message and every choice goes through it.

import { TOO_LATE, UNSURE, cameTooLate, explainFailure, isSame, isUnsure } from "./answers.js";
import { connection, newId } from "./api.js";
import { button, fill, h } from "./dom.js";
import { draftFor, isBlank, keepDraft } from "./drafts.js";
import { Fields } from "./fields.js";
import { size } from "./format.js";

/** What a request needs beside its text and its files. */
const ENVELOPE_BYTES = 2000;
/** How long the cause of a failed send shows, however soon it is over. */
const CAUSE_MILLISECONDS = 3000;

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

/**
 * @typedef {object} Invitation What the box takes now. The user can write at any time.
 * @property {string} placeholder
 * @property {Question[]} [questions] The open ones that this user may answer. A new draft answers the first.
 * @property {boolean} [takesNew] Whether a message can start a task. If not, the placeholder says why.
 * @property {Schema | null} [schema] The parameters of a new task.
 */

export class Composer {
  #text = h("textarea", { rows: "2", "aria-label": "Message" });
  #picker = h("input", { type: "file", multiple: "", hidden: "" });
  #attached = h("div", { class: "attached" });
  #fields = new Fields();
  #problem = h("p", { class: "problem", role: "alert" });
  #reuse = button("", "reuse", () => this.#redirect());
  #send = h("button", { class: "primary" }, "Send");
  #card = h("div", { class: "card" });
  #isSending = false;
  /** @type {Required<Invitation>} */
  #invitation = { placeholder: "", questions: [], takesNew: false, schema: null };
  /** What became of the last send. It stays until the user goes on. */
  #outcome = "";
  /** Whether to say what keeps the draft from being sent, for as long as something does. */
  #showsHindrance = false;
  /** The question that this box has answered last, or is answering. */
  #answered = /** @type {Question | null} */ (null);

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
    fill(this.#card, this.#fields.element, this.#text, this.#attached, h("div", { class: "actions" }, attach, this.#picker, keys, this.#send));
    this.element = h("form", { class: "composer" }, this.#problem, this.#reuse, this.#card);
    this.#draw();

    this.#text.addEventListener("input", () => this.#change({ text: this.#text.value }));
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      if (!event.repeat) this.element.requestSubmit();
    });
    this.#fields.element.addEventListener("input", () => this.#change({ values: this.#fields.texts }));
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

  /** @param {Invitation} invitation */
  invite({ placeholder, questions = [], takesNew = false, schema = null }) {
    this.#invitation = { placeholder, questions, takesNew, schema };
    this.#draw();
  }

  /** @param {string} [text] */
  focus(text) {
    if (text !== undefined) this.#change({ text });
    this.#text.focus();
  }

  /** @type {import("./question.js").Choose} */
  choose = (message, question) => this.#transmit(async () => message, question);

  /**
   * Says that someone else was first, since a click may be on its way to where the question stood.
   * @param {Question} question
   */
  noteAnswered(question) {
    if (isSame(question, this.#answered) || this.#outcome) return;
    this.#outcome = "The earlier question was already answered elsewhere, or has closed.";
    this.#draw();
  }

  /** @param {FileList | null | undefined} added */
  #attach(added) {
    if (!added?.length) return;
    const draft = draftFor(this.draftKey);
    const files = [...draft.files];
    for (const file of added) {
      const lost = files.findIndex((one) => !(one instanceof File) && one.name === file.name);
      files.splice(lost < 0 ? files.length : lost, 1, file);
    }
    // With its own files back it is the same message, which the server may have taken already.
    const isRestored = files.every((file, index) => file.size === draft.files[index]?.size);
    this.#change(isRestored ? { ...draft, files } : { files });
    this.#showsHindrance = Boolean(this.#excess());
    this.#draw();
  }

  /** The question that the draft is for. That is settled when the writing begins, and no later question takes its place. */
  #target() {
    const draft = draftFor(this.draftKey);
    return isBlank(draft) ? (this.#invitation.questions[0] ?? null) : draft.answers;
  }

  /** @param {Partial<Draft>} changes */
  #change(changes) {
    keepDraft(this.draftKey, { ...draftFor(this.draftKey), answers: this.#target(), messageId: newId(), tried: undefined, ...changes });
    this.#outcome = "";
    this.#draw();
  }

  #redirect() {
    this.#change({ answers: this.#invitation.questions[0] ?? null });
    this.focus();
  }

  /** @param {Question} question */
  #isOpen(question) {
    return this.#invitation.questions.some((open) => isSame(open, question));
  }

  /** Says so if the draft was begun for something else than it would go to now. */
  #mismatch() {
    const target = this.#target();
    if (draftFor(this.draftKey).tried) return "";
    if (target) return this.#isOpen(target) ? "" : TOO_LATE;
    return this.#invitation.questions.length > 0 ? "A question has come since you began to write, so nothing was sent." : "";
  }

  /** Says so if the server would refuse the draft for its size. Files travel as base64. */
  #excess() {
    const { text, files } = draftFor(this.draftKey);
    const room = ((this.session.maxRequestBytes - ENVELOPE_BYTES - new Blob([text]).size) * 3) / 4;
    const fits = files.reduce((sum, file) => sum + file.size, 0) <= room;
    return fits ? "" : `This is too large. The server takes about ${size((this.session.maxRequestBytes * 3) / 4)} of files in one message.`;
  }

  #lostFiles() {
    const lost = draftFor(this.draftKey).files.filter((file) => !(file instanceof File));
    return lost.length > 0 ? "The reload has dropped the files that are marked. Attach them again, or remove them." : "";
  }

  #hindrance() {
    const { placeholder, takesNew } = this.#invitation;
    const hasPlace = takesNew || this.#target() || draftFor(this.draftKey).tried;
    return this.#mismatch() || this.#lostFiles() || this.#excess() || (hasPlace ? "" : placeholder);
  }

  #draw() {
    const draft = draftFor(this.draftKey);
    const { placeholder, questions, takesNew, schema } = this.#invitation;
    if (this.#text.value !== draft.text) this.#text.value = draft.text;
    this.#text.placeholder = placeholder;
    // A box that takes only answers is not needed between questions.
    this.#card.hidden = !placeholder && isBlank(draft);
    this.#fields.show((draft.tried ? draft.tried.question : this.#target()) ? null : schema, draft.values);
    this.#drawFiles(draft.files);
    this.#send.textContent = this.#isSending ? "Sending…" : "Send";
    // A button that is disabled outright loses the focus.
    this.#send.ariaDisabled = String(this.#isSending || !(takesNew || questions.length > 0 || draft.tried));

    const hindrance = this.#showsHindrance ? this.#hindrance() : "";
    this.#showsHindrance = Boolean(hindrance);
    const problem = hindrance || this.#outcome || this.#lostFiles();
    if (this.#problem.textContent !== problem) fill(this.#problem, problem);
    this.#reuse.hidden = !(hindrance && this.#mismatch() && (takesNew || questions.length > 0));
    this.#reuse.textContent = questions.length > 0 ? "Use my text for the open question" : "Use my text for a new task";
  }

  /** @param {Draft["files"]} files */
  #drawFiles(files) {
    const label = (/** @type {Draft["files"][0]} */ file) => `${file.name} · ${file instanceof File ? size(file.size) : "attach it again"} ✕`;
    if (this.#attached.textContent === files.map(label).join("")) return;
    const chips = files.map((file, index) => {
      const remove = button(label(file), file instanceof File ? "tag" : "tag partial", () => {
        this.#change({ files: draftFor(this.draftKey).files.toSpliced(index, 1) });
        this.focus();
      });
      remove.setAttribute("aria-label", `Remove ${file.name}`);
      return remove;
    });
    fill(this.#attached, ...chips);
  }

  async #submit() {
    const [sent, values] = [draftFor(this.draftKey), this.#fields.parts];
    if (this.#isSending || (isBlank(sent) && values.length === 0)) return;
    this.#showsHindrance = true;
    if (this.#hindrance()) return this.#draw();
    // A send whose response was lost may have changed the conversation, and its repeat must still be the same request.
    const { question, place } = sent.tried ?? { question: this.#target(), place: this.#target() ? {} : this.place() };
    keepDraft(this.draftKey, { ...sent, tried: { question, place } });
    this.#showsHindrance = false;
    const compose = async () => {
      const files = await Promise.all(sent.files.filter((file) => file instanceof File).map(filePart));
      return { parts: [...(sent.text ? [{ text: sent.text }] : []), ...values, ...files], messageId: sent.messageId, ...place };
    };
    if (!(await this.#transmit(compose, question, sent))) return;
    // What has been written meanwhile is the next message.
    const { text, files } = draftFor(this.draftKey);
    const rest = text.startsWith(sent.text) ? text.slice(sent.text.length) : text;
    this.#change({ text: rest, files: files.filter((file) => !sent.files.includes(file)), answers: null });
    this.element.dispatchEvent(new Event("sent"));
  }

  /**
   * The one way out, for what is typed and what is clicked. An answer names its question, so the server refuses it
   * if that has closed and the page has yet to hear. Gives whether the server has taken the message.
   * @param {() => Promise<Message>} compose
   * @param {Question | null} question
   * @param {Draft} [draft] What the message is made of, unless it is a choice.
   */
  async #transmit(compose, question, draft) {
    if (this.#isSending) return false;
    [this.#isSending, this.#outcome, this.#answered] = [true, "", question];
    this.#draw();
    try {
      await this.deliver(await compose(), question);
      return true;
    } catch (error) {
      if (draft && !isUnsure(error)) keepDraft(this.draftKey, { ...draftFor(this.draftKey), tried: undefined });
      const outcome = question && (await cameTooLate(error, question)) ? TOO_LATE : explainFailure(error);
      this.#outcome = outcome;
      if (isUnsure(error)) setTimeout(() => connection.addEventListener("online", () => this.#dropCause(outcome), { once: true }), CAUSE_MILLISECONDS);
      return false;
    } finally {
      this.#isSending = false;
      this.#draw();
    }
  }

  /** @param {string} outcome It names an outage that is over. */
  #dropCause(outcome) {
    if (this.#outcome === outcome) this.#outcome = UNSURE;
    this.#draw();
  }
}
