"""A Pydantic AI agent."""

from dataclasses import replace
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic_ai import AgentRunResultEvent, DeferredToolRequests, messages
from pydantic_ai.agent import AbstractAgent

from .blocking import POOL
from .chat import Finished, Paused, Run
from .content import File
from .history import LEFT_OUT, History
from .questions import ALLOW, Question, approval
from .turn import Turn
from .wire import encode

MESSAGES = messages.ModelMessagesTypeAdapter
REQUESTS = TypeAdapter(DeferredToolRequests)


class Adapter:
    def __init__(self, agent: AbstractAgent[Any, Any]) -> None:
        if not {object, Any, type(None), Turn} & {agent.deps_type, *get_args(agent.deps_type)}:
            raise TypeError(
                "it needs deps; use deps_type=a2ad.Turn, or serve a function that runs it with them"
            )
        self._agent = agent
        self.description = agent.description or ""
        # Approvals need this output type. Pydantic AI lets a run add one only where there is no validator.
        has_validators = getattr(agent, "_output_validators", None)
        self._output_type: Any = None if has_validators else [agent.output_type, DeferredToolRequests]

    async def run(self, run: Run) -> Finished | Paused:
        prompt, history, results = None, run.history or [], None
        if run.paused:
            history, asked = run.paused["messages"], REQUESTS.validate_python(run.paused["requests"])
            results = asked.build_results(
                approvals={
                    one.tool_call_id: run.answers[one.tool_call_id] == ALLOW for one in asked.approvals
                },
                calls={one.tool_call_id: run.answers[one.tool_call_id] for one in asked.calls},
            )
        else:
            prompt = [_content(piece) for piece in run.prompt]
        # Its own threads would hold back a cancel until the tool returns.
        with self._agent.using_thread_executor(POOL):
            async with self._agent.run_stream_events(
                prompt[0] if prompt and len(prompt) == 1 and isinstance(prompt[0], str) else prompt,
                message_history=MESSAGES.validate_json(encode(history)),
                deferred_tool_results=results,
                output_type=self._output_type,
                deps=run.turn if self._agent.deps_type is Turn else None,
            ) as events:
                async for event in events:
                    if isinstance(event, AgentRunResultEvent):
                        output, everything = event.result.output, event.result.all_messages()
                    else:
                        await _show(run, event)

        if isinstance(output, DeferredToolRequests):
            state = {"messages": _to_json(everything), "requests": REQUESTS.dump_python(output, mode="json")}
            return Paused(_questions(output), state)
        if isinstance(output, messages.BinaryContent):
            output = File(data=output.data, media_type=output.media_type)
        return Finished(output, _history(everything))


def _content(piece: str | File) -> messages.UserContent:
    if isinstance(piece, str):
        return piece
    if piece.url:
        return messages.ImageUrl(piece.url, media_type=piece.media_type)
    return messages.BinaryContent(piece.data, media_type=piece.media_type)


async def _show(run: Run, event: object) -> None:
    match event:
        case messages.PartStartEvent(part=messages.TextPart(content=text)):
            await run.say(text)
        case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=text)):
            await run.say(text)
        case messages.FunctionToolCallEvent():
            await run.tool_called(event.part.tool_name)
        case messages.FunctionToolResultEvent():
            await run.tool_finished(event.part.tool_name)


def _questions(asked: DeferredToolRequests) -> list[Question]:
    questions = [approval(one.tool_call_id, one.tool_name, one.args_as_dict()) for one in asked.approvals]
    for call in asked.calls:
        text = f"The agent needs the result of: {call.tool_name} {call.args_as_json_str()}"
        questions.append(Question(text, id=call.tool_call_id))
    return questions


def _to_json(kept: list[messages.ModelMessage]) -> object:
    return MESSAGES.dump_python(kept, mode="json")


def _history(everything: list[messages.ModelMessage]) -> History[messages.ModelMessage]:
    system = [part for part in everything[0].parts if isinstance(part, messages.SystemPromptPart)]

    def to_json(kept: list[Any]) -> object:
        # The system prompts are only in the first request, so they move to whichever is first now.
        if not any(isinstance(part, messages.SystemPromptPart) for part in kept[0].parts):
            kept = [replace(kept[0], parts=[*system, *kept[0].parts]), *kept[1:]]
        return _to_json(kept)

    return History(everything, to_json, _is_prompt, _without_files)


def _is_prompt(message: messages.ModelMessage) -> bool:
    kinds = {part.part_kind for part in message.parts}
    return "user-prompt" in kinds and not kinds & {"tool-return", "retry-prompt"}


def _without_files(message: Any) -> Any:
    def bare(part: object) -> object:
        if not isinstance(part, messages.UserPromptPart) or isinstance(part.content, str):
            return part
        content = [LEFT_OUT if isinstance(one, messages.BinaryContent) else one for one in part.content]
        return replace(part, content=content)

    return replace(message, parts=[bare(part) for part in message.parts])
