// One text, with its switch between plain and formatted, and its button to copy it.

import { call, pause } from "./api.js";
import { button, fill, h, stickToEnd } from "./dom.js";
import { explain } from "./format.js";
import { build } from "./markdown.js";

/** Text that has none of these needs no guess. */
const HINT = /[*`#|[]|^\s*(-|\d+\.) /m;
/** Two lines in a row with a gap or a bar inside, or any line drawing. */
const COLUMNS = /\S( {2,}|\t| \| )\S.*\n.*\S( {2,}|\t| \| )\S|[│─]{2}/;
/** A text that grows is parsed no more often than this. */
const PAUSE_MILLISECONDS = 250;

/**
 * `guessed` is highlighted if it looks like Markdown, and has every character. Only a media type or the reader chooses
 * `formatted`, which takes the marks out.
 * @typedef {"plain" | "guessed" | "formatted"} View
 */

export class Text {
  #plain;
  #rich = h("div", { class: "markdown", hidden: "" });
  #switch = button("", "link", () => this.#choose(this.#view === "formatted" ? "plain" : "formatted"));
  #copy = button("Copy", "link", () => void this.#copyText());
  #note = h("span", { class: "muted", role: "status" });
  #text = "";
  #view;
  #isParsing = false;
  #updates = 0;

  /**
   * @param {"text" | "data"} kind
   * @param {View} view
   * @param {() => Promise<string> | null} whole Gives all of the text, if only its end is shown.
   */
  constructor(kind, view, whole) {
    this.#plain = h("pre", { class: kind });
    this.#view = view;
    this.whole = whole;
    this.#switch.hidden = kind === "data";
    this.element = h("div", {}, this.#plain, this.#rich, h("p", { class: "tools" }, this.#switch, this.#copy, this.#note));
  }

  /** @param {string} text */
  update(text) {
    const box = this.#plain;
    this.#text = text;
    // A long text is shown from its start, until it turns out to be growing.
    if (++this.#updates === 2) box.scrollTop = box.scrollHeight;
    stickToEnd(box, () => fill(box, text));
    const start = text.split("\n", 100);
    const hasColumns = COLUMNS.test(start.map((line) => line.slice(0, 200)).join("\n"));
    box.classList.toggle("columns", hasColumns);
    if (hasColumns || text.length > 500 || start.length > 15) box.tabIndex = 0;
    this.#choose(this.#view);
  }

  /** @param {View} view */
  #choose(view) {
    this.#view = view;
    this.#switch.textContent = view === "formatted" ? "Plain text" : "Formatted";
    fill(this.#note);
    if (view === "plain") this.#show(null);
    else if (!this.#isParsing) void this.#parse();
  }

  async #parse() {
    this.#isParsing = true;
    for (let [text, view] = ["", ""]; text !== this.#text || view !== this.#view; await pause(PAUSE_MILLISECONDS)) {
      [text, view] = [this.#text, this.#view];
      const isDeclared = view === "formatted";
      if (!isDeclared && !(view === "guessed" && HINT.test(text))) {
        this.#show(null);
        break;
      }
      // The plain text is never wrong, so it stands in if the call fails.
      const { tree, error } = await call("@a2ad/markdown", { body: { text, isDeclared } }).catch((error) => ({ error }));
      if (view !== this.#view) continue;
      this.#show(tree);
      if (isDeclared && !tree) fill(this.#note, error ? explain(error) : "It is too large to format.");
    }
    this.#isParsing = false;
  }

  /** @param {MarkdownNode | null} tree */
  #show(tree) {
    fill(this.#rich, tree && build(tree));
    this.#rich.classList.toggle("guessed", this.#view === "guessed");
    [this.#plain.hidden, this.#rich.hidden] = [Boolean(tree), !tree];
  }

  async #copyText() {
    try {
      await navigator.clipboard.writeText((await this.whole()) ?? this.#text);
      fill(this.#note, "Copied");
    } catch {
      // A page that comes over plain HTTP has no clipboard, so the text is selected for the user to copy.
      this.#choose("plain");
      getSelection()?.selectAllChildren(this.#plain);
      fill(this.#note, "What is shown is selected. Copy it from there.");
    }
  }
}
