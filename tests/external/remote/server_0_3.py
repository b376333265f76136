"""An agent on the official Python SDK for A2A 0.3. test_remote.py says what it does."""

import asyncio
import socket

import uvicorn
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, FilePart, Part, TextPart
from a2a.utils import new_agent_text_message, new_task
from starlette.applications import Starlette
from starlette.routing import Mount


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        text = context.get_user_input()
        if text == "reply":
            await event_queue.enqueue_event(new_agent_text_message("hi"))
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        words = updater.new_agent_message([Part(TextPart(text=f"As told: {text}"))])
        if text == "ask":
            await updater.requires_input(words, final=True)
        elif text in ("fail", "reject"):
            await (updater.failed if text == "fail" else updater.reject)(words)
        else:
            for index, word in enumerate(text.split()):
                await updater.add_artifact([Part(TextPart(text=f"{word}\n"))], "words", append=index > 0)
                await asyncio.sleep({"hold": 600, "slow": 0.1}.get(word, 0))
            if files := [part for part in context.message.parts if isinstance(part.root, FilePart)]:
                await updater.add_artifact(files, "copy")
            await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def mount(base: str, name: str) -> Mount:
    card = AgentCard(
        name="words",
        description="Says each word.",
        version="1",
        url=f"{base}/{name}/",
        skills=[AgentSkill(id="say", name="Say", description="One word a line.", tags=["words"])],
        capabilities=AgentCapabilities(streaming=name != "polling"),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
    )
    handler = DefaultRequestHandler(Agent(), InMemoryTaskStore())
    return Mount(f"/{name}", A2AStarletteApplication(card, handler).build())


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = Starlette(routes=[mount(url, "jsonrpc"), mount(url, "polling")])
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
