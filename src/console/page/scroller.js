// A scrolling column that keeps its reader's place while things above load and grow.

import { h } from "./dom.js";

/** This near to the end counts as being there. */
const END_PIXELS = 40;

export class Scroller {
  element = h("div", { class: "scroller steady", tabindex: "0", role: "region", "aria-label": "Conversation" });
  /** What stays where it is, and how far below the top edge. Null keeps the end in view. */
  #anchor = /** @type {{element: Element, offset: number} | null} */ (null);
  #lastTop = 0;

  /**
   * @param {HTMLElement} content
   * @param {AbortSignal} signal
   * @param {object} hooks
   * @param {() => Element[]} hooks.anchors The elements that are fit to hold on to, in order.
   * @param {() => boolean} hooks.hasEnd False while more can be loaded below.
   * @param {(edge: "top" | "bottom") => void} hooks.onNear The reader is scrolling towards an edge, and is almost there.
   */
  constructor(content, signal, hooks) {
    this.hooks = hooks;
    this.element.append(content);
    this.element.addEventListener("scroll", () => this.#settle());
    // Tasks, images and Markdown take their room some time after they are drawn.
    const growth = new ResizeObserver(() => this.#settle());
    for (const element of [content, this.element]) growth.observe(element);
    signal.addEventListener("abort", () => growth.disconnect());
  }

  get isAtEnd() {
    return this.#anchor === null;
  }

  /** @param {Element | null} element Goes to the top and stays there, or with null the end does. */
  hold(element) {
    this.#anchor = element && { element, offset: 8 };
    this.#lastTop = this.element.scrollTop;
    this.#settle();
  }

  /** Stays with what is in view, also at the end. */
  stay() {
    const anchors = this.hooks.anchors();
    const top = this.element.getBoundingClientRect().top;
    const element = anchors.find((one) => one.getBoundingClientRect().bottom > top) ?? anchors.at(-1);
    if (element) this.#anchor = { element, offset: this.#offsetOf(element) };
  }

  /** @param {Element} element */
  shows(element) {
    return this.#offsetOf(element) < this.element.clientHeight && this.#offsetOf(element) + element.clientHeight > 0;
  }

  /** @param {Element} element */
  #offsetOf(element) {
    return element.getBoundingClientRect().top - this.element.getBoundingClientRect().top;
  }

  /** Follows the reader's scrolling, and undoes what else has moved the anchor. Both may come in one frame. */
  #settle() {
    const box = this.element;
    if (box.clientHeight === 0) return;
    const below = () => box.scrollHeight - box.scrollTop - box.clientHeight;
    // When the content shrinks, the browser pulls the end up by itself.
    const moved = box.scrollTop < this.#lastTop && below() < 1 ? 0 : box.scrollTop - this.#lastTop;
    if (this.#anchor?.element.isConnected) {
      const drift = this.#offsetOf(this.#anchor.element) - (this.#anchor.offset - moved);
      if (Math.abs(drift) >= 1) box.scrollTop += drift;
    } else if (this.#anchor || moved < 0) {
      this.stay();
    } else {
      box.scrollTop = box.scrollHeight;
    }
    this.#lastTop = box.scrollTop;
    if (moved === 0) return;
    if (moved > 0 && below() < END_PIXELS && this.hooks.hasEnd()) this.#anchor = null;
    else if (this.#anchor) this.stay();
    if (moved < 0 && box.scrollTop < box.clientHeight / 2) this.hooks.onNear("top");
    if (moved > 0 && below() < box.clientHeight / 2) this.hooks.onNear("bottom");
  }
}
