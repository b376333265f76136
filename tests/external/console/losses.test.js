// Nothing that a user writes, reads or downloads is lost, cut short or sent to the wrong place.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Server, backShowsNothing, box, download, eventually, freePort, lists, press, reaches, say, search, sees, signIn, usersWords } from "./harness.js";

test("output that turns from text to bytes is downloaded whole, without a reload", async (t) => {
  const script = "printf 'name\\n'; until [ -e go ]; do sleep 0.05; done; printf 'caf\\351\\n'; sleep 0.3; printf 'end\\n'";
  const server = await Server.start(t, "--", "sh", "-c", script);
  const page = await server.open(t);
  await say(page, "go");
  await sees(page, ".artifact .text", "name");
  writeFileSync(join(server.folder, "go"), "");
  await reaches(page, "Completed");
  assert.deepEqual(await download(page, "Download output"), Buffer.from("name\ncaf\xe9\nend\n", "latin1"));
});

test("a file called `output` is downloaded as itself, behind nginx with a prefix", async (t) => {
  const port = await freePort();
  const url = `https://127.0.0.1:${port}/agents/`;
  const script = 'yes stdout | head -n 500; yes file | head -n 500 >"$0/output"';
  const server = await Server.start(t, "--public-url", url, "--inline-bytes", "1KiB", "--", "sh", "-c", script, "{a2a.output}");
  await server.proxy(t, port, `location /agents/ { proxy_pass http://${server.address}/; }`);
  const task = await server.send("sh", "go");
  const page = await server.open(t, `task=${task.id}`, { url, ignoreHTTPSErrors: true });
  assert.equal((await download(page, "Download output")).toString(), "file\n".repeat(500));
  assert.equal((await download(page, "Download it")).toString(), "stdout\n".repeat(500));
  const link = task.artifacts.find(({ artifactId }) => artifactId === "./output").parts[0].url;
  assert.equal(await (await page.request.get(link)).text(), "file\n".repeat(500));
});

test("a typed answer never reaches the next question, however often Enter is pressed", async (t) => {
  const server = await Server.start(t);
  const task = await server.send("release", "Thrice");
  const page = await server.open(t, `task=${task.id}`);
  await sees(page, ".question", "Step 1?");
  await box(page).fill("opt-1");
  await server.send("release", "opt-2", { taskId: task.id });
  await sees(page, ".question", "Step 2?");
  let sends = 0;
  page.on("request", (request) => (sends += request.url().endsWith(":send")));
  for (const key of ["Enter", "Enter", "Space", "Backspace", "Enter"]) await box(page).press(key);
  await sees(page, ".composer .problem", "already answered, or has closed, so nothing was sent");
  await page.reload();
  await sees(page, ".question", "Step 2?");
  await box(page).press("Enter");
  await sees(page, ".composer .problem", "nothing was sent");
  assert.equal(sends, 0);

  await press(page, "Use my text for the open question");
  await page.keyboard.press("Enter");
  await sees(page, ".question", "Step 3?");
  assert.deepEqual(await usersWords(page), ["Thrice", "Deny", "Allow once"]);
});

test("a click or an Enter that comes too late is told so, also when the page has yet to hear", async (t) => {
  const server = await Server.start(t);
  const task = await server.send("release", "Thrice");
  const page = await server.open(t, `task=${task.id}`);
  for (const [step, answer] of [[1, () => press(page, "Allow once")], [2, () => say(page, "opt-1")]]) {
    await sees(page, ".question", `Step ${step}?`);
    await page.route("**/message:send", (route) => server.send("release", "opt-2", { taskId: task.id }).then(() => route.continue()), { times: 1 });
    await answer();
    await sees(page, ".question", `Step ${step + 1}?`);
    await sees(page, ".composer .problem", "already answered, or has closed, so nothing was sent");
  }
  assert.deepEqual(await usersWords(page), ["Thrice", "Deny", "Deny"]);
});

test("a draft whose files a reload has dropped is not sent without them", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t, "to=release");
  const attach = () => page.locator("input[type=file]").setInputFiles({ name: "a.bin", mimeType: "a/b", buffer: Buffer.from([7]) });
  await attach();
  await box(page).fill("Copy this");
  await page.reload();
  await sees(page, ".composer .problem", "dropped the files");
  await box(page).press("Enter");
  await sees(page, ".attached", "a.bin · attach it again");
  await attach();
  await box(page).press("Enter");
  await sees(page, ".artifact", "a.bin");
  assert.equal((await (await fetch(`http://${server.address}/@a2ad/tasks`)).json()).totalSize, 1);
});

test("a guess at Markdown loses no character, and every text has the switch and Copy", async (t) => {
  const server = await Server.start(t);
  const texts = ["ran `make` on C:\\work\\.env", "## Notes\n\n- rm **old** C:\\work\\.env &amp; *.o\n- [a]: b\n\n1. x\n1. y", "plain"];
  const task = await server.send("release", `Show ${JSON.stringify(texts.map((text) => ({ text })))}`);
  const page = await server.open(t, `task=${task.id}`, { permissions: ["clipboard-read", "clipboard-write"] });
  await sees(page, ".markdown strong", "**old**");
  const shown = page.locator(".artifact :is(.text, .markdown):visible");
  assert.deepEqual(await shown.allTextContents(), texts);
  for (const [index, text] of texts.entries()) {
    const tools = page.locator(".artifact .tools").nth(index);
    await tools.getByRole("button", { name: "Formatted" }).click();
    await tools.locator("..").locator(".markdown:not(.guessed) > div").waitFor();
    await tools.getByRole("button", { name: "Copy" }).click();
    await eventually(async () => (await page.evaluate(() => navigator.clipboard.readText())) === text);
    await tools.getByRole("button", { name: "Plain text" }).click();
  }
  assert.deepEqual(await shown.allTextContents(), texts);
});

test("no task is missing after a time offline, or after an old question is answered", async (t) => {
  const server = await Server.start(t);
  const texts = ["ask", ...Array.from({ length: 15 }, (_, index) => `echo ${index}`)];
  const asking = await server.send("demo", "ask", { contextId: "chat" });
  const page = await server.open(t, `task=${asking.id}`);
  await reaches(page, "Needs input");
  await page.context().setOffline(true);
  for (const text of texts.slice(1)) await server.send("demo", text, { contextId: "chat" });
  await sees(page, "#offline", "The connection is lost");
  await page.context().setOffline(false);
  await eventually(async () => (await usersWords(page)).join() === texts.join());

  await say(page, "echo late");
  await sees(page, ".artifact", "late");
  await page.goto("about:blank");
  await page.goto(`http://${server.address}/#task=${asking.id}`);
  await page.getByRole("button", { name: "Show newer tasks" }).dispatchEvent("click");
  await eventually(async () => (await usersWords(page)).join() === texts.toSpliced(1, 0, "echo late").join());
});

test("Back shows the next user nothing of the last one's", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens");
  await server.send("demo", "echo merger", { token: "ann-secret" });
  const page = await server.open(t);
  await signIn(page, "ann-secret");
  await search(page, "layoffs");
  // A busy page hears `hashchange` only after several steps have been made.
  await page.evaluate(() => ["salaries", "echo"].forEach((words) => (location.hash = `find=${words}`)));
  await search(page, "merger");
  await lists(page, ["echo merger"]);
  await page.locator("#tasks a").click();
  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  await backShowsNothing(page);
  await signIn(page, "bob-secret");
  await sees(page, "#caller", "bob");
  for (let steps = 0; steps < 3; steps++) await backShowsNothing(page);
});
