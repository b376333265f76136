"""The official Python client, in the new revision and the old. `run` starts the server."""

import asyncio
import itertools
import json
import os
import re
import urllib.request
import uuid

import pytest
from mcp import Client, types

URL = os.environ["URL"]
MODES = ["2026-07-28", "legacy"]
in_each_mode = pytest.mark.parametrize("mode", MODES)


def run(mode, scenario, **options):
    async def connected():
        async with Client(f"{URL}/mcp", mode=mode, **options) as client:
            await scenario(client)

    asyncio.run(asyncio.wait_for(connected(), 60))


async def until_state(context, state):
    def states():
        with urllib.request.urlopen(f"{URL}/tasks?contextId={context}") as page:
            return [task["status"]["state"] for task in json.load(page).get("tasks", [])]

    while await asyncio.to_thread(states) != [f"TASK_STATE_{state}"]:
        await asyncio.sleep(0.02)


async def call_to_the_end(client, tool):
    """Calls again by `taskId` for as long as a result says so, as a model would. Also counts the calls."""
    arguments = {"message": "go"}
    for calls in itertools.count(1):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error
        again = re.search('only the taskId "(.+?)"', result.content[-1].text)
        if not again:
            return result.content[0].text, calls
        arguments = {"taskId": again[1]}


@in_each_mode
def test_lists_and_calls(mode):
    async def scenario(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["demo", "choose", "quiz", "slow"]
        assert (await client.call_tool("demo", {"message": "echo a\u2028b"})).content[0].text == "a\u2028b"
        assert (await client.call_tool("demo", {"message": "fail"})).is_error
        assert "is cut" in (await client.call_tool("demo", {"message": "chunks 40000"})).content[-1].text

    run(mode, scenario)


@in_each_mode
@pytest.mark.parametrize("action", ["accept", "cancel", "decline"])
def test_answers(mode, action):
    async def choose(_, form):
        return types.ElicitResult(
            action=action, content={"answer": form.requested_schema["properties"]["answer"]["enum"][1]}
        )

    async def scenario(client):
        text = (await client.call_tool("choose", {"message": "go"})).content[0].text
        assert {"accept": "opt-2", "cancel": "no approval", "decline": "The user declined"}[action] in text

    run(mode, scenario, elicitation_callback=choose)


@in_each_mode
def test_gets_through_12_questions(mode):
    async def choose(_, form):
        answer = form.requested_schema["properties"]["answer"]["enum"][1]
        return types.ElicitResult(action="accept", content={"answer": answer})

    async def scenario(client):
        calls = 1 if mode == "legacy" else 2
        assert await call_to_the_end(client, "quiz") == ("1 2 3 4 5 6 7 8 9 10 11 12", calls)

    run(mode, scenario, elicitation_callback=choose)


def test_gets_through_a_task_of_70_seconds():
    async def wait(mode):
        async with Client(f"{URL}/mcp", mode=mode) as client:
            return await call_to_the_end(client, "slow")

    async def in_both_modes():
        return await asyncio.gather(*map(wait, MODES))

    assert asyncio.run(asyncio.wait_for(in_both_modes(), 150)) == [("done", 2)] * 2


@in_each_mode
def test_cancels(mode):
    async def scenario(client):
        context = str(uuid.uuid4())
        call = asyncio.create_task(client.call_tool("demo", {"message": "hold", "contextId": context}))
        await until_state(context, "WORKING")
        call.cancel()
        await until_state(context, "CANCELED")

    run(mode, scenario)
