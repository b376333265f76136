import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Server, checkLooks, download, lists, press, reaches, say, screenshot, sees, signIn, tabTo } from "./harness.js";

const steps = (page) => page.locator(".timeline li").evaluateAll((items) => items.map((item) => item.firstChild.data));

test("only a browser gets the page, under a strict policy, and it can be turned off", async (t) => {
  const server = await Server.start(t);
  const get = (path, accept) => fetch(`http://${server.address}${path}`, { headers: { accept } });
  const policy = (await get("/", "text/html")).headers.get("content-security-policy");
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
  assert.doesNotMatch(policy, /unsafe/);
  assert.equal((await (await get("/", "application/json")).json()).name, "demo");
  assert.equal((await get("/@console/types.d.ts", "*/*")).status, 404);
  await server.stop();
  await server.start("--console", "off");
  for (const path of ["/", "/@console/main.js"]) assert.equal((await get(path, "text/html")).status, 404);
});

test("a conversation: a question, a reload, a cancel and a next task", async (t) => {
  const page = await (await Server.start(t)).open(t);
  await sees(page, ".agent", "Builds, tests and deploys a release.");
  await sees(page, ".skills", "Asks before it deploys.");
  await screenshot(page, "agents");

  await say(page, "ask");
  await reaches(page, "Needs input");
  await page.getByRole("textbox", { name: "Message" }).fill("chunks 100000 20");
  await page.reload();
  await sees(page, ".from-agent", "What next?");
  await press(page, "Send");
  await sees(page, ".artifact", /\n3 \.\.\./);
  await sees(page, ".from-user", "chunks 100000 20");
  await press(page, "Cancel task");
  await sees(page, ".ending", "reason: client");
  for (const when of ["as it streamed", "after a reload"]) {
    await sees(page, ".partial", "Partial");
    await sees(page, ".timeline", "Canceled");
    assert.deepEqual(await steps(page), ["Queued", "Working", "Needs input", "Working", "Canceled"], when);
    await screenshot(page, "canceled");
    await page.reload();
  }

  await reaches(page, "Canceled");
  await say(page, "echo again");
  await reaches(page, "Completed");
  await sees(page, ".artifact", "again");
  assert.deepEqual(await page.locator(".turn > header .badge").allTextContents(), ["Canceled", "Completed"]);
  await sees(page, "#tasks .who", "2 tasks");
  await lists(page, ["ask"]);
  await page.getByRole("link", { name: "Details of ask" }).click();
  await sees(page, ".timeline", "Canceled");
});

test("files go in, and images, JSON and downloads come back", async (t) => {
  const server = await Server.start(t);
  const first = await server.send("release", "Copy nothing", { parts: [{ text: "Copy" }, { raw: "AA==" }] });
  const page = await server.open(t, `task=${first.id}`);
  await reaches(page, "Completed");
  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 300, height: 120 } });
  await page.locator("input[type=file]").setInputFiles({ name: "shot.png", mimeType: "image/png", buffer });
  await say(page, "Copy this");
  await sees(page, ".artifact .data", '"references": 1');
  const width = await page.locator(".artifact img").evaluate((image) => image.decode().then(() => image.naturalWidth));
  assert.equal(width, 300);
  assert.deepEqual(await download(page, "shot.png"), buffer);
  await screenshot(page, "files");
});

test("an artifact that comes as a link is downloaded with the token", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens", "--inline-bytes", "1KiB");
  const text = "long ".repeat(1000);
  const task = await server.send("demo", text, { token: "ann-secret" });
  const page = await server.open(t, `task=${task.id}`);
  await signIn(page, "ann-secret");
  assert.equal((await download(page, "Download it")).toString(), text);
});

test("markup stays text, wherever an agent or a client puts it", async (t) => {
  const markup = `markup <img src=x onerror=alert(1)><script>alert(2)</script><b id="bold">`;
  const server = await Server.start(t);
  const task = await server.send("release", markup, { contextId: "<b>context</b>" });
  const page = await server.open(t, `task=${task.id}`);
  for (const place of ["h1", "#tasks", ".from-user", ".from-agent", ".artifact h3", ".description", ".artifact .text", ".file", ".choices"]) {
    await sees(page, place, markup);
  }
  await sees(page, ".facts", "<b>context</b>");
  await sees(page, ".file", "javascript:alert(1)");
  assert.equal(await page.locator("#app :is(b, img, script, svg, a[href^=javascript])").count(), 0);
  await screenshot(page, "markup");
});

