"""The client commands, against a server on the official Python SDK."""

import asyncio
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import grpc
import pytest
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2_grpc
from a2a.types.a2a_pb2 import AgentCapabilities, AgentCard, Message, Part, Role
from harness import TIMEOUT_SECONDS, attempt, output

CommandLine = Callable[..., list[str]]


class Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        text = context.get_user_input()
        if text == "reply":
            await event_queue.enqueue_event(
                Message(message_id="1", role=Role.ROLE_AGENT, parts=[Part(text="hi")])
            )
            return
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([Part(text="Which one?")]))
        elif text == "fail":
            await updater.failed(updater.new_agent_message([Part(text="No luck.")]))
        else:
            for index, word in enumerate(text.split()):
                await updater.add_artifact([Part(text=f"{word}\n")], "words", append=index > 0)
                await asyncio.sleep({"hold": 600, "slow": 1}.get(word, 0))
            if files := [part for part in context.message.parts if part.raw]:
                await updater.add_artifact(files, "copy")
            await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@pytest.fixture(scope="module", params=[True, False], ids=["streaming", "polling"])
def a2ad(request: pytest.FixtureRequest) -> Iterator[CommandLine]:
    """Gives the command line for a client command."""

    async def start() -> tuple[grpc.aio.Server, int]:
        card = AgentCard(name="sdk", capabilities=AgentCapabilities(streaming=request.param))
        server = grpc.aio.server()
        handler = GrpcHandler(DefaultRequestHandler(Agent(), InMemoryTaskStore(), card))
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(handler, server)  # type: ignore[no-untyped-call]
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        return server, port

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server, port = asyncio.run_coroutine_threadsafe(start(), loop).result()
    yield lambda *arguments: [os.environ["BIN"], *arguments, "--addr", f"127.0.0.1:{port}"]
    asyncio.run_coroutine_threadsafe(server.stop(None), loop).result()


def test_send_prints_the_answer_and_exits_by_state(a2ad: CommandLine) -> None:
    assert output(*a2ad("send", "one two three")) == "one\ntwo\nthree\n"
    assert output(*a2ad("send", "reply")) == "hi"
    failed = attempt(*a2ad("send", "fail"))
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "No luck." in failed.stderr


def test_a_question_is_answered_and_the_task_is_read_and_listed(a2ad: CommandLine) -> None:
    asked = attempt(*a2ad("send", "--json", "ask"))
    assert asked.returncode == 5
    assert "Which one?" in asked.stderr
    task = json.loads(asked.stdout)
    assert output(*a2ad("send", "--task", task["id"], "slow blue")) == "slow\nblue\n"
    assert output(*a2ad("get", task["id"])) == "slow\nblue\n"
    _, row = output(*a2ad("list", "--context", task["contextId"])).splitlines()
    assert row.split()[:2] == [task["id"], "completed"]


def test_a_file_goes_there_and_back(a2ad: CommandLine, tmp_path: Path) -> None:
    (tmp_path / "a.bin").write_bytes(b"\x00\xff")
    output(*a2ad("send", "--file", tmp_path / "a.bin", "--save", tmp_path / "out"))
    assert (tmp_path / "out/a.bin").read_bytes() == b"\x00\xff"


def test_watch_sees_a_cancel(a2ad: CommandLine) -> None:
    task = output(*a2ad("send", "--detach", "hold")).strip()
    with subprocess.Popen(a2ad("watch", "--stream", task), stdout=subprocess.PIPE, text=True) as watch:
        assert watch.stdout and watch.stdout.readline() == "hold\n"
        output(*a2ad("cancel", task))
        assert watch.wait(TIMEOUT_SECONDS) == 4
    assert attempt(*a2ad("get", "unknown")).returncode == 6


def test_ctrl_c_cancels(a2ad: CommandLine) -> None:
    with subprocess.Popen(a2ad("send", "--stream", "hold"), stdout=subprocess.PIPE, text=True) as send:
        assert send.stdout and send.stdout.readline() == "hold\n"
        send.send_signal(signal.SIGINT)
        assert send.wait(TIMEOUT_SECONDS) == 4


def test_an_operators_listing_says_that_it_needs_a2ad(a2ad: CommandLine) -> None:
    listed = attempt(*a2ad("list", "--all"))
    assert listed.returncode == 6
    assert "needs an a2ad server" in listed.stderr
