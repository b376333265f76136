// Starts the real binary, and opens its console in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

export const path = (name) => fileURLToPath(new URL(name, import.meta.url));

/** How long a test waits before it calls something stuck. */
const PATIENCE = Number(process.env.PATIENCE_MS ?? 60_000);

const CONFIG = `
[agents.demo]

[agents.release]
command = ${JSON.stringify([process.execPath, path("agent.js")])}
description = "Builds, tests and deploys a release."
card = "card.json"
mode = "jsonl"
retries = 1

[agents.lead]
command = ["sh", "-c", '"$0" send --agent demo echo built; "$0" send --agent demo ask; "$0" send --agent demo --wait ask; "$0" send --agent demo chunks 100000 50', "${process.env.BIN}"]
may-call = ["demo"]
`;

const SKILL = { name: "Ship", description: "Asks before it deploys.", tags: ["deploy"], examples: ["Release 2.4.0"] };

// Playwright turns the back/forward cache off, and users have it on.
const launch = { args: ["--disable-gpu", "--disable-quic"], ignoreDefaultArgs: ["--disable-back-forward-cache"] };
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, ...launch });
after(() => browser.close());

export class Server {
  folder = mkdtempSync(join(tmpdir(), "a2ad-console-"));
  address = "127.0.0.1:0";
  inherited = process.env;

  static async start(test, ...options) {
    const server = new Server();
    writeFileSync(join(server.folder, "a2ad.toml"), CONFIG);
    writeFileSync(join(server.folder, "card.json"), JSON.stringify({ skills: [SKILL] }));
    writeFileSync(join(server.folder, "tokens"), "ann:ann-secret\nbob:bob-secret\nolga:olga-secret\n");
    test.after(async () => {
      await server.stop();
      rmSync(server.folder, { recursive: true });
    });
    await server.start(...options);
    return server;
  }

  /** A second start takes the same port. */
  async start(...options) {
    const config = options.includes("--") ? [] : ["--config", "a2ad.toml"];
    const command = ["serve", ...config, "--listen", this.address, "--drain", "0s", ...options];
    const env = { ...this.inherited, ...this.variables };
    this.log = "";
    this.process = spawn(process.env.BIN, command, { cwd: this.folder, env, stdio: ["ignore", "pipe", "pipe"] });
    this.process.stderr.on("data", (text) => (this.log += text));
    this.exited = once(this.process, "exit");
    const { value } = await createInterface({ input: this.process.stdout })[Symbol.asyncIterator]().next();
    assert.match(value ?? "", /^listening on /, this.log);
    this.address = value.split(" ").at(-1);
  }

  async stop() {
    this.process.kill();
    this.process.kill("SIGCONT");
    await this.exited;
  }

  /** Sends as another client would, and gives the task. */
  async send(agent, text, { token, wait = true, metadata, ...fields } = {}) {
    const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text }], ...fields };
    const response = await fetch(`http://${this.address}/${agent}/message:send`, {
      method: "POST",
      headers: { "content-type": "application/json", authorization: `Bearer ${token}` },
      body: JSON.stringify({ message, metadata, configuration: { returnImmediately: !wait } }),
    });
    assert.equal(response.status, 200);
    return (await response.json()).task;
  }

  /** The test fails if the page throws, breaks its policy, opens a dialog or asks another origin for anything. */
  async open(test, fragment = "", { url = `http://${this.address}/`, inBrowser = browser, ...options } = {}) {
    const origin = new URL(url).origin;
    const context = await inBrowser.newContext({ viewport: { width: 1280, height: 760 }, ...options });
    context.setDefaultTimeout(PATIENCE);
    // This tries a change to the page's scripts or styles with no new build.
    if (process.env.PAGE_FROM_DISK) await context.route("**/@console/*", (route) => route.fulfill({ path: path(`../../../src/console/page/${route.request().url().split("/").at(-1)}`) }));
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => faults.push(dialog.message()) && dialog.dismiss());
    page.on("console", (line) => /Content.Security.Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => request.url().replace(/^blob:/, "").startsWith(origin) || faults.push(request.url()));
    test.after(async () => {
      await context.close();
      assert.deepEqual(faults, []);
    });
    await page.goto(`${url}#${fragment}`);
    return page;
  }

  /** Starts nginx with these `location` blocks on `port`, with TLS. */
  async proxy(test, port, locations) {
    const run = (program, words) => execFileSync(program, words.split(" "), { cwd: this.folder, stdio: "ignore" });
    run("openssl", "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test -keyout key.pem -out cert.pem");
    const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`).join(" ");
    const site = `listen 127.0.0.1:${port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; ${locations}`;
    const config = `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${folders} server { ${site} } }`;
    writeFileSync(join(this.folder, "nginx.conf"), config);
    const nginx = spawn("nginx", ["-p", this.folder, "-c", "nginx.conf", "-e", "nginx.log"]);
    test.after(() => nginx.kill());
    await eventually(() => fetch(`http://127.0.0.1:${port}`).catch(() => null));
  }
}

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export async function eventually(check) {
  for (const giveUp = Date.now() + PATIENCE; !(await check()); await new Promise((resolve) => setTimeout(resolve, 25))) {
    assert.ok(Date.now() < giveUp, `gave up waiting for ${check}`);
  }
}