test("a task of 100,000 chunks streams into a page that stays small", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t, "to=release");
  await say(page, "Flood");
  // The page has subscribed before the first chunk, so it gets them one by one.
  await sees(page, ".progress", "Ready");
  writeFileSync(join(server.folder, "go"), "");
  for (const when of ["as it streamed", "after a reload"]) {
    await reaches(page, "Completed");
    await sees(page, ".artifact .text", "99999 ...");
    const html = await page.content();
    assert.ok(html.length < 100_000, `the page has ${html.length} characters ${when}`);
    const lines = (await download(page, "Download all of it")).toString().trimEnd().split("\n");
    assert.equal(lines.length, 100_000);
    assert.ok(lines.every((line, index) => line.startsWith(`${index} `)));
    await screenshot(page, "chunks");
    await page.reload();
  }
});

test("the list is live, and its filters outlast a reload", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t);
  await sees(page, "#tasks-note", "No conversations yet.");
  await server.send("demo", "fail", { contextId: "red" });
  await server.send("release", "Release", { contextId: "red" });
  await lists(page, ["Release", "fail"]);
  for (let number = 0; number < 24; number++) await server.send("demo", `echo ${number}`);
  await sees(page, "#coverage", "From the newest 25 of 26 tasks");
  await press(page, "Show more");
  await sees(page, "#tasks", "fail");

  await page.getByRole("searchbox", { name: "Search" }).fill("red");
  await page.keyboard.press("Enter");
  await lists(page, ["Release", "fail"]);
  await page.getByLabel("Filter by agent").selectOption("release");
  await lists(page, ["Release"]);
  await page.getByLabel("Filter by state").selectOption("Failed");
  await sees(page, "#tasks-note", "No conversation matches.");
  await page.getByLabel("Filter by agent").selectOption("All agents");
  await page.reload();
  await lists(page, ["fail"]);
});

test("an approval is allowed and denied by keyboard alone", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t);
  await server.send("release", "Release a");
  await server.send("release", "Release b");
  await lists(page, ["Release b", "Release a"]);
  for (const [title, choice, answer] of [["Release a", "Allow once", "once"], ["Release b", "Deny", "reject"]]) {
    await tabTo(page, title);
    await page.keyboard.press("Enter");
    await reaches(page, "Needs input");
    await sees(page, ".choices:enabled", choice);
    await tabTo(page, choice);
    await page.keyboard.press("Enter");
    await sees(page, ".artifact", `the answer was ${answer}`);
    await reaches(page, "Completed");
  }
  await tabTo(page, "New conversation");
  await page.keyboard.press("Enter");
  await sees(page, "h1", "New conversation");
  await page.keyboard.type("echo typed\n");
  await sees(page, ".artifact", "typed");
});

test("it says when the connection is lost, and then shows the next attempt", async (t) => {
  const options = ["--store", "sqlite:tasks.db"];
  const server = await Server.start(t, ...options);
  const task = await server.send("release", "Migrate", { wait: false });
  const page = await server.open(t, `task=${task.id}`);
  await sees(page, ".progress", "Migrating the orders table");
  await server.stop();
  await sees(page, "#offline", "The connection is lost");
  await screenshot(page, "offline");
  await server.start(...options);
  await page.locator("#offline").waitFor({ state: "hidden" });
  await sees(page, ".artifact", "attempt 2 has begun");
  await sees(page, ".timeline", "Attempt 2");
  assert.deepEqual(await steps(page), ["Queued", "Attempt 1", "Attempt 2"]);
});

