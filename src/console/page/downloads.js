// Saves files. An artifact's bytes come from the server, since the page holds only what it shows.

import { fetchBytes, readTask } from "./api.js";
import { button, fill, h } from "./dom.js";
import { explain, size } from "./format.js";

/** @typedef {(received: number, total: number) => void} Progress */

/** One artifact on the server. Only its id is used, so the token goes nowhere but to this page's server. */
export class Source {
  /**
   * @param {{id: string, path: string, options: import("./api.js").Options}} task
   * @param {string} id
   */
  constructor(task, id) {
    this.task = task;
    this.id = id;
  }

  /** Whether `url` is the server's stand-in for content that is too large to come with the task. */
  owns(/** @type {string} */ url) {
    return url.includes(`/tasks/${this.task.id}/artifacts/`);
  }

  /**
   * A download goes on if the user opens another conversation.
   * @param {Progress} onProgress
   * @param {string} [url] One that this [owns], for only the part that it names.
   */
  bytes(onProgress, url = "") {
    const part = url.match(/[?&]part=(\d+)/)?.[1];
    const query = new URLSearchParams({ id: this.id, ...(part && { part }) });
    return fetchBytes(`@a2ad/tasks/${this.task.id}/artifact?${query}`, { all: this.task.options.all, isSlow: true, onProgress });
  }

  /** @param {Progress} onProgress */
  async parts(onProgress) {
    const { artifacts = [] } = await readTask(this.task.path, { all: this.task.options.all, onProgress });
    return artifacts.find(({ artifactId }) => artifactId === this.id)?.parts ?? [];
  }
}

/**
 * @param {string} name
 * @param {Blob} content
 */
export function save(name, content) {
  // With its own media type, an agent's HTML could open as a page of this origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A button that says beside it how far its work has come, or why that has failed.
 * @param {string} label
 * @param {string} style
 * @param {(onProgress: Progress) => Promise<void>} work
 */
export function fetchButton(label, style, work) {
  const [progress, problem] = [h("span", { class: "received muted" }), h("span", { class: "problem", role: "alert" })];
  const start = button(label, style, async () => {
    if (progress.textContent) return;
    fill(problem);
    fill(progress, "Fetching…");
    try {
      await work((received, total) => fill(progress, total ? `${size(received)} of ${size(total)}` : size(received)));
    } catch (error) {
      fill(problem, `It could not be fetched. ${explain(error)}`);
    }
    fill(progress);
  });
  return h("span", { class: "fetch" }, start, progress, problem);
}
