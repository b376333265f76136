// An agent on the official JS SDK. test_remote.py says what it does.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService, UserBuilder as GrpcUser } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import express from "express";

const ENDINGS = { ask: "INPUT_REQUIRED", fail: "FAILED", reject: "REJECTED" };
const PAUSES = { hold: 600_000, slow: 100 };

/** The context of each task, by its id. */
const contexts = new Map();

/** @param {string} text */
const message = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });

/**
 * @param {string} taskId
 * @param {string} state
 * @param {string} [words]
 */
function statusUpdate(taskId, state, words) {
  const status = { state: `TASK_STATE_${state}`, message: words && message(words), timestamp: new Date().toISOString() };
  return AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId: contexts.get(taskId), status }));
}

/** @type {import("@a2a-js/sdk/server").AgentExecutor} */
const agent = {
  async execute({ taskId, contextId, userMessage, task }, bus) {
    const { parts } = Message.toJSON(userMessage);
    const text = parts[0].text ?? "";
    if (text === "reply") {
      bus.publish(AgentEvent.message(Message.fromJSON(message("hi"))));
      return bus.finished();
    }
    const add = (artifactId, parts, append) => {
      const update = { taskId, contextId, artifact: { artifactId, parts }, append };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON(update)));
    };
    contexts.set(taskId, contextId);
    bus.publish(AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } })));
    bus.publish(statusUpdate(taskId, "WORKING"));
    if (text in ENDINGS) {
      bus.publish(statusUpdate(taskId, ENDINGS[text], `As told: ${text}`));
      return bus.finished();
    }
    for (const [index, word] of text.split(" ").filter(Boolean).entries()) {
      add("words", [{ text: `${word}\n` }], index > 0);
      await sleep(PAUSES[word] ?? 0);
    }
    const files = parts.filter((part) => part.raw);
    if (files.length > 0) add("copy", files, false);
    bus.publish(statusUpdate(taskId, "COMPLETED"));
    bus.finished();
  },
  async cancelTask(taskId, bus) {
    bus.publish(statusUpdate(taskId, "CANCELED"));
    bus.finished();
  },
};

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const base = `http://127.0.0.1:${listener.address().port}`;
const grpcServer = new Server();
const grpcPort = await promisify(grpcServer.bindAsync).call(grpcServer, "127.0.0.1:0", ServerCredentials.createInsecure());

for (const [name, protocolBinding, url] of [
  ["grpc", "GRPC", `127.0.0.1:${grpcPort}`],
  ["jsonrpc", "JSONRPC", `${base}/jsonrpc`],
  ["rest", "HTTP+JSON", `${base}/rest`],
]) {
  const card = AgentCard.fromJSON({
    name: "words",
    description: "Says each word.",
    skills: [{ id: "say", name: "Say", description: "One word a line.", tags: ["words"] }],
    capabilities: { streaming: true },
    supportedInterfaces: [{ url, protocolBinding, protocolVersion: "1.0" }],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), agent);
  app.use(`/${name}/.well-known/agent-card.json`, agentCardHandler({ agentCardProvider: requestHandler }));
  if (name === "grpc") {
    grpcServer.addService(A2AService, grpcService({ requestHandler, userBuilder: GrpcUser.noAuthentication }));
  } else {
    const handler = name === "rest" ? restHandler : jsonRpcHandler;
    app.use(`/${name}`, handler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
  }
}
console.log(base);
