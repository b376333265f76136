// Where the user is. All of it is in the URL's fragment, so a reload, a link and the back button keep it.

/** The list's filters and the tokens of the pages so far; then the open task, or the agent to write to. */
const FIELDS = /** @type {const} */ (["agent", "state", "context", "all", "caller", "pages", "task", "to"]);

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
