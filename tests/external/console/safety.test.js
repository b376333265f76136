// The page does only what its user chose, shows only that user's data, and says what is in the way.

import assert from "node:assert/strict";
import { generateKeyPairSync, sign } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Server, box, eventually, freePort, lists, press, reaches, say, sees, signIn } from "./harness.js";

test("a double click approves one request, and the history shows what was clicked", async (t) => {
  const page = await (await Server.start(t)).open(t, "to=release");
  await say(page, "Thrice");
  await sees(page, ".choices:enabled", "Allow once");
  const { x, y } = await page.getByRole("button", { name: "Allow once" }).boundingBox();
  assert.ok(y < 760, "the question is out of sight");
  await page.mouse.click(x + 5, y + 5);
  // The second click of the pair comes as late as any can.
  await sees(page, ".question:has(.choices:enabled)", "Step 2?");
  await page.getByRole("button", { name: "Allow once" }).dispatchEvent("click", { detail: 2 });
  await press(page, "Deny");
  await sees(page, ".question", "Step 3?");
  await eventually(async () => (await page.locator(".from-user .text").allTextContents()).join() === "Thrice,Allow once,Deny");
});

test("an answer to a question that has closed is not sent", async (t) => {
  const server = await Server.start(t);
  const task = await server.send("demo", "ask");
  const page = await server.open(t, `task=${task.id}`);
  await sees(page, ".question", "What next?");
  await box(page).fill("echo late");
  await fetch(`http://${server.address}/tasks/${task.id}:cancel`, { method: "POST" });
  await reaches(page, "Canceled");
  await box(page).press("Enter");
  await sees(page, ".composer .problem", "nothing was sent");
  assert.equal(await box(page).inputValue(), "echo late");
  assert.equal(await page.locator(".turn").count(), 1);
});

test("a send that is repeated makes one task, and what is typed meanwhile stays", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t);
  await page.route("**/message:send", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await say(page, "echo once");
  await sees(page, ".composer .problem", "cannot be reached");
  const held = new Promise((resolve) => page.route("**/message:send", resolve, { times: 1 }));
  await page.route("**/@a2ad/tasks/*", (route) => route.fulfill({ status: 429 }), { times: 1 });
  await box(page).press("Enter");
  await sees(page, ".composer button", "Sending…");
  await page.keyboard.type("and more");
  await (await held).continue();
  await reaches(page, "Completed");
  assert.equal(await box(page).inputValue(), "and more");
  assert.equal((await (await fetch(`http://${server.address}/tasks`)).json()).totalSize, 1);
});

