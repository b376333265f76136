// A conversation is one thing, from wherever it is opened, and the page recovers by itself.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Server, box, download, eventually, lists, press, reaches, say, screenshot, search, sees, signIn, usersWords } from "./harness.js";

const PHONE = { width: 360, height: 640 };

test("a conversation of 200 tasks that changes while it is read from the middle", async (t) => {
  const server = await Server.start(t);
  const [texts, ids] = [[], []];
  const add = async (text) => texts.push(text) && ids.push((await server.send("demo", text, { contextId: "long" })).id);
  for (let number = 0; number < 200; number++) await add([3, 104].includes(number) ? "ask" : `echo turn ${number}.`);
  const page = await server.open(t, `task=${ids[100]}`);
  const scroller = page.locator(".scroller");
  const isSettled = () => eventually(async () => (await page.getByText("Loading…").count()) === 0);
  const offsetOf = (number) => page.locator(".turn", { hasText: `turn ${number}.` }).evaluate((turn) => turn.getBoundingClientRect().top - turn.closest(".scroller").getBoundingClientRect().top);
  const staysAt = async (number, offset) => {
    await isSettled();
    await eventually(async () => Math.abs((await offsetOf(number)) - offset) < 2);
  };
  await sees(page, ".artifact", "turn 100.");
  await staysAt(100, 8);

  await server.send("demo", "echo answered", { taskId: ids[104] });
  texts.splice(105, 0, "echo answered");
  for (let number = 200; number < 215; number++) await add(`echo turn ${number}.`);
  await sees(page, "#tasks .who", "215 tasks");
  await sees(page, ".dock .question", "What next?");
  await staysAt(100, 8);
  await screenshot(page, "middle");

  // Older tasks load above the one at the top, and that stays where it is.
  const offset = (await offsetOf(90)) + (await scroller.evaluate((box) => box.scrollTop));
  await scroller.evaluate((box) => (box.scrollTop = 0));
  await sees(page, ".artifact", "turn 80.");
  await staysAt(90, offset);

  await say(page, "echo from afar");
  texts.splice(4, 0, "echo from afar");
  await page.locator(".dock").waitFor({ state: "hidden" });
  await staysAt(90, offset);
  await scroller.hover();
  await eventually(() => page.mouse.wheel(0, -9000).then(() => page.locator(".older").isHidden()));
  await add("echo turn 215.");
  await eventually(() => page.mouse.wheel(0, 9000).then(() => page.locator(".artifact", { hasText: "turn 215." }).count()));
  await isSettled();
  assert.deepEqual(await usersWords(page), texts);
  assert.equal(await page.locator("#pane h1").textContent(), "echo turn 0.");
  await lists(page, ["echo turn 0."]);
});

test("a stuck task shows in the list and can be canceled, whatever came after it", async (t) => {
  const server = await Server.start(t);
  const first = await server.send("demo", "echo first", { contextId: "c" });
  await server.send("demo", "hold", { contextId: "c", wait: false });
  await server.send("demo", "echo later", { contextId: "c" });
  const page = await server.open(t, `task=${first.id}`);
  await sees(page, "#tasks a", /echo first\s*Working/);
  await reaches(page, "Working");
  await press(page, "Cancel task");
  await sees(page, ".ending", "Canceled");
  await sees(page, "#tasks a", /echo first\s*Completed/);
});

test("a draft stands before the question about it, live and after a reload", async (t) => {
  const page = await (await Server.start(t)).open(t, "to=release");
  await say(page, "Release");
  await press(page, "Allow once");
  for (const when of ["live", "after a reload"]) {
    await sees(page, ".artifact", "the answer was once");
    await sees(page, ".from-user", "Allow once");
    assert.deepEqual(await page.locator(".turn h3").allTextContents(), ["You", "log", "plan.json", "release", "You"], when);
    await page.reload();
  }
});

test("a search finds a context's id and the same word in a title, and the ✕ clears it", async (t) => {
  const server = await Server.start(t);
  await server.send("demo", "echo other");
  await server.send("demo", "echo the budget");
  await server.send("demo", "echo figures", { contextId: "budget" });
  const page = await server.open(t);
  await search(page, "budget");
  await lists(page, ["echo figures", "echo the budget"]);
  // Escape does what the ✕ does.
  await page.keyboard.press("Escape");
  await lists(page, ["echo figures", "echo the budget", "echo other"]);
});

