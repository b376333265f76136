// The form for an agent's parameters, made from the JSON Schema in its card.

import { fill, h } from "./dom.js";

const EXTENSION = "urn:a2ad:params:v1";

/**
 * @param {Session} session
 * @param {string} name
 */
export function schemaOf(session, name) {
  const extensions = session.agents.find((agent) => agent.name === name)?.card.capabilities?.extensions;
  return extensions?.find(({ uri }) => uri === EXTENSION)?.params ?? null;
}

/**
 * @param {Parameter} parameter
 * @returns {HTMLInputElement | HTMLSelectElement}
 */
function control({ type, enum: choices = type === "boolean" ? [true, false] : undefined, default: usual }) {
  if (choices) return h("select", {}, usual === undefined && new Option("Choose…", ""), ...choices.map((choice) => new Option(String(choice), String(choice))));
  if (type === "string") return h("input", { type: "text", autocomplete: "off" });
  return h("input", { type: "number", step: type === "integer" ? "1" : "any" });
}

/** A number that JavaScript would round goes as its text, which the server takes too. */
function typed(/** @type {string} */ text, /** @type {Parameter} */ { type }) {
  if (type === "boolean") return text === "true";
  return type !== "string" && Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER ? Number(text) : text;
}

export class Fields {
  element = h("fieldset", { class: "fields", "aria-label": "Parameters", hidden: "" });
  /** @type {{name: string, parameter: Parameter, input: HTMLInputElement | HTMLSelectElement}[]} */
  #fields = [];
  #drawn = "null";

  /**
   * @param {Schema | null} schema Null for a message that takes no parameters.
   * @param {Record<string, string>} texts What the user has entered before.
   */
  show(schema, texts) {
    if (JSON.stringify(schema) === this.#drawn) return;
    this.#drawn = JSON.stringify(schema);
    this.#fields = Object.entries(schema?.properties ?? {}).map(([name, parameter]) => {
      const input = control(parameter);
      input.required = Boolean(schema?.required?.includes(name));
      input.value = Object.hasOwn(texts, name) ? texts[name] : String(parameter.default ?? "");
      return { name, parameter, input };
    });
    const labels = this.#fields.map(({ name, parameter, input }) =>
      h("label", {}, h("span", {}, name, input.required && h("span", { class: "muted" }, " (required)")), input, h("span", { class: "muted" }, parameter.description)),
    );
    fill(this.element, ...labels);
    this.element.hidden = labels.length === 0;
  }

  get texts() {
    return Object.fromEntries(this.#fields.map(({ name, input }) => [name, input.value]));
  }

  /** @returns {Part[]} */
  get parts() {
    const given = this.#fields.filter(({ input }) => input.value !== "" || input.type === "text");
    const data = Object.fromEntries(given.map(({ name, parameter, input }) => [name, typed(input.value, parameter)]));
    return this.#fields.length > 0 ? [{ data }] : [];
  }
}