test("a follow-up or an answer whose response is lost runs once, even after it has shown up and a reload", async (t) => {
  const server = await Server.start(t);
  const first = await server.send("demo", "echo first");
  const page = await server.open(t, `task=${first.id}`);
  await reaches(page, "Completed");
  const loseAndRepeat = async (text, effect) => {
    await page.route("**/message:send", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await say(page, text);
    await sees(page, ".composer .problem", "cannot be reached");
    await page.reload();
    await sees(page, ...effect);
    await box(page).press("Enter");
    await eventually(async () => (await box(page).inputValue()) === "");
  };
  await loseAndRepeat("ask", [".question", "What next?"]);
  await loseAndRepeat("echo second", [".artifact", "second"]);
  assert.equal((await (await fetch(`http://${server.address}/tasks`)).json()).totalSize, 2);
});

test("a program that completes with a code shows the code, and its stderr letter for letter", async (t) => {
  const server = await Server.start(t, "--ok-exit", "0,1", "--", "sh", "-c", "cat >&2; exit 1");
  const page = await server.open(t);
  await say(page, "# `a` is **not** declared");
  await sees(page, ".ending .tag", "exit code 1");
  await sees(page, ".ending", "The agent exited with code 1.");
  await sees(page, '[aria-label="Artifact stderr"]', "# `a` is **not** declared");
});

test("a draft keeps its agent and its files, and no other agent stands in for one", async (t) => {
  const server = await Server.start(t, "--max-request-bytes", "64KiB");
  await server.send("demo", "echo earlier");
  const page = await server.open(t, "to=Nobody");
  await sees(page, ".problem", "no agent Nobody here");
  await say(page, "Copy");
  await sees(page, ".composer .problem", "Choose an agent first");
  await page.getByRole("radio", { name: "release" }).check();
  await page.locator("input[type=file]").setInputFiles({ name: "big.bin", mimeType: "a/b", buffer: Buffer.alloc(60_000) });
  await sees(page, ".composer .problem", "too large");
  await page.getByLabel("Filter by state").selectOption("Completed");
  await page.getByRole("link", { name: "echo earlier" }).click();
  await reaches(page, "Completed");
  await page.getByRole("link", { name: "New conversation" }).click();
  await sees(page, ".attached", "big.bin");
  await sees(page, ".agent:has(:checked)", "release");
});

test("when a JWT expires, its draft waits for the same caller and reaches no other", async (t) => {
  const { publicKey, privateKey } = generateKeyPairSync("ed25519");
  const token = (sub, seconds) => {
    const parts = [{ alg: "EdDSA" }, { sub, iss: "i", aud: "a", exp: Math.floor(Date.now() / 1000) + seconds }];
    const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
    return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`;
  };
  const server = await Server.start(t);
  writeFileSync(join(server.folder, "keys.json"), JSON.stringify({ keys: [publicKey.export({ format: "jwk" })] }));
  await server.stop();
  await server.start("--jwks", "keys.json", "--jwt-issuer", "i", "--jwt-audience", "a");
  const page = await server.open(t);
  await signIn(page, token("ann", 2));
  await box(page).fill("private");
  for (const [caller, draft] of [["ann", "private"], ["bob", ""]]) {
    await sees(page, "#sign-in-problem", "no longer accepted");
    await signIn(page, token(caller, 2));
    await sees(page, "#caller", caller);
    assert.equal(await box(page).inputValue(), draft);
  }
});

test("the back/forward cache shows nothing of a user who has signed out", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens");
  const task = await server.send("demo", "echo private", { token: "ann-secret" });
  const page = await server.open(t, `task=${task.id}`);
  await signIn(page, "ann-secret");
  await reaches(page, "Completed");
  await page.evaluate(() => addEventListener("pagehide", ({ persisted }) => localStorage.setItem("left", [persisted, document.body.textContent])));
  await page.goto(`http://${server.address}/healthz`);
  await page.goto(`http://${server.address}/`);
  assert.equal(await page.evaluate(() => localStorage.getItem("left")), "true,");
  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  await page.evaluate(() => history.go(-2));
  await eventually(() => page.evaluate(() => navigation.canGoForward && location.hash === "" && !document.querySelector("#sign-in").hidden).catch(() => false));
  assert.doesNotMatch(await page.content(), /private/);
});

test("a server that hangs gets the banner, and its other agents show after a restart", async (t) => {
  const server = await Server.start(t);
  const page = await server.open(t);
  await sees(page, ".agent", "release");
  server.process.kill("SIGSTOP");
  await sees(page, "#offline", "The connection is lost");
  await server.stop();
  await server.start("--name", "counter", "--", "wc");
  await sees(page, ".agent", "counter");
  assert.equal(await page.locator(".agent").count(), 1);
});

test("behind nginx, which ends TLS: a sign-in for each path, and a word on what is wrong", async (t) => {
  const port = await freePort();
  const url = `https://127.0.0.1:${port}`;
  const servers = {
    one: await Server.start(t, "--tokens", "tokens"),
    two: await Server.start(t, "--tokens", "tokens"),
    named: await Server.start(t, "--public-url", `${url}/named/`),
    unnamed: await Server.start(t),
  };
  const locations = Object.entries(servers).map(([name, { address }]) => `location /${name} { proxy_pass http://${address}; rewrite ^/${name}/?(.*) /$1 break; }`);
  await servers.one.proxy(t, port, locations.join(" "));
  const page = await servers.one.open(t, "", { url: `${url}/one/`, ignoreHTTPSErrors: true });
  await signIn(page, "ann-secret");
  await sees(page, "#caller", "ann");
  await page.goto(`${url}/two/`);
  await page.getByLabel("Token").waitFor();
  await page.goto(`${url}/two`);
  await sees(page, ".unloaded", "must end in a slash");
  await page.goto(`${url}/unnamed/`);
  await sees(page, "[role=alert]", "--public-url");
  await eventually(() => servers.unnamed.log.includes("--public-url"));

  await page.goto(`${url}/named/`);
  await say(page, "chunks 3 50");
  await reaches(page, "Completed");
  await page.locator("input[type=file]").setInputFiles({ name: "a.bin", mimeType: "a/b", buffer: Buffer.alloc(1_000_000) });
  await say(page, "hi");
  await sees(page, ".composer .problem", "too large for a proxy");
});

test("one replica on PostgreSQL shows, answers and cancels what another runs", async (t) => {
  const options = ["--store", process.env.TEST_POSTGRES_URL];
  const [here, there] = [await Server.start(t, ...options), await Server.start(t, ...options)];
  const task = await there.send("release", "Release");
  const page = await here.open(t, `task=${task.id}`);
  // Playwright scrolls while it waits for a button, and the page would then stop following the newest task.
  await sees(page, ".choices:enabled", "Allow once");
  await press(page, "Allow once");
  await sees(page, ".artifact", "the answer was once");
  await reaches(page, "Completed");
  await there.send("release", "Migrate", { contextId: task.contextId, wait: false });
  await sees(page, ".progress", "Migrating the orders table");
  await press(page, "Cancel task");
  await sees(page, ".timeline", "Canceled");
  await lists(page, ["Release"]);
});
