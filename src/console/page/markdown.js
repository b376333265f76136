// Makes elements of the Markdown that the server has parsed.

import { h } from "./dom.js";

const PLAIN_TAGS = /** @type {const} */ (["p", "ul", "li", "blockquote", "code", "em", "strong", "del", "hr", "tr", "td"]);

/**
 * No image is fetched, and a link only leads out when it is clicked.
 * @param {MarkdownNode} node
 * @returns {Node | string}
 */
export function build(node) {
  if (typeof node === "string") return node;
  const [tag, attribute, ...rest] = node;
  const [children, value] = [rest.map(build), String(attribute)];
  if (tag === "a" || tag === "img") {
    const label = tag === "img" ? ["Image: ", ...children] : children;
    if (!/^https?:\/\//i.test(value)) return h("span", {}, ...label, ` (${value})`);
    return h("a", { href: value, title: value, target: "_blank", rel: "noopener noreferrer" }, ...label);
  }
  if (tag === "h") return h(Number(value) < 3 ? "h4" : "h5", {}, ...children);
  if (tag === "ol") return h("ol", { start: value }, ...children);
  if (tag === "pre") return h("pre", { tabindex: "0" }, ...children);
  if (tag === "table") return h("table", { tabindex: "0" }, ...children);
  if (tag === "thead") return h("tr", {}, ...children.map((cell) => h("th", {}, ...(cell instanceof Node ? cell.childNodes : []))));
  return h(PLAIN_TAGS.find((known) => known === tag) ?? "div", {}, ...children);
}
