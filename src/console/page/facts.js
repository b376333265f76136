// What there is to know about a task beside its content: its states over time, its ids and its owner.

import { fill, h } from "./dom.js";
import { STATES, duration } from "./format.js";

/** The lines that the server adds to an agent's stderr for the writes that it has refused. */
const REFUSAL = /^the sandbox refused a write to .*$/gm;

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
  #list = h("dl");
  #stderr = h("pre");
  #stderrSection = h(
    "section",
    { hidden: "" },
    h("h3", {}, "Stderr"),
    h("div", { class: "stderr card", "aria-label": "The agent’s stderr", role: "log", tabindex: "0" }, this.#stderr),
  );
  #refusals = h("ul", { class: "refusals" });
  #refusalsSection = h("section", { hidden: "" }, h("h3", {}, "Refused by the sandbox"), this.#refusals);
  element = h(
    "aside",
    { class: "facts", "aria-label": "About this task", tabindex: "0" },
    h("section", {}, h("h3", {}, "Timeline"), this.#steps),
    this.#refusalsSection,
    this.#stderrSection,
    h("section", {}, h("h3", {}, "Details"), this.#list),
  );
  #drawn = "";

  /** @param {Outline | null} outline */
  show(outline) {
    const stderr = outline?.stderr ?? "";
    this.#stderrSection.hidden = !stderr;
    if (stderr !== this.#stderr.textContent) fill(this.#stderr, stderr);
    const hosts = (outline?.refusedHosts ?? []).map((line) => `While this task ran: ${line}`);
    const refusals = [...(stderr.match(REFUSAL) ?? []), ...hosts];
    this.#refusalsSection.hidden = refusals.length === 0;
    if (refusals.join("") !== this.#refusals.textContent) fill(this.#refusals, ...refusals.map((line) => h("li", {}, line)));
    // Drawing anew would take away a selection, such as that of an id.
    const facts = JSON.stringify([outline?.id, outline?.timeline, outline?.replica]);
    if (facts === this.#drawn) return;
    this.#drawn = facts;
    fill(this.#steps, ...(outline ? timeline(outline) : []));
    if (!outline) return fill(this.#list);
    /** @type {(label: string, value: import("./dom.js").Child) => HTMLElement} */
    const fact = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
    fill(
      this.#list,
      fact("Agent", outline.agent),
      outline.caller && fact("Caller", outline.caller),
      fact("Created", new Date(outline.createdAt).toLocaleString()),
      fact("Attempts", String(Math.max(1, ...outline.timeline.map((step) => step.attempt)))),
      outline.replica && fact("Replica", h("code", {}, outline.replica)),
      fact("Task", h("code", {}, outline.id)),
      fact("Context", h("code", { class: "context" }, outline.contextId)),
    );
  }
}
