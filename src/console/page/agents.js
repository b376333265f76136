// The pane that shows the agents and their skills, and starts a task.

import { send, storageKey } from "./api.js";
import { Composer } from "./composer.js";
import { bareReply } from "./content.js";
import { button, fill, h } from "./dom.js";
import { draftFor, keepDraft } from "./drafts.js";
import { schemaOf } from "./fields.js";
import { conversationKey } from "./format.js";
import { backLink, go, here, replacePlace } from "./place.js";
import { remember } from "./started.js";

/** The agent that the draft is for. It is kept among the drafts, and so goes with them. */
const CHOICE_KEY = storageKey("draft:agent");

/**
 * @param {Skill} skill
 * @param {Agent["card"]} card
 * @param {(example: string) => void} tryOut
 */
function skillItem({ name, description, tags = [], examples = [] }, card, tryOut) {
  return h(
    "li",
    {},
    h("h3", {}, name, ...tags.map((tag) => h("span", { class: "tag" }, tag))),
    description !== card.description && h("p", { class: "muted" }, description),
    h("div", { class: "examples" }, ...examples.map((example) => button(example, "example", () => tryOut(example)))),
  );
}

/**
 * @param {HTMLElement} pane
 * @param {Session} session
 * @param {AbortSignal} signal Says that the user has gone elsewhere.
 */
export function showAgents(pane, session, signal) {
  const { agents } = session;
  const head = h("header", { class: "pane-head" }, backLink(), h("h1", {}, "New conversation"));
  if (agents.length === 0) return fill(pane, head, h("p", { class: "empty" }, "No agent here takes your calls."));

  const wanted = here().to || sessionStorage.getItem(CHOICE_KEY) || agents[0].name;
  let chosen = agents.some((agent) => agent.name === wanted) ? wanted : "";
  const notice = h("p", { class: "problem", role: "alert" }, !chosen && `There is no agent ${wanted} here that you may use. Choose another.`);
  const replies = h("div", { class: "stack", "aria-live": "polite" });
  /** A bare reply leaves no task, so only this keeps its conversation together. */
  let contextId = "";
  /** @type {Summary | null} */
  let started = null;
  const composer = new Composer(session, "new", async (written) => {
    const agent = chosen;
    const { task, message } = await send(agent, { ...written, contextId });
    if (task && session.listsNeedContext) remember(task.id);
    started = task ? { ...task, agent, caller: session.caller, createdAt: "", title: "" } : null;
    if (message && agent === chosen) {
      contextId = message.contextId ?? "";
      replies.append(bareReply(written, message, agent));
      replies.scrollIntoView({ block: "end" });
    }
  });
  composer.element.addEventListener("sent", () => {
    if (!started || signal.aborted) return;
    keepDraft(conversationKey(started), draftFor("new"));
    keepDraft("new", null);
    go({ task: started.id, new: "", to: "" });
  });
  composer.takeDrops(pane, signal);
  const invite = () => {
    composer.invite({ placeholder: chosen ? `Message ${chosen}` : "Choose an agent first", takesNew: Boolean(chosen), schema: schemaOf(session, chosen) });
    if (chosen) sessionStorage.setItem(CHOICE_KEY, chosen);
  };
  // A link to another agent starts the pane anew.
  addEventListener("hashchange", () => here().to && here().to !== (chosen || wanted) && location.reload(), { signal });

  const cards = agents.map(({ name, card }) => {
    const radio = h("input", { type: "radio", name: "agent" });
    radio.checked = name === chosen;
    const choose = () => {
      radio.checked = true;
      if (name !== chosen) fill(replies);
      if (name !== chosen) contextId = "";
      chosen = name;
      fill(notice);
      invite();
      replacePlace({ to: name });
    };
    radio.addEventListener("change", choose);
    /** @param {string} example */
    const tryOut = (example) => {
      choose();
      composer.focus(example);
    };
    // A card that lists no skill gets one which only repeats it.
    const skills = (card.skills ?? []).filter((skill) => skill.name !== card.name || skill.description !== card.description || skill.examples);
    const title = h("span", { class: "name" }, card.name);
    const facts = h("span", { class: "muted" }, `${card.name === name ? "" : `${name} · `}version ${card.version}`);
    return h(
      "section",
      { class: "agent card" },
      h("label", {}, radio, title, facts, h("span", { class: "about" }, card.description)),
      h("ul", { class: "skills", "aria-label": `Skills of ${name}` }, ...skills.map((skill) => skillItem(skill, card, tryOut))),
    );
  });
  invite();

  const talk = h("div", { class: "talk stack" }, h("h2", {}, agents.length > 1 ? "Choose an agent" : "The agent"), notice, ...cards, replies);
  const hadFocus = pane.contains(document.activeElement);
  fill(pane, head, h("div", { class: "scroller", tabindex: "0", role: "region", "aria-label": "Agents" }, talk), composer.element);
  if (hadFocus) composer.focus();
}
