// A task as a conversation: its messages, its artifacts as they grow, and its status.

import { Content, bubble } from "./content.js";
import { button, fill, h } from "./dom.js";
import { STATES, isInterrupted, isTerminal, size } from "./format.js";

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
    this.content = new Content(name, fetcher).add(artifact.parts, true);
    this.save = button("Download", "quiet", () => this.content.download());
    this.save.setAttribute("aria-label", `Download ${name}`);
    this.element = h(
      "section",
      { class: "artifact card", "aria-label": `Artifact ${name}` },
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
    this.save.hidden = this.#size.hidden = this.content.isOnlyLinks;
    fill(this.#size, size(this.content.bytes));
  }
}

/**
 * The choices of a request for approval, which `--mode acp` gives as data beside its question.
 * @param {Message | undefined} question
 * @returns {Choice[]}
 */
function choicesIn(question) {
  const lists = (question?.parts ?? []).map((part) => Object(part.data).options);
  const choices = lists.find(Array.isArray) ?? [];
  return choices.filter((choice) => typeof choice?.optionId === "string" && typeof choice.name === "string");
}

/** Events only change the data. `draw` then brings the page up to date, once for any number of them. */
export class Thread {
  #history = h("div", { class: "stack" });
  #artifacts = h("div", { class: "stack" });
  #ending = h("div", { class: "stack", "aria-live": "polite" });
  element = h("div", { class: "stack" }, this.#history, this.#artifacts, this.#ending);

  /** @type {Map<string, ArtifactCard>} */
  #cards = new Map();
  /** @type {Set<ArtifactCard>} */
  #grown = new Set();
  #hasNewStatus = false;

  /**
   * @param {Summary} task
   * @param {object} hooks
   * @param {string} hooks.owner What to call the task's client.
   * @param {import("./content.js").Fetcher} hooks.fetcher
   * @param {((text: string) => void) | null} hooks.answer Null if this user may not.
   */
  constructor(task, hooks) {
    this.agent = task.agent;
    this.status = task.status;
    this.hooks = hooks;
  }

  /** @param {StreamResponse} event */
  take({ task, statusUpdate, artifactUpdate }) {
    if (task) this.#startOver(task);
    if (artifactUpdate) this.#takeArtifact(artifactUpdate.artifact, artifactUpdate.append);
    const status = (task ?? statusUpdate)?.status;
    if (!status) return;
    this.status = status;
    this.#hasNewStatus = true;
    const partial = status.message?.metadata?.[PARTIAL_KEY];
    for (const id of Array.isArray(partial) ? partial : []) this.#cards.get(id)?.markPartial();
  }

  /** @param {Task} task */
  #startOver({ history = [], artifacts = [], status }) {
    // An open question is drawn last, below the artifacts.
    const past = history.filter((message) => message.messageId !== status.message?.messageId);
    const author = (/** @type {Message} */ { role }) => (role === "ROLE_USER" ? this.hooks.owner : this.agent);
    fill(this.#history, ...past.map((message) => bubble(message, author(message))));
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
    if (this.#hasNewStatus) fill(this.#ending, ...this.#drawStatus());
    this.#hasNewStatus = false;
  }

  #drawStatus() {
    const { state, message } = this.status;
    if (isInterrupted(state)) return [message && bubble(message, this.agent), this.#drawChoices(message)];
    if (state === "TASK_STATE_COMPLETED") return [message && bubble(message, this.agent)];
    const words = new Content("status").add(message?.parts?.filter((part) => part.text)).draw();
    if (!isTerminal(state)) {
      return [h("div", { class: "progress" }, words.firstChild ? words : `${STATES[state]}…`)];
    }
    const reason = message?.metadata?.["a2ad.reason"];
    const tag = typeof reason === "string" && h("span", { class: "tag" }, `reason: ${reason}`);
    const explanation = new Content("status").add(message?.parts).draw();
    return [h("div", { class: "ending", "data-state": state }, h("h3", {}, STATES[state], tag), explanation)];
  }

  /** @param {Message | undefined} question */
  #drawChoices(question) {
    const { answer } = this.hooks;
    const choices = choicesIn(question);
    if (!answer || choices.length === 0) return null;
    /** @type {Record<string, string>} */
    const styles = { allow_once: "primary", reject_once: "danger", reject_always: "danger" };
    const buttons = choices.map(({ name, kind = "", optionId }) => button(name, styles[kind] ?? "", () => answer(optionId)));
    return h("div", { class: "choices", role: "group", "aria-label": "Your choice" }, ...buttons);
  }
}
