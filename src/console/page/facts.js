// What there is to know about a task beside its content: its states over time, its ids and its owner.

import { fill, h, stickToEnd } from "./dom.js";
import { STATES, duration } from "./format.js";
import { leadTo } from "./place.js";

/** @param {Outline} outline */
function timeline({ timeline: steps }) {
  const start = Date.parse(steps[0]?.timestamp ?? "");
  const hasRetries = steps.some((step) => step.attempt > 1);
  return steps.map(({ state, timestamp, attempt }, index) => {
    const time = new Date(timestamp);
    const when = index === 0 ? time.toLocaleTimeString() : `+${duration(time.getTime() - start)}`;
    const label = hasRetries && state === "TASK_STATE_WORKING" ? `Attempt ${attempt}` : STATES[state];
    return h("li", { "data-state": state }, label, h("time", { datetime: timestamp, title: time.toLocaleString() }, when));
  });
}

export class Facts {
  #steps = h("ol", { class: "timeline", "aria-label": "States" });
  #replica = h("div");
  #attempts = h("div");
  #stderr = h("pre", { class: "stderr card", "aria-label": "The agent’s stderr", role: "log" });
  #stderrSection = h("section", { hidden: "" }, h("h3", {}, "Stderr"), this.#stderr);

  /** @param {Outline} outline */
  constructor(outline) {
    const { id, agent, caller, contextId, createdAt } = outline;
    /** @type {(label: string, value: import("./dom.js").Child) => HTMLElement} */
    const fact = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
    const context = leadTo(h("a", { title: "List this context’s tasks" }, contextId), { context: contextId, pages: "" });
    const list = h(
      "dl",
      {},
      fact("Agent", agent),
      caller && fact("Caller", caller),
      fact("Created", new Date(createdAt).toLocaleString()),
      this.#attempts,
      this.#replica,
      fact("Task", h("code", {}, id)),
      fact("Context", h("code", {}, context)),
    );
    this.element = h(
      "aside",
      { class: "facts", "aria-label": "About this task" },
      h("section", {}, h("h3", {}, "Timeline"), this.#steps),
      this.#stderrSection,
      h("section", {}, h("h3", {}, "Details"), list),
    );
    this.update(outline);
  }

  /** @param {Outline} outline */
  update(outline) {
    fill(this.#steps, ...timeline(outline));
    const attempts = Math.max(1, ...outline.timeline.map((step) => step.attempt));
    fill(this.#attempts, h("dt", {}, "Attempts"), h("dd", {}, String(attempts)));
    if (outline.replica) fill(this.#replica, h("dt", {}, "Replica"), h("dd", {}, h("code", {}, outline.replica)));
    // The last tail stays when the turn is over, since the server has none by then.
    const { stderr } = outline;
    if (!stderr || stderr === this.#stderr.textContent) return;
    this.#stderrSection.hidden = false;
    stickToEnd(this.#stderr, () => fill(this.#stderr, stderr));
  }
}
