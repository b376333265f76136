// One task's part of a conversation: its messages, its artifacts as they grow, and its status.

import { Content, bubble } from "./content.js";
import { fill, h } from "./dom.js";
import { fetchButton } from "./downloads.js";
import { STATES, isInterrupted, isTerminal, size } from "./format.js";
import { choicesIn, drawQuestion, questionBubble } from "./question.js";

const PARTIAL_KEY = "a2ad.partial";

class ArtifactCard {
  #mark = h("span", { class: "tag partial", hidden: "", title: "The task ended before this was finished" }, "Partial");
  #size = h("span", { class: "muted" });

  /**
   * @param {Artifact} artifact
   * @param {import("./downloads.js").Source} source
   * @param {boolean} isMarkdown
   */
  constructor(artifact, source, isMarkdown) {
    const name = artifact.name || artifact.artifactId;
    this.content = new Content(name, { source, isMarkdown, mayBeMarkdown: !artifact.metadata?.["a2ad.stderr"] }).add(artifact.parts);
    this.save = fetchButton("Download", "quiet", (onProgress) => this.content.download(onProgress));
    this.save.firstElementChild?.setAttribute("aria-label", `Download ${name}`);
    this.element = h(
      "div",
      { class: "artifact card", role: "group", "aria-label": `Artifact ${name}` },
      h("header", {}, h("h3", {}, name), this.#mark, this.#size, this.save),
      artifact.description && h("p", { class: "description muted" }, artifact.description),
      this.content.element,
    );
    if (artifact.metadata?.[PARTIAL_KEY]) this.markPartial();
  }

  markPartial() {
    this.#mark.hidden = false;
  }

  draw() {
    this.content.draw();
    this.save.hidden = this.#size.hidden = !this.content.isOneFile;
    fill(this.#size, size(this.content.bytes));
  }
}

/** Events only change the data. `draw` then brings the page up to date, once for any number of them. */
export class Thread {
  /** The messages, with the artifacts that came between them. */
  history = h("div", { class: "stack" }, h("p", { class: "progress" }, "Loading…"));
  #artifacts = h("div", { class: "stack" });
  #ending = h("div", { class: "stack", "aria-live": "polite" });
  /** What has come since the last message. */
  latest = h("div", { class: "stack" }, this.#artifacts, this.#ending);
  /** What to call the author of the first message, if that is not the task's caller. */
  sender = "";

  /** @type {Map<string, ArtifactCard>} */
  #cards = new Map();
  /** @type {Set<ArtifactCard>} */
  #grown = new Set();
  /** The timestamp of the status that is shown. */
  #drawnStatus = "";
  /** Tells one snapshot from another, if the last event was one. */
  #snapshot = "";
  /** The server has sent the task, and not only its summary. */
  isLoaded = false;
  /** @type {{message: Message, askedAt: string} | undefined} */
  #answer;

  /**
   * @param {Summary} task
   * @param {object} hooks
   * @param {string} hooks.user
   * @param {boolean} hooks.writesMarkdown The agent's protocol defines its `output` as Markdown.
   * @param {(artifactId: string) => import("./downloads.js").Source} hooks.source
   * @param {() => Promise<ArtifactPlace[]>} hooks.places
   * @param {(status: Status) => import("./question.js").Choose | null} hooks.chooser
   */
  constructor(task, hooks) {
    this.task = task;
    this.status = task.status;
    this.hooks = hooks;
  }

  /** @param {StreamResponse} event */
  async take({ task, statusUpdate, artifactUpdate }) {
    // A poll mostly brings what is shown already.
    const snapshot = !task ? "" : JSON.stringify([task.status, task.history?.length, task.artifacts?.map((one) => JSON.stringify(one).length)]);
    if (task && snapshot !== this.#snapshot) await this.#startOver(task);
    this.#snapshot = snapshot;
    if (artifactUpdate) this.#takeArtifact(artifactUpdate.artifact, artifactUpdate.append);
    const status = (task ?? statusUpdate)?.status;
    if (!status) return;
    [this.status, this.isLoaded] = [status, true];
    const partial = status.message?.metadata?.[PARTIAL_KEY];
    for (const id of Array.isArray(partial) ? partial : []) this.#cards.get(id)?.markPartial();
  }

  /** @param {Task} task */
  async #startOver({ history = [], artifacts = [], status }) {
    // An open question is drawn last, below the artifacts.
    const past = history.filter((message) => message.messageId !== status.message?.messageId);
    const places = past.length > 1 && artifacts.length > 0 ? await this.hooks.places() : [];
    const messages = past.map((message, index) => this.#bubble(message, past[index - 1]));
    fill(this.history, ...messages);
    this.#cards.clear();
    fill(this.#artifacts);
    for (const artifact of artifacts) this.#takeArtifact(artifact);
    for (const { artifactId, messagesBefore } of places) {
      const card = this.#cards.get(artifactId);
      if (card) messages[messagesBefore]?.before(card.element);
    }
  }

  /**
   * @param {Message} message
   * @param {Message | undefined} before
   */
  #bubble(message, before) {
    if (message.role !== "ROLE_USER") return questionBubble(message, this.task.agent);
    const { caller = this.task.caller, agent } = Object(message.metadata?.["a2ad.answeredBy"]);
    const isUser = caller === this.hooks.user;
    const author = agent ? `Answered by the agent ${agent}` : isUser ? "You" : before ? `Answered by ${caller}` : caller;
    const chosen = message.parts?.length === 1 && choicesIn(before).find(({ optionId }) => optionId === message.parts?.[0].text);
    return bubble(chosen ? { ...message, parts: [{ text: chosen.name }] } : message, (!before && this.sender) || author);
  }

  /** For an approver, who cannot see how the task goes on. */
  withdraw() {
    [this.#snapshot, this.#drawnStatus] = ["", ""];
    const question = this.isLoaded && this.status.message;
    const answer = this.#answer?.askedAt === this.status.timestamp && this.#answer.message;
    const note = h("p", { class: "hint muted" }, `${answer ? "Your answer was taken. " : ""}This task no longer waits for you.`);
    fill(this.#ending, question && questionBubble(question, this.task.agent), question && answer && this.#bubble(answer, question), note);
  }

  /**
   * Adds the approver's own answer to that.
   * @param {Message} message
   * @param {Question} question
   */
  showAnswer(message, { askedAt }) {
    this.#answer = { message: { ...message, role: "ROLE_USER", metadata: { "a2ad.answeredBy": { caller: this.hooks.user } } }, askedAt };
    if (askedAt === this.status.timestamp && !this.#drawnStatus) this.withdraw();
  }

  /** @param {Artifact} artifact */
  #takeArtifact(artifact, append = false) {
    let card = this.#cards.get(artifact.artifactId);
    if (card && append) {
      card.content.add(artifact.parts, true);
    } else {
      const old = card;
      card = new ArtifactCard(artifact, this.hooks.source(artifact.artifactId), this.hooks.writesMarkdown && artifact.artifactId === "output");
      this.#cards.set(artifact.artifactId, card);
      if (old) this.#grown.delete(old);
      // One that is replaced after a later message moves behind that message.
      if (old?.element.parentElement === this.#artifacts) old.element.replaceWith(card.element);
      else this.#artifacts.append(card.element);
      old?.element.remove();
    }
    this.#grown.add(card);
  }

  draw() {
    for (const card of this.#grown) card.draw();
    this.#grown.clear();
    if (!this.isLoaded || this.#drawnStatus === this.status.timestamp) return;
    this.#drawnStatus = this.status.timestamp;
    fill(this.#ending, this.#drawStatus());
  }

  #drawStatus() {
    const { state, message } = this.status;
    if (isInterrupted(state)) return drawQuestion(this.task, this.status, this.hooks.chooser(this.status));
    const code = message?.metadata?.["a2ad.exitCode"];
    if (state === "TASK_STATE_COMPLETED" && !code) return message && bubble(message, this.task.agent);
    if (!isTerminal(state)) {
      const words = new Content("status").add(message?.parts?.filter((part) => part.text)).draw();
      return h("div", { class: "progress" }, words.firstChild ? words : `${STATES[state]}…`);
    }
    const reason = message?.metadata?.["a2ad.reason"];
    const labels = [typeof reason === "string" && `reason: ${reason}`, typeof code === "number" && `exit code ${code}`];
    const tags = labels.map((label) => label && h("span", { class: "tag" }, label));
    const explanation = new Content("status").add(message?.parts).draw();
    return h("div", { class: "ending", "data-state": state }, h("h3", {}, STATES[state], ...tags), explanation);
  }
}
