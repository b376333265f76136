// One task's part of a conversation: its messages, its artifacts as they grow, and its status.

import { Content, bubble } from "./content.js";
import { button, fill, h } from "./dom.js";
import { STATES, isInterrupted, isTerminal, size } from "./format.js";
import { choicesIn, drawQuestion } from "./question.js";

const PARTIAL_KEY = "a2ad.partial";

class ArtifactCard {
  #mark = h("span", { class: "tag partial", hidden: "", title: "The task ended before this was finished" }, "Partial");
  #size = h("span", { class: "muted" });

  /**
   * @param {Artifact} artifact
   * @param {import("./content.js").Fetcher} fetcher
   */
  constructor(artifact, fetcher) {
    const name = artifact.name || artifact.artifactId;
    this.content = new Content(name, { fetcher, mayBeMarkdown: !artifact.metadata?.["a2ad.stderr"] }).add(artifact.parts);
    this.save = button("Download", "quiet", () => this.content.download());
    this.save.setAttribute("aria-label", `Download ${name}`);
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
  #history = h("div", { class: "stack" }, h("p", { class: "progress" }, "Loading…"));
  #artifacts = h("div", { class: "stack" });
  #ending = h("div", { class: "stack", "aria-live": "polite" });
  element = h("div", { class: "stack" }, this.#history, this.#artifacts, this.#ending);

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

  /**
   * @param {Summary} task
   * @param {object} hooks
   * @param {string} hooks.owner What to call the task's client.
   * @param {import("./content.js").Fetcher} hooks.fetcher
   * @param {(() => void) | null} hooks.onAnswered Null if this user may not answer.
   */
  constructor(task, hooks) {
    this.task = task;
    this.status = task.status;
    this.hooks = hooks;
  }

  /** @param {StreamResponse} event */
  take({ task, statusUpdate, artifactUpdate }) {
    // A poll mostly brings what is shown already.
    const snapshot = !task ? "" : JSON.stringify([task.status, task.history?.length, task.artifacts?.map((one) => JSON.stringify(one).length)]);
    if (task && snapshot !== this.#snapshot) this.#startOver(task);
    this.#snapshot = snapshot;
    if (artifactUpdate) this.#takeArtifact(artifactUpdate.artifact, artifactUpdate.append);
    const status = (task ?? statusUpdate)?.status;
    if (!status) return;
    [this.status, this.isLoaded] = [status, true];
    const partial = status.message?.metadata?.[PARTIAL_KEY];
    for (const id of Array.isArray(partial) ? partial : []) this.#cards.get(id)?.markPartial();
  }

  /** @param {Task} task */
  #startOver({ history = [], artifacts = [], status }) {
    // An open question is drawn last, below the artifacts.
    const past = history.filter((message) => message.messageId !== status.message?.messageId);
    const draw = (/** @type {Message} */ message, /** @type {number} */ index) => {
      if (message.role !== "ROLE_USER") return bubble(message, this.task.agent, choicesIn(message).length > 0);
      const chosen = message.parts?.length === 1 && choicesIn(past[index - 1]).find(({ optionId }) => optionId === message.parts?.[0].text);
      return bubble(chosen ? { ...message, parts: [{ text: chosen.name }] } : message, this.hooks.owner);
    };
    fill(this.#history, ...past.map(draw));
    this.#cards.clear();
    fill(this.#artifacts);
    for (const artifact of artifacts) this.#takeArtifact(artifact);
  }

  /** @param {Artifact} artifact */
  #takeArtifact(artifact, append = false) {
    let card = this.#cards.get(artifact.artifactId);
    if (card && append) {
      card.content.add(artifact.parts, true);
    } else {
      const old = card;
      card = new ArtifactCard(artifact, this.hooks.fetcher);
      this.#cards.set(artifact.artifactId, card);
      if (old) {
        this.#grown.delete(old);
        old.element.replaceWith(card.element);
      } else {
        this.#artifacts.append(card.element);
      }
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
    if (isInterrupted(state)) return drawQuestion(this.task, this.status, this.hooks.onAnswered);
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
