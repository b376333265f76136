// The official TypeScript client with its default timeouts, in the new revision and the old. `run` starts the server.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const OPTIONS = {
  "2026-07-28": { versionNegotiation: { mode: "auto" } },
  "2025-11-25": {},
  "2025-03-26": { supportedProtocolVersions: ["2025-03-26"] },
};
const endpoint = new URL(`${process.env.URL}/mcp`);

const chooseSecond = ({ params }) => ({ action: "accept", content: { answer: params.requestedSchema.properties.answer.enum[1] } });

async function connect(t, revision, onForm = chooseSecond) {
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} }, ...OPTIONS[revision] });
  client.setRequestHandler("elicitation/create", onForm);
  await client.connect(new StreamableHTTPClientTransport(endpoint));
  t.after(() => client.close());
  assert.equal(client.getNegotiatedProtocolVersion(), revision);
  return client;
}

async function stateIn(context, agent = "demo") {
  const page = await (await fetch(`${process.env.URL}/${agent}/tasks?contextId=${context}`)).json();
  return page.tasks?.[0]?.status.state;
}

async function untilState(context, state) {
  while ((await stateIn(context)) !== `TASK_STATE_${state}`) await setTimeout(20);
}

// Calls again by `taskId` for as long as a result says so, as a model would. Also counts the calls.
async function callToTheEnd(client, name, options) {
  let given = { message: "go" };
  for (let calls = 1; ; calls++) {
    const { content, isError } = await client.callTool({ name, arguments: given }, options);
    assert.ok(!isError);
    const again = /only the taskId "(.+?)"/.exec(content.at(-1).text);
    if (!again) return [content[0].text, calls];
    given = { taskId: again[1] };
  }
}

describe("the TypeScript client", { concurrency: true, timeout: 150_000 }, () => {
  for (const revision of ["2026-07-28", "2025-11-25"]) {
    test(`${revision} lists, calls, answers and cancels`, async (t) => {
      const client = await connect(t, revision);
      assert.deepEqual((await client.listTools()).tools.map((tool) => tool.name), ["demo", "choose", "quiz", "slow"]);
      const text = async (name, message) => (await client.callTool({ name, arguments: { message } })).content[0].text;
      assert.equal(await text("demo", "echo hello"), "hello");
      assert.equal(await text("choose", "go"), "opt-2");

      const [contextId, cancel] = [randomUUID(), new AbortController()];
      const call = client.callTool({ name: "demo", arguments: { message: "hold", contextId } }, { signal: cancel.signal });
      await untilState(contextId, "WORKING");
      cancel.abort();
      await assert.rejects(call);
      await untilState(contextId, "CANCELED");
    });

    test(`${revision} gets through 12 questions`, async (t) => {
      const calls = revision === "2026-07-28" ? 2 : 1;
      assert.deepEqual(await callToTheEnd(await connect(t, revision), "quiz"), ["1 2 3 4 5 6 7 8 9 10 11 12", calls]);
    });

    test(`${revision} gets through a task of 70 s, with and without progress`, async (t) => {
      const client = await connect(t, revision);
      const results = await Promise.all([{}, { onprogress() {} }].map((options) => callToTheEnd(client, "slow", options)));
      assert.deepEqual(results, [["done", 2], ["done", 2]]);
    });
  }

  test("2025-03-26 connects and calls", async (t) => {
    const client = await connect(t, "2025-03-26");
    assert.equal((await client.callTool({ name: "demo", arguments: { message: "echo hello" } })).content[0].text, "hello");
  });

  test("a form that is open when its call returns is canceled, and a late answer does nothing", async (t) => {
    let form;
    const client = await connect(t, "2025-11-25", (_, { mcpReq }) => new Promise(() => (form = mcpReq)));
    const contextId = randomUUID();
    const { content } = await client.callTool({ name: "choose", arguments: { message: "go", contextId } });
    assert.match(content.at(-1).text, /no approval/);
    assert.ok(form.signal.aborted);
    await client.transport.send({ jsonrpc: "2.0", id: form.id, result: { action: "accept", content: { answer: "opt-1" } } });
    assert.equal(await stateIn(contextId, "choose"), "TASK_STATE_INPUT_REQUIRED");
  });
});
