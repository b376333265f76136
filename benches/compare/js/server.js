// The official JS SDK with its in-memory store. The words are those of peers/src/lib.rs.

import { AgentCard, TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { jsonRpcHandler, UserBuilder as HttpUser } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService, UserBuilder as GrpcUser } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import express from "express";

const CHUNK_BYTES = 64;

let openGate = () => {};

/**
 * Waits as long as the first word says, then gives the chunks of the one artifact.
 * @param {string} text
 * @returns {Promise<string[]>}
 */
async function work(text) {
  const [word, rest] = text.split(" ");
  if (word === "open") {
    openGate();
    return [];
  }
  if (word === "hold") await new Promise(() => {});
  if (word === "gated") await new Promise((resolve) => (openGate = () => resolve(undefined)));
  if (word === "echo") return [rest];
  return Array.from({ length: Number(rest) }, (_, index) => String(index).padEnd(CHUNK_BYTES, "."));
}

/** @param {TaskState} state */
function status(state) {
  return { state, message: undefined, timestamp: new Date().toISOString() };
}

/**
 * @param {string} value
 * @returns {import("@a2a-js/sdk").Artifact}
 */
function artifact(value) {
  return {
    artifactId: "output",
    name: "",
    description: "",
    parts: [{ content: { $case: "text", value }, metadata: undefined, filename: "", mediaType: "" }],
    metadata: undefined,
    extensions: [],
  };
}

/** @type {import("@a2a-js/sdk/server").AgentExecutor} */
const agent = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const update = { taskId, contextId, metadata: undefined };
    const task = { id: taskId, contextId, artifacts: [], history: [userMessage], metadata: undefined };
    bus.publish(AgentEvent.task({ ...task, status: status(TaskState.TASK_STATE_SUBMITTED) }));
    bus.publish(AgentEvent.statusUpdate({ ...update, status: status(TaskState.TASK_STATE_WORKING) }));
    const texts = await work(userMessage.parts[0].content?.value);
    for (const [index, text] of texts.entries()) {
      const chunk = { artifact: artifact(text), append: index > 0, lastChunk: index + 1 === texts.length };
      bus.publish(AgentEvent.artifactUpdate({ ...update, ...chunk }));
    }
    bus.publish(AgentEvent.statusUpdate({ ...update, status: status(TaskState.TASK_STATE_COMPLETED) }));
    bus.finished();
  },
  async cancelTask(_, bus) {
    bus.finished();
  },
};

const card = AgentCard.fromJSON({
  name: "bench",
  capabilities: { streaming: true },
  supportedInterfaces: ["GRPC", "JSONRPC"].map((protocolBinding) => ({ protocolBinding, protocolVersion: "1.0" })),
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), agent);

if (process.env.BENCH_JSON) {
  const app = express().use(jsonRpcHandler({ requestHandler, userBuilder: HttpUser.noAuthentication }));
  const server = app.listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    console.log(`listening on 127.0.0.1:${port}`);
  });
} else {
  const server = new Server();
  server.addService(A2AService, grpcService({ requestHandler, userBuilder: GrpcUser.noAuthentication }));
  server.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (error, port) => {
    if (error) throw error;
    console.log(`listening on 127.0.0.1:${port}`);
  });
}
