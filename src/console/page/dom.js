// Builds elements. A string only ever becomes a text node or an attribute, so it cannot become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children Those that are false or absent are left out.
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/**
 * @param {string} label
 * @param {string} style
 * @param {() => void} onClick
 */
export function button(label, style, onClick) {
  const element = h("button", { type: "button", class: style }, label);
  element.addEventListener("click", onClick);
  return element;
}

/**
 * An element of index.html.
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 */
export function find(selector, kind) {
  const element = document.querySelector(selector);
  if (!(element instanceof kind)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Makes `items` the children of `list`, and leaves the focus where it is.
 * @param {Element} list
 * @param {Element[]} items
 */
export function arrange(list, items) {
  if (items.length === list.children.length && items.every((item, index) => item === list.children[index])) return;
  const focused = document.activeElement;
  fill(list, ...items);
  if (focused instanceof HTMLElement && list.contains(focused)) focused.focus({ preventScroll: true });
}

/**
 * Runs `change`, and keeps `box` scrolled to its end if it was there.
 * @param {Element} box
 * @param {() => void} change
 */
export function stickToEnd(box, change) {
  const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  change();
  if (wasAtEnd) box.scrollTop = box.scrollHeight;
}
