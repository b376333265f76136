// Streams, resumes and cancels tasks of the demo agent. Usage: node client.js HOST:PORT

import { randomUUID } from "node:crypto";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import protobuf from "protobufjs";

/** @import { ProtoGrpcType } from "./generated/a2a.js" */
/** @import { SendMessageRequest } from "./generated/lf/a2a/v1/SendMessageRequest.js" */
/** @import { Task__Output as Task } from "./generated/lf/a2a/v1/Task.js" */

const proto = loadSync(`${import.meta.dirname}/../../../proto/a2a.proto`, { enums: String, defaults: true });
const { lf } = /** @type {ProtoGrpcType} */ (/** @type {unknown} */ (grpc.loadPackageDefinition(proto)));
const agent = new lf.a2a.v1.A2AService(process.argv[2], grpc.credentials.createInsecure());
const version = grpc.Metadata.fromHttp2Headers({ "a2a-version": "1.0" });

// grpc-js leaves an error's details encoded. These are the parts of google.rpc that hold them.
const { root: rpc } = protobuf.parse(`syntax = "proto3";
  message Status { repeated Any details = 3; }
  message Any { string type_url = 1; bytes value = 2; }
  message ErrorInfo { string reason = 1; string domain = 2; map<string, string> metadata = 3; }`);

/** @param {grpc.ServiceError} error */
function errorInfo(error) {
  const decode = (/** @type {string} */ type, /** @type {Buffer} */ bytes) =>
    rpc.lookupType(type).toObject(rpc.lookupType(type).decode(bytes), { defaults: true });
  for (const status of error.metadata.get("grpc-status-details-bin")) {
    for (const { typeUrl, value } of decode("Status", Buffer.from(status)).details) {
      if (typeUrl.endsWith("/google.rpc.ErrorInfo")) return decode("ErrorInfo", value);
    }
  }
  throw error;
}

/** @type {(text: string, taskId?: string, wait?: boolean) => SendMessageRequest} */
const say = (text, taskId = "", wait = true) => ({
  message: { messageId: randomUUID(), taskId, role: "ROLE_USER", parts: [{ text }] },
  configuration: { returnImmediately: !wait },
});

/** @param {SendMessageRequest} request @returns {Promise<Task | null | undefined>} */
const send = (request) =>
  new Promise((resolve, reject) =>
    agent.sendMessage(request, version, (error, reply) => (error ? reject(error) : resolve(reply?.task))),
  );

/** @param {string | undefined} id @returns {Promise<Task | undefined>} */
const cancel = (id) =>
  new Promise((resolve, reject) =>
    agent.cancelTask({ id }, version, (error, task) => (error ? reject(error) : resolve(task))),
  );

for await (const { artifactUpdate, statusUpdate } of agent.sendStreamingMessage(say("chunks 3"), version)) {
  if (artifactUpdate) console.log("chunk:", artifactUpdate.artifact.parts[0].text.split(" ")[0]);
  if (statusUpdate) console.log("status:", statusUpdate.status.state);
}

let task = await send(say("ask"));
console.log("asked:", task?.status?.state);
task = await send(say("echo hello", task?.id));
console.log("resumed:", task?.status?.state, task?.artifacts[0].parts[0].text);

task = await send(say("hold", "", false));
task = await cancel(task?.id);
console.log("canceled:", task?.status?.state);

await cancel(task?.id).catch((error) => {
  const { reason, metadata } = errorInfo(error);
  console.log("cancel again:", reason, metadata.state);
});
agent.close();
