// Where the user is. All of it is in the URL's fragment, so a reload, a link and the back button keep it.

import { newId, storageKey } from "./api.js";
import { h } from "./dom.js";

const VISIT_KEY = storageKey("visit");

/** The list's filters and its search; then a task of the open conversation, or a new one and the agent that it is for. */
const FIELDS = /** @type {const} */ (["agent", "state", "find", "all", "caller", "task", "new", "to"]);

/** @typedef {Record<(typeof FIELDS)[number], string>} Place */

export function here() {
  const query = new URLSearchParams(location.hash.slice(1));
  return /** @type {Place} */ (Object.fromEntries(FIELDS.map((field) => [field, query.get(field) ?? ""])));
}

/** @param {Partial<Place>} changes */
export function link(changes) {
  const fields = Object.entries({ ...here(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

/** @param {Partial<Place>} changes */
export function go(changes) {
  location.hash = link(changes);
}

/** @param {Partial<Place>} changes They make no step in the history, and the page has made them already. */
export function replacePlace(changes) {
  history.replaceState(history.state, "", link(changes));
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** A page cannot delete the tab's history. So each step is marked with whose it is, and another's is emptied when it comes up. */
export function guardHistory() {
  const visit = sessionStorage.getItem(VISIT_KEY) ?? newId();
  sessionStorage.setItem(VISIT_KEY, visit);
  history.replaceState(visit, "", (history.state ?? visit) === visit ? location.href : "#");
}

/** @param {MouseEvent} click For a link to this very place, Firefox would replace the step with an unmarked one, and send no event. */
export function keepMark(click) {
  const anchor = click.target instanceof Element ? click.target.closest("a") : null;
  const opensElsewhere = click.ctrlKey || click.metaKey || click.shiftKey || anchor?.target;
  if (anchor?.href === location.href && !opensElsewhere) click.preventDefault();
}

/** Makes all steps so far another user's. */
export function forgetHistory() {
  sessionStorage.removeItem(VISIT_KEY);
  history.replaceState(null, "", "#");
  guardHistory();
}

/** On a phone, this leads from the pane to the list. */
export const backLink = () => leadTo(h("a", { class: "back", "aria-label": "Back to the conversations" }, "‹"), { task: "", new: "", to: "" });

/**
 * Makes a link that keeps the rest of the place as it is when the link is followed.
 * @param {HTMLAnchorElement} anchor
 * @param {Partial<Place>} changes
 */
export function leadTo(anchor, changes) {
  const aim = () => void (anchor.href = link(changes));
  aim();
  for (const event of ["focus", "pointerdown", "click"]) anchor.addEventListener(event, aim);
  return anchor;
}
