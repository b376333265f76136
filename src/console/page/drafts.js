// What the user has written and not sent. Its text outlasts a reload, and its files last as long as the page.

import { newId, storageKey } from "./api.js";

const PREFIX = storageKey("draft:");
const drafts = /** @type {Map<string, Draft>} */ (new Map());

/** @param {string} key */
export function draftFor(key) {
  const stored = JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "{}");
  return drafts.get(key) ?? /** @type {Draft} */ ({ text: "", answers: null, messageId: newId(), ...stored, files: [] });
}

/**
 * @param {string} key
 * @param {Draft | null} draft
 */
export function keepDraft(key, draft) {
  drafts.delete(key);
  sessionStorage.removeItem(PREFIX + key);
  if (!draft || (!draft.text && draft.files.length === 0)) return;
  drafts.set(key, draft);
  try {
    // Without its files it is another message.
    sessionStorage.setItem(PREFIX + key, JSON.stringify(draft.files.length > 0 ? { ...draft, messageId: undefined, tried: undefined } : draft));
  } catch {
    // The storage is full, and the page still has the draft.
  }
}

export function forgetDrafts() {
  drafts.clear();
  for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX))) sessionStorage.removeItem(key);
}