test("the page goes on after a proxy's errors, and after access is lost and given back", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens");
  const task = await server.send("demo", "ask", { token: "ann-secret" });
  const page = await server.open(t, `task=${task.id}`);
  await signIn(page, "ann-secret");
  await reaches(page, "Needs input");
  const ownError = JSON.stringify({ error: { message: "the store is damaged" } });
  for (const [status, body, place] of [[404, "<h1>Not found</h1>", "#offline"], [500, "oops", "#offline"], [500, ownError, "#tasks-problem"]]) {
    await page.route("**/*", (route) => route.fulfill({ status, body }));
    await page.locator(place).waitFor();
    await server.send("demo", `echo after ${place} ${status}`, { token: "ann-secret", contextId: task.contextId });
    await page.unroute("**/*");
    await sees(page, ".artifact", `after ${place} ${status}`);
    await eventually(async () => (await page.locator(".problem:visible, #offline:visible").count()) === 0);
  }

  const file = join(server.folder, "a2ad.toml");
  const config = readFileSync(file, "utf8");
  const reload = (text) => writeFileSync(file, text) ?? server.process.kill("SIGHUP");
  const other = await server.send("release", "What", { token: "ann-secret" });
  await page.goto(`${page.url().split("#")[0]}#task=${other.id}`);
  await sees(page, ".markdown", "Exports");
  reload(config.replace("retries = 1", 'retries = 1\nallow-callers = ["bob"]'));
  await sees(page, "#pane .banner", "You have no access to this now");
  reload(config);
  await eventually(async () => (await page.locator(".problem:visible").count()) === 0);
});

test("six tabs, and large results on a slow link, are no lost connection", async (t) => {
  const server = await Server.start(t);
  const ids = [];
  for (let number = 0; number < 7; number++) ids.push((await server.send("demo", `echo ${number} ${"word ".repeat(30_000)}`, { contextId: "large" })).id);
  const held = await server.send("demo", "hold", { contextId: "held", wait: false });
  await server.send("demo", "hold", { contextId: "held", wait: false });
  const page = await server.open(t, `task=${held.id}`);
  const tabs = [page];
  while (tabs.length < 6) {
    tabs.push(await page.context().newPage());
    await tabs.at(-1).goto(page.url());
    await reaches(tabs.at(-1), "Working");
  }
  const note = (banner) => new MutationObserver(() => (globalThis.wasLost ||= !banner.hidden)).observe(banner, { attributes: true });
  for (const tab of tabs) await tab.locator("#offline").evaluate(note);
  const network = await page.context().newCDPSession(page);
  await network.send("Network.enable");
  await network.send("Network.emulateNetworkConditions", { offline: false, latency: 0, downloadThroughput: 250_000, uploadThroughput: -1 });
  await page.goto(`${page.url().split("#")[0]}#task=${ids[6]}`);
  await eventually(async () => (await page.locator(".artifact").count()) === 7);
  await page.locator(".artifact header .received").last().evaluate((one) => new MutationObserver(() => (globalThis.progress ??= []).push(one.textContent)).observe(one, { childList: true }));
  assert.match((await download(page, "Download output")).toString(), /^6 (word ?){30000}\s*$/);
  assert.match(await page.evaluate(() => globalThis.progress.join()), /kB of 150\.0 kB/);
  for (const tab of tabs) assert.ok(!(await tab.evaluate(() => globalThis.wasLost)));
});

test("on a phone, columns stay straight, Send stays in sight and the focus is never dropped", async (t) => {
  const server = await Server.start(t);
  const row = `name      ${"wide ".repeat(30)}`;
  const table = `|${"a long heading|".repeat(8)}\n|${"-|".repeat(8)}\n\n\`\`\`\n${row}\n\`\`\``;
  await server.send("release", `Show ${JSON.stringify([{ text: `${row}\n${row}` }, { text: table, mediaType: "text/markdown" }])}`);
  const page = await server.open(t, "", { viewport: PHONE });
  const keepsFocus = () => eventually(() => page.evaluate(() => document.activeElement !== document.body && document.activeElement.checkVisibility()));
  await page.locator("#tasks a").press("Enter");
  await sees(page, ".markdown th", "a long heading");
  await keepsFocus();
  for (const wide of [".artifact .columns:visible", ".markdown table", ".markdown pre"]) {
    assert.ok(await page.locator(wide).evaluate((one) => one.scrollWidth > one.clientWidth && one.clientHeight < 70), wide);
  }
  await box(page).fill("Migrate");
  for (const [name, state] of [["Send", "Working"], ["Cancel task", "Canceled"]]) {
    await page.getByRole("button", { name, exact: true }).press("Enter");
    await reaches(page, state);
    await keepsFocus();
  }
  const files = Array.from({ length: 40 }, (_, index) => ({ name: `attachment-${index}.txt`, mimeType: "text/plain", buffer: Buffer.from("x") }));
  await page.locator("input[type=file]").setInputFiles(files);
  const { y, height } = await page.getByRole("button", { name: "Send" }).boundingBox();
  assert.ok(y + height <= PHONE.height);
  await screenshot(page, "phone-attachments");
});
