// A `jsonl` agent whose first word picks what it shows the console.

import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const hear = async () => JSON.parse((await lines.next()).value);
const say = (line) => console.log(JSON.stringify(line));
const status = (state, fields) => say({ type: "status", state, ...fields });

const turn = await hear();
const [word] = turn.text.split(" ");

if (word === "markup") {
  const text = turn.text;
  const html = { raw: btoa(text), filename: `${text}.html`, mediaType: "text/html" };
  const svg = { raw: btoa("<svg xmlns='http://www.w3.org/2000/svg' onload='alert(1)'/>"), mediaType: "image/svg+xml" };
  say({ type: "artifact", name: text, description: text, text, data: { [text]: text } });
  say({ type: "artifact", name: "files", parts: [html, { url: "javascript:alert(1)" }, svg] });
  status("input_required", { text, data: { options: [{ optionId: "x", name: text }] } });
} else if (word === "Copy") {
  say({ type: "artifact", name: "copy", parts: turn.message.parts.filter((part) => part.raw) });
  say({ type: "artifact", name: "facts", data: { references: turn.references.length } });
  status("completed");
} else if (word === "Show") {
  say({ type: "artifact", name: "shown", parts: JSON.parse(turn.text.slice(word.length)) });
  status("completed");
} else if (word === "What") {
  const text = "Two changes:\n\n- **Exports** stream, so memory stays flat\n- `--since` takes a date";
  status("completed", { parts: [{ text, mediaType: "text/markdown" }] });
} else if (word === "Thrice") {
  say({ type: "chunk", name: "log", text: "a long line of the log\n".repeat(100) });
  for (const number of [1, 2, 3]) {
    const options = [{ optionId: "opt-1", name: "Allow once" }, { optionId: "opt-2", name: "Deny" }];
    status("input_required", { text: `Step ${number}?`, data: { options }, wait: true });
    await hear();
  }
  status("completed");
} else if (word === "Flood") {
  status("working", { text: "Ready" });
  while (!existsSync("go")) await setTimeout(20);
  const chunk = (_, index) => JSON.stringify({ type: "chunk", name: "output", text: `${index} ...\n` });
  console.log(Array.from({ length: 100_000 }, chunk).join("\n"));
  status("completed");
} else if (word === "Release") {
  say({ type: "chunk", name: "log", text: "ok  build   linux-x64, linux-arm64\nok  tests   412 passed, 0 failed\nok  notes   9 changes since 2.3.1\n" });
  say({ type: "artifact", name: "plan.json", data: { version: "2.4.0", regions: 3 } });
  const options = [
    { optionId: "once", name: "Allow once", kind: "allow_once" },
    { optionId: "reject", name: "Deny", kind: "reject_once" },
  ];
  status("input_required", { text: "May I run ./deploy production?", data: { options }, wait: true });
  const answer = await hear();
  say({ type: "chunk", name: "log", text: `the answer was ${answer.text}\n`, last: true });
  status("completed");
} else {
  console.error(`${"starting\n".repeat(100)}waiting for the database lock`);
  say({ type: "chunk", name: "log", text: `attempt ${turn.attempt} has begun\n` });
  status("working", { text: "Migrating the orders table" });
  await hear();
  status("canceled");
}
process.stdin.destroy();
