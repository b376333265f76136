// What the user has written and not sent. It outlasts a reload, except for its files, of which only the names do.

import { newId, storageKey } from "./api.js";

const PREFIX = storageKey("draft:");
const drafts = /** @type {Map<string, Draft>} */ (new Map());

/** @param {string} key */
export function draftFor(key) {
  const stored = JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "{}");
  return drafts.get(key) ?? /** @type {Draft} */ ({ text: "", files: [], values: {}, answers: null, messageId: newId(), ...stored });
}

/**
 * @param {string} key
 * @param {Draft | null} draft
 */
export function keepDraft(key, draft) {
  drafts.delete(key);
  sessionStorage.removeItem(PREFIX + key);
  if (!draft || (isBlank(draft) && Object.keys(draft.values).length === 0 && !draft.tried)) return;
  drafts.set(key, draft);
  try {
    sessionStorage.setItem(PREFIX + key, JSON.stringify({ ...draft, files: draft.files.map(({ name, size }) => ({ name, size })) }));
  } catch {
    // The storage is full, and the page still has the draft.
  }
}

/** @param {Draft} draft */
export const isBlank = (draft) => !draft.text.trim() && draft.files.length === 0;

export function forgetDrafts() {
  drafts.clear();
  for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX))) sessionStorage.removeItem(key);
}