test("with authentication, a caller sees its own tasks and an operator everyone's", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens", "--operators", "olga");
  const others = await server.send("demo", "echo from bob", { token: "bob-secret" });
  await server.send("release", "Migrate for ann", { token: "ann-secret", wait: false });
  const page = await server.open(t, `task=${others.id}`);
  await signIn(page, "wrong");
  await sees(page, "#sign-in-problem", "not known here");
  await screenshot(page, "sign-in");
  await signIn(page, "Bearer ann-secret");
  await lists(page, ["Migrate for ann"]);
  await sees(page, "#pane", "There is no task");
  assert.equal(await page.getByLabel("Everyone’s tasks").isVisible(), false);

  await press(page, "Sign out");
  await signIn(page, "olga-secret");
  await sees(page, "#tasks-note", "No conversations yet.");
  await page.goto(`${page.url().split("#")[0]}#task=${others.id}`);
  await sees(page, ".artifact", "from bob");
  await page.getByLabel("Everyone’s tasks").check();
  await lists(page, ["Migrate for ann", "echo from bob"]);
  await sees(page, "#tasks .who", new RegExp(`ann · release · .*:${server.process.pid}`));
  await page.getByRole("link", { name: "Migrate for ann" }).click();
  await sees(page, ".read-only", "Only ann can write");
  await sees(page, ".stderr", "waiting for the database lock");
  const isAtEnd = (box) => box.firstChild.getBoundingClientRect().bottom <= box.getBoundingClientRect().bottom;
  assert.ok(await page.locator(".stderr").evaluate(isAtEnd));
  await screenshot(page, "operator");
  await press(page, "Cancel task");
  await reaches(page, "Canceled");

  await page.getByLabel("Filter by caller").fill("ann");
  await press(page, "Erase…");
  await sees(page, "dialog", /Erase 1 finished task of ann\?\s+release: Migrate for ann/);
  await screenshot(page, "erase");
  await press(page, "Keep them");
  await press(page, "Erase…");
  await press(page, "Erase them");
  await sees(page, "#erased", "Erased 1 task of ann.");
  await sees(page, "#pane", "no longer on the server");
  assert.equal(server.log.match(/act="list" caller="ann"/g).length, 1);
  await page.getByLabel("Filter by caller").fill("");
  await page.keyboard.press("Enter");
  await lists(page, ["echo from bob"]);
});

test("light and dark, on a laptop and a phone, nothing overflows and axe finds no serious fault", async (t) => {
  const server = await Server.start(t);
  await server.send("demo", "echo Hello from the command line");
  await server.send("demo", "fail the nightly import");
  await server.send("demo", "echo three quarterly figures");
  await server.send("release", "Migrate the orders table", { wait: false });
  await server.send("release", "What is new since 2.3.1?", { contextId: "release" });
  await server.send("release", "Release 2.4.0 to production", { contextId: "release" });
  const backgrounds = new Set();
  for (const colorScheme of ["light", "dark"]) {
    for (const [device, viewport] of Object.entries({ laptop: { width: 1280, height: 850 }, phone: { width: 320, height: 700 }, sideways: { width: 740, height: 320 } })) {
      const page = await server.open(t, "", { colorScheme, viewport });
      const look = (name) => checkLooks(page, `${device}-${colorScheme}-${name}`);
      await sees(page, "#tasks", "What is new");
      await look("list");
      await page.getByRole("link", { name: "What is new" }).click();
      await sees(page, ".choices:enabled", "Deny");
      await sees(page, ".markdown", "Exports");
      await look("task");
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
      if (device === "laptop") continue;
      await press(page, "Details");
      await sees(page, ".timeline", "Needs input");
      await page.getByLabel("Back to the conversations").click();
      await sees(page, "#tasks a:focus", "What is new");
      await page.getByRole("link", { name: "New conversation" }).click();
      await sees(page, ".agent", "Builds");
      await look("agents");
    }
  }
  assert.equal(backgrounds.size, 2);
});

test("an anonymous server lists only what this browser has started", async (t) => {
  const server = await Server.start(t, "--allow-anonymous");
  await server.send("demo", "echo a stranger's");
  const page = await server.open(t);
  await say(page, "echo mine");
  await reaches(page, "Completed");
  await lists(page, ["echo mine"]);
  await page.reload();
  await lists(page, ["echo mine"]);
});
