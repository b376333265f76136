// Keeps the keyboard's place. A browser drops the focus to the top of the page when its control is removed or hidden.

/** @param {HTMLElement} element */
const canHoldFocus = (element) => element.checkVisibility() && !element.matches(":disabled");

/**
 * Gives the focus to the nearest region around such a control, or else to whichever half of the page shows.
 * @param {HTMLElement} app
 */
export function keepFocus(app) {
  /** The control that has the focus, and the regions around it from the inside out. */
  let path = /** @type {HTMLElement[]} */ ([]);
  app.addEventListener("focusin", (event) => {
    path = event.composedPath().filter((one) => one instanceof HTMLElement).filter((one, index) => index === 0 || one.hasAttribute("tabindex"));
  });
  const rescue = () => {
    if (path.length === 0 || canHoldFocus(path[0]) || ![document.body, path[0]].some((one) => one === document.activeElement)) return;
    const halves = [...app.children].filter((one) => one instanceof HTMLElement);
    [...path, ...halves].find(canHoldFocus)?.focus({ preventScroll: true });
  };
  new MutationObserver(rescue).observe(app, { subtree: true, childList: true, attributeFilter: ["hidden", "disabled", "class", "data-shows"] });
}
