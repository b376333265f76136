// The tests that run other programs, which `run` gives no network but loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

// An older Playwright, because the newer ones send commands that Firefox ESR does not have.
import { firefox } from "playwright-for-firefox";

import { Server, backShowsNothing, lists, path, press, reaches, say, screenshot, search, sees, signIn } from "./harness.js";

test("three approvals in a row from the real Claude agent", async (t) => {
  const model = spawn("python3", ["-B", path("../acp/model.py")]);
  t.after(() => model.kill());
  const url = String(await once(model.stdout, "data")).trim();
  const server = await Server.start(t);
  await server.stop();
  const quiet = { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", ANTHROPIC_API_KEY: "none" };
  server.inherited = {};
  server.variables = { ...quiet, ANTHROPIC_BASE_URL: url, HOME: server.folder, PATH: process.env.AGENTS_PATH };
  await server.start("--mode", "acp", "--", "claude-agent-acp");
  const page = await server.open(t);
  await say(page, `[[run touch one]] [[write ${server.folder}/two quince]] [[run touch three]]`);
  for (const [shown, choice] of [[/Command:\s+touch one/, "Yes"], [/File: .*\/two[^]*\+quince/, "No"], [/Command:\s+touch three/, "Yes"]]) {
    await sees(page, ".question:has(.choices:enabled)", shown);
    await screenshot(page, `approval-${choice}`);
    await press(page, choice);
  }
  await reaches(page, "Completed");
  assert.deepEqual(["one", "two", "three"].map((name) => existsSync(join(server.folder, name))), [true, false, true]);
});

async function openInFirefox(t, server, fragment) {
  const env = { ...process.env, HOME: server.folder };
  const inBrowser = await firefox.launch({ channel: "moz-firefox", executablePath: process.env.FIREFOX, env });
  const page = await server.open(t, fragment, { inBrowser });
  t.after(() => inBrowser.close());
  return page;
}

test("the main path, in Firefox", async (t) => {
  const page = await openInFirefox(t, await Server.start(t), "to=release");
  await say(page, "What is new?");
  await sees(page, ".markdown strong", "Exports");
  await say(page, "Release");
  await press(page, "Allow once");
  await sees(page, ".artifact", "the answer was once");
  await reaches(page, "Completed");
  await say(page, "Migrate");
  await sees(page, ".progress", "Migrating");
  await press(page, "Cancel task");
  await reaches(page, "Canceled");
  await lists(page, ["What is new?"]);
});

test("in Firefox, Back shows the next user nothing of a step whose link was clicked twice", async (t) => {
  const server = await Server.start(t, "--tokens", "tokens");
  await server.send("demo", "echo merger", { token: "ann-secret" });
  const page = await openInFirefox(t, server, "");
  await signIn(page, "ann-secret");
  await search(page, "merger");
  await page.locator("#tasks a").click();
  await reaches(page, "Completed");
  await page.locator("#tasks a").click();
  await search(page, "other");
  await lists(page, []);
  await press(page, "Sign out");
  await signIn(page, "bob-secret");
  await sees(page, "#caller", "bob");
  await backShowsNothing(page);
});
