"""The official Python SDK with its in-memory store. The words are those of peers/src/lib.rs."""

import asyncio
import os
import socket

import grpc
import uvicorn
import uvloop
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from a2a.types.a2a_pb2 import AgentCapabilities, AgentCard, Part
from function import echo
from starlette.applications import Starlette


class Agent(AgentExecutor):
    def __init__(self) -> None:
        self.gate = asyncio.Semaphore(0)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        texts = await self.work(context.get_user_input())
        for index, text in enumerate(texts):
            parts, append, last = [Part(text=text)], index > 0, index + 1 == len(texts)
            await updater.add_artifact(parts, "output", append=append, last_chunk=last)
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id is not None and context.context_id is not None
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def work(self, text: str) -> list[str]:
        """Wait as long as the first word says, then give the chunks of the one artifact."""
        word, _, rest = text.partition(" ")
        match word:
            case "chunks" | "gated":
                if word == "gated":
                    await self.gate.acquire()
                return [f"{index:.<64}" for index in range(int(rest))]
            case "open":
                self.gate.release()
                return []
            case "echo":
                return [await echo(text)]
            case "hold":
                await asyncio.Event().wait()
        return [rest]


async def serve_grpc(handler: DefaultRequestHandler) -> None:
    server = grpc.aio.server()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)  # type: ignore[no-untyped-call]
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


async def serve_json(handler: DefaultRequestHandler) -> None:
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="error")).serve([listener])


async def main() -> None:
    card = AgentCard(name="bench", capabilities=AgentCapabilities(streaming=True))
    serve = serve_json if "BENCH_JSON" in os.environ else serve_grpc
    await serve(DefaultRequestHandler(Agent(), InMemoryTaskStore(), card))


if __name__ == "__main__":
    uvloop.run(main())
