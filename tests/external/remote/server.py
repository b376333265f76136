"""An agent on the official Python SDK. test_remote.py says what it does."""

import asyncio
import socket

import grpc
import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from a2a.types.a2a_pb2 import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Message, Part, Role
from starlette.applications import Starlette
from starlette.routing import Mount


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        text = context.get_user_input()
        if text == "reply":
            reply = Message(message_id="1", role=Role.ROLE_AGENT, parts=[Part(text="hi")])
            await event_queue.enqueue_event(reply)
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        endings = {"ask": updater.requires_input, "fail": updater.failed, "reject": updater.reject}
        if text in endings:
            await endings[text](updater.new_agent_message([Part(text=f"As told: {text}")]))
            return
        for index, word in enumerate(text.split()):
            await updater.add_artifact([Part(text=f"{word}\n")], "words", append=index > 0)
            await asyncio.sleep({"hold": 600, "slow": 0.1}.get(word, 0))
        if files := [part for part in context.message.parts if part.raw]:
            await updater.add_artifact(files, "copy")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(binding: str, url: str, streams: bool = True) -> AgentCard:
    return AgentCard(
        name="words",
        description="Says each word.",
        skills=[AgentSkill(id="say", name="Say", description="One word a line.", tags=["words"])],
        capabilities=AgentCapabilities(streaming=streams),
        supported_interfaces=[AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")],
    )


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    grpc_server = grpc.aio.server()
    cards = {
        "grpc": card("GRPC", f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}"),
        "jsonrpc": card("JSONRPC", f"{base}/jsonrpc/"),
        "rest": card("HTTP+JSON", f"{base}/rest"),
        "polling": card("JSONRPC", f"{base}/polling/", streams=False),
    }
    mounts = []
    for name, one in cards.items():
        handler = DefaultRequestHandler(Agent(), InMemoryTaskStore(), one)
        routes = [*create_agent_card_routes(one)]
        if name == "grpc":
            a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)  # type: ignore[no-untyped-call]
        else:
            routes += create_rest_routes(handler) if name == "rest" else create_jsonrpc_routes(handler, "/")
        mounts.append(Mount(f"/{name}", routes=routes))
    await grpc_server.start()
    print(base, flush=True)
    await uvicorn.Server(uvicorn.Config(Starlette(routes=mounts), log_level="error")).serve([listener])


if __name__ == "__main__":
    asyncio.run(main())
