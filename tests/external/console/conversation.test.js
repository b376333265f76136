// Long chats, the search, trees of tasks, Markdown and files.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Server, box, download, eventually, lists, press, reaches, say, screenshot, search, sees } from "./harness.js";

const show = (server, parts) => server.send("release", `Show ${JSON.stringify(parts)}`);

test("a long chat opens at its end, loads the rest on a scroll, and is found by words or ids", async (t) => {
  const server = await Server.start(t);
  const yesterday = await server.send("demo", "echo the Quince figures", { contextId: "yesterday" });
  const ids = [];
  for (let number = 0; number < 2100; number++) ids.push((await server.send("demo", `echo turn ${number}.`, { contextId: "long" })).id);
  const page = await server.open(t, `task=${ids.at(-1)}`);
  await sees(page, ".artifact", "turn 2099.");
  assert.equal(await page.locator(".turn").count(), 11);
  await page.locator(".scroller").hover();
  await eventually(() => page.mouse.wheel(0, -2000).then(() => page.locator(".artifact", { hasText: "turn 2075." }).count()));
  const numbers = (await page.locator(".from-user").allTextContents()).map((text) => Number(text.match(/\d+/)));
  assert.deepEqual(numbers, numbers.toSorted());

  await lists(page, ["echo turn 0.", "echo the Quince figures"]);
  await search(page, "quince FIGURES");
  await sees(page, "#coverage", "of the newest 2,000 of 2,101 tasks");
  await sees(page, "#tasks-note", "Older tasks have not been looked at yet");
  await press(page, "Search further");
  await lists(page, ["echo the Quince figures"]);
  for (const [id, title] of [[ids[5], "echo turn 5."], [yesterday.contextId, "echo the Quince figures"], [ids[7], "echo turn 7."]]) {
    await search(page, id);
    await sees(page, "#tasks", title);
  }
  await page.locator("#tasks a").click();
  await sees(page, ".selected .artifact", "turn 7.");
  await sees(page, ".artifact", "turn 8.");
  await page.getByRole("link", { name: "Show the newest" }).dispatchEvent("click");
  await sees(page, ".artifact", "turn 2099.");
});

test("a tree is one row, is live, takes a child's answer, and shows results and a cancel", async (t) => {
  const page = await (await Server.start(t)).open(t, "to=lead");
  await say(page, "go");
  // The root shows the question of the child that it waits for, and the tree that of the other.
  await sees(page, ".question", "demo, working for lead");
  await eventually(async () => (await page.locator(".tree .question").count()) === 1);
  await screenshot(page, "tree");
  await page.locator(".tree li").nth(1).getByRole("textbox").fill("echo in the tree");
  await page.keyboard.press("Enter");
  await sees(page, ".tree .result", "in the tree");
  await say(page, "echo at the root");
  await sees(page, ".tree .result", "at the root");
  await sees(page, ".child", /chunks.*Working/);
  await press(page, "Cancel task");
  await sees(page, ".tree .result", /Partial/);
  assert.deepEqual(await page.locator(".child .badge").allTextContents(), ["Completed", "Completed", "Completed", "Canceled"]);
  await lists(page, ["go"]);

  await page.locator(".child a").first().click();
  await sees(page, ".from-user h3", "The agent lead");
  await page.getByRole("link", { name: "lead: go" }).click();
  await sees(page, "#pane h1", /^go$/);
  await page.getByLabel("Filter by agent").selectOption("demo");
  await sees(page, "#tasks .who", "sent by lead");
});

test("Markdown is shown, fetches nothing and can be copied, and a log stays as it is", async (t) => {
  const server = await Server.start(t);
  const text = "## Plan\n\n| a | b |\n|---|---|\n| **1** | <i>2</i> |\n\n![x](http://example.invalid/x.png) [y](javascript:alert(1))";
  const log = "name     size\n# 2*3*4 `x`    __init__";
  const task = await show(server, [{ text, mediaType: "text/markdown" }, { text: log }]);
  const page = await server.open(t, `task=${task.id}`, { permissions: ["clipboard-read", "clipboard-write"] });
  await sees(page, ".markdown td strong", "1");
  await sees(page, ".markdown td", "<i>2</i>");
  assert.equal(await page.locator(".markdown :is(i, img, a[href^=javascript])").count(), 0);
  assert.deepEqual(await page.locator(".artifact pre:visible").allTextContents(), [log]);
  await page.locator(".artifact").getByRole("button", { name: "Copy" }).first().click();
  await sees(page, ".artifact", "Copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), text);
  await press(page, "Plain text");
  assert.deepEqual(await page.locator(".artifact pre:visible").allTextContents(), [text, log]);
});

test("each part of an artifact stands by itself, an empty file too", async (t) => {
  const server = await Server.start(t);
  const files = [["a.bin", "AQ=="], ["b.bin", "Ag=="]].map(([filename, raw]) => ({ filename, raw }));
  const task = await show(server, [{ text: "Total: 12" }, { text: "34 rows skipped" }, ...files, { text: "", filename: "empty.csv" }]);
  const page = await server.open(t, `task=${task.id}`);
  await sees(page, ".artifact", "empty.csv 0 B");
  assert.deepEqual(await page.locator(".artifact pre").allTextContents(), ["Total: 12", "34 rows skipped", ""]);
  for (const [name, bytes] of [["a.bin", [1]], ["b.bin", [2]], ["empty.csv", []]]) assert.deepEqual([...(await download(page, name))], bytes);
});

test("bare replies share a context, and a file can be pasted or dropped", async (t) => {
  const page = await (await Server.start(t)).open(t);
  const contexts = [];
  page.on("response", async (response) => response.url().endsWith(":send") && contexts.push((await response.json()).message.contextId));
  for (const word of ["one", "two"]) {
    await say(page, `reply ${word}`);
    await sees(page, ".from-agent", word);
  }
  await eventually(() => contexts.length === 2);
  assert.equal(contexts[0], contexts[1]);
  await sees(page, ".hint", "it is not kept");
  await box(page).evaluate((box) => {
    const carrying = (name) => {
      const data = new DataTransfer();
      data.items.add(new File(["x"], name));
      return data;
    };
    box.dispatchEvent(new ClipboardEvent("paste", { clipboardData: carrying("pasted.txt") }));
    box.dispatchEvent(new DragEvent("drop", { dataTransfer: carrying("dropped.txt"), bubbles: true }));
  });
  await sees(page, ".attached", /pasted.txt.*dropped.txt/);
});

test("an ACP agent's answer is formatted, though it has no media type", async (t) => {
  const agent = `
    const say = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text: "It is **done**." } };
    require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
      const { id, method } = JSON.parse(line);
      if (method === "session/prompt") say({ method: "session/update", params: { sessionId: "s", update } });
      say({ id, result: { protocolVersion: 1, sessionId: "s", stopReason: "end_turn" } });
    });`;
  const server = await Server.start(t, "--mode", "acp", "--", process.execPath, "-e", agent);
  const page = await server.open(t);
  await say(page, "Do it");
  await sees(page, ".artifact .markdown strong", /^done$/);
  await reaches(page, "Completed");
  await page.locator(".artifact").getByRole("button", { name: "Plain text" }).click();
  await sees(page, ".artifact pre:visible", "It is **done**.");
});