export const box = (page) => page.locator("#pane > .composer, .foot > .composer").getByRole("textbox", { name: "Message" });

/** With a `key`, the button is reached by Tab and pressed with that. */
export async function download(page, name, key) {
  if (key) await tabTo(page, name);
  const start = key ? page.keyboard.press(key) : page.getByRole("button", { name, exact: true }).last().click();
  const [file] = await Promise.all([page.waitForEvent("download"), start]);
  return readFileSync(await file.path());
}

export async function tabTo(page, name) {
  const label = () => (document.activeElement.matches("a, button") ? (document.activeElement.ariaLabel ?? document.activeElement.textContent) : "");
  for (let presses = 0; !(await page.evaluate(label)).startsWith(name); presses++) {
    assert.ok(presses < 80, `Tab never reaches ${name}`);
    await page.keyboard.press("Tab");
  }
}

/** Takes a screenshot, and fails if anything sticks out of the window or axe finds a serious fault. */
export async function checkLooks(page, name) {
  await screenshot(page, name);
  const sticksOut = (elements) => elements.filter((one) => one.getBoundingClientRect().right > innerWidth).map((one) => one.outerHTML);
  assert.deepEqual(await page.locator("body *").evaluateAll(sticksOut), []);
  await page.evaluate(readFileSync(path("node_modules/axe-core/axe.min.js"), "utf8"));
  const { violations } = await page.evaluate(() => globalThis.axe.run({ preload: false }));
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  assert.deepEqual(serious.map(({ id, nodes }) => [id, nodes.map((node) => node.html)]), []);
}

export const usersWords = (page) => page.locator(".scroller .from-user .text").allTextContents();

export async function search(page, words) {
  await page.getByRole("searchbox", { name: "Search" }).fill(words);
  await page.keyboard.press("Enter");
}

/** Goes one step back, and fails if the URL or the search box then has anything in it. */
export async function backShowsNothing(page) {
  await page.evaluate(() => new Promise((resolve) => addEventListener("hashchange", () => resolve(), { once: true }) ?? history.back()));
  assert.equal(await page.evaluate(() => location.hash + document.querySelector("[name=find]").value), "");
}

export const screenshot = (page, name) =>
  page.screenshot({ path: path(`../../../target/console-screenshots/${name}.png`), animations: "disabled" });

export const sees = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
export const reaches = (page, state) => sees(page, ".pane-head .badge", state);
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

export async function say(page, text) {
  await box(page).fill(text);
  await box(page).press("Enter");
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
}

/** Waits until the list has exactly these titles. */
export async function lists(page, titles) {
  const matches = (wanted) => [...document.querySelectorAll("#tasks .title")].map((title) => title.textContent).join() === wanted;
  for (const giveUp = Date.now() + PATIENCE; !(await page.evaluate(matches, titles.join())); await page.waitForTimeout(25)) {
    if (Date.now() > giveUp) assert.deepEqual(await page.locator("#tasks .title").allTextContents(), titles);
  }
}
