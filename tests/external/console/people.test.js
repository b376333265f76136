// Approvers, parameters, and what operators learn of the sandbox.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Server, box, checkLooks, download, eventually, press, reaches, say, screenshot, sees, signIn, tabTo } from "./harness.js";

/** Serves only the agent that asks, since a `text` program cannot have approvers. */
function withApprovers(t, names) {
  const agent = ["--name", "release", "--mode", "jsonl", "--", process.execPath, `${import.meta.dirname}/agent.js`];
  return Server.start(t, "--tokens", "tokens", "--approvers", names, ...agent);
}

test("an approver finds another caller's deploy, judges it and allows it, on a phone and by keyboard alone", async (t) => {
  const server = await withApprovers(t, "olga");
  for (const colorScheme of ["light", "dark"]) {
    const task = await server.send("release", "Release 2.4.0", { token: "ann-secret" });
    const page = await server.open(t, "", { viewport: { width: 360, height: 700 }, colorScheme });
    await page.locator("#token:focus").waitFor();
    await page.keyboard.type("olga-secret\n");
    await sees(page, "#approvals a", /May I run .*ann · release · Release 2\.4\.0/);
    assert.equal(await page.title(), "(1) a2ad");
    await checkLooks(page, `approver-${colorScheme}-list`);
    await tabTo(page, "May I run");
    await page.keyboard.press("Enter");
    await sees(page, ".artifact", "412 passed");
    await sees(page, ".choices:enabled", "Allow once");
    await checkLooks(page, `approver-${colorScheme}-task`);
    assert.equal(JSON.parse(await download(page, "Download plan.json", "Enter")).regions, 3);
    await tabTo(page, "Allow once");
    await page.keyboard.press("Enter");
    await sees(page, ".hint", "Your answer was taken");
    await eventually(async () => (await page.title()) === "a2ad");
    assert.equal(await page.locator(".problem:visible").count(), 0);
    await screenshot(page, `approver-${colorScheme}-done`);
    await tabTo(page, "Back to the conversations");
    await page.keyboard.press("Enter");
    await sees(page, "#approvals", "Nothing waits");

    await press(page, "Sign out");
    await signIn(page, "ann-secret");
    await page.locator("#tasks a").first().click();
    await sees(page, ".from-user", /Answered by olga\s*Allow once/);
    await sees(page, ".artifact", "the answer was once");
    assert.ok(page.url().includes(task.id));
  }
});

test("an owner who is no approver gets no buttons, and an approver gets each next question", async (t) => {
  const server = await withApprovers(t, "olga,bob");
  const task = await server.send("release", "Thrice", { token: "ann-secret" });
  const [owner, approver] = [await server.open(t, `task=${task.id}`), await server.open(t, `task=${task.id}`)];
  await signIn(owner, "ann-secret");
  await sees(owner, ".question", "Only olga or bob may answer");
  assert.equal(await owner.locator(".choices").count(), 0);
  await signIn(approver, "olga-secret");
  await press(approver, "Deny");
  await sees(approver, ".question", "Step 2?");
  await say(approver, "opt-1");
  await sees(approver, ".question", "Step 3?");
  const asked = await fetch(`http://${server.address}/tasks/${task.id}`, { headers: { authorization: "Bearer bob-secret" } });
  const metadata = { "a2ad.answerTo": (await asked.json()).status.timestamp };
  await server.send("release", "opt-2", { token: "bob-secret", taskId: task.id, metadata });
  await sees(approver, ".composer .problem", "already answered");
  await sees(owner, ".from-user", "Answered by bob");
  assert.deepEqual(await owner.locator(".from-user h3").allTextContents(), ["You", "Answered by olga", "Answered by olga", "Answered by bob"]);
});

test("an agent's parameters are a form, whose values outlast a reload and stay for the next task", async (t) => {
  const parameters = ["lines:integer", "word=plain", "loud:boolean=false"].flatMap((one) => ["--param", one]);
  const server = await Server.start(t, ...parameters, "--", "echo", "got", "{a2a.param.lines}", "{a2a.param.word}", "{a2a.param.loud}");
  const page = await server.open(t);
  await press(page, "Send");
  await page.locator(".fields :invalid:focus").waitFor();
  await page.getByLabel("lines").fill("9007199254740993");
  await page.getByLabel("loud").selectOption("true");
  await page.reload();
  await page.getByLabel("word").fill("-x");
  await checkLooks(page, "parameters");
  await press(page, "Send");
  await sees(page, ".composer .problem", "`word`");
  await page.getByLabel("word").fill("two words");
  await press(page, "Send");
  await sees(page, ".artifact", "got 9007199254740993 two words true");
  await reaches(page, "Completed");
  await page.getByLabel("lines").fill("2");
  await box(page).press("Enter");
  await sees(page, ".artifact", "got 2 two words true");
});

test("an operator sees the paths and the hosts that the sandbox refused, and the caller does not", async (t) => {
  // The agent asks only the server's own proxy, which refuses before it looks the name up.
  const script = 'python3 -c "import urllib.request as r; r.urlopen(\'http://packages.invalid/\')"; echo >forbidden.txt; true';
  const server = await Server.start(t, "--tokens", "tokens", "--operators", "olga", "--allow-net", "none", "--", "sh", "-c", script);
  const task = await server.send("sh", "go", { token: "ann-secret" });
  const page = await server.open(t, `task=${task.id}`);
  await signIn(page, "ann-secret");
  await sees(page, ".ending", "reason: sandbox");
  await sees(page, ".timeline", "Failed");
  assert.doesNotMatch(await page.content(), /forbidden\.txt|packages\.invalid/);
  await press(page, "Sign out");
  await signIn(page, "olga-secret");
  await page.getByLabel("Everyone’s tasks").check();
  await page.locator("#tasks a").click();
  await sees(page, ".refusals", /refused a write to .*forbidden\.txt/);
  await sees(page, ".refusals", /may not reach packages\.invalid.*--allow-net/);
  await screenshot(page, "refusals");

  await page.getByLabel("Filter by caller").fill("bob");
  await press(page, "Erase…");
  await sees(page, "#erased", "bob has no finished task to erase.");
});
