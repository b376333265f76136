"""An agent of the OpenAI Agents SDK."""

import json
from typing import Any

from agents import Agent, Runner, RunState, ToolApprovalItem, ToolCallItem, ToolCallOutputItem

from .chat import Finished, Paused, Run
from .content import File
from .history import LEFT_OUT, History
from .openai_mcp import connections_of
from .questions import ALLOW, Question, approval


class Adapter:
    def __init__(self, agent: Agent[Any]) -> None:
        if not isinstance(agent, Agent):
            raise TypeError("it is a realtime agent, which needs a live connection")
        self._agent = agent
        self.description = agent.handoff_description or ""
        self._connections = connections_of(agent)

    async def run(self, run: Run) -> Finished | Paused:
        for connection in self._connections:
            await connection.open()
        start: Any
        # A tool's result has only the id of its call.
        tools: dict[str | None, str | None] = {}
        if run.paused:
            start = await RunState.from_json(self._agent, run.paused)
            for item in start.get_interruptions():
                tools[item.call_id] = item.name
                (start.approve if run.answers[_id(item)] == ALLOW else start.reject)(item)
        else:
            start = [*(run.history or []), {"role": "user", "content": [_content(one) for one in run.prompt]}]

        result = Runner.run_streamed(self._agent, start)
        try:
            async for event in result.stream_events():
                if event.type == "raw_response_event":
                    if event.data.type == "response.output_text.delta":
                        await run.say(event.data.delta)
                elif event.type == "agent_updated_stream_event":
                    run.next_message()
                elif isinstance(event.item, ToolCallItem):
                    tools[event.item.call_id] = event.item.tool_name
                    await run.tool_called(event.item.tool_name)
                elif isinstance(event.item, ToolCallOutputItem):
                    await run.tool_finished(tools.get(event.item.call_id))
        except BaseException:
            # The run is a task of its own, which would go on.
            result.cancel()
            raise

        if result.interruptions:
            return Paused([_question(item) for item in result.interruptions], result.to_state().to_json())
        items: list[Any] = result.to_input_list()
        history = History(items, list, lambda item: item.get("role") == "user", _without_files)
        return Finished(result.final_output, history)


def _content(piece: str | File) -> dict[str, str]:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    url = piece.url or f"data:{piece.media_type};base64,{piece.base64}"
    if piece.is_image:
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "file_data": url, "filename": piece.name or "file"}


def _id(item: ToolApprovalItem) -> str:
    return f"{item.name} {item.call_id}"


def _question(item: ToolApprovalItem) -> Question:
    arguments: object
    try:
        arguments = json.loads(item.arguments or "{}")
    except ValueError:
        arguments = item.arguments
    return approval(_id(item), item.name or "untitled", arguments)


def _without_files(item: dict[str, Any]) -> dict[str, Any]:
    if item.get("role") != "user" or isinstance(item["content"], str):
        return item
    bare = [one if one["type"] == "input_text" else _content(LEFT_OUT) for one in item["content"]]
    return {**item, "content": bare}
