"""An agent, a workflow, an app or a runner of Google ADK."""

import copy
from contextlib import aclosing
from typing import Any

from google.adk.agents.run_config import RunConfig, StreamingMode, ToolThreadPoolConfig  # type: ignore[attr-defined]
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import Event
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService, Session
from google.genai import types

from .blocking import MAX_THREADS
from .chat import Finished, Paused, Run
from .content import File
from .history import LEFT_OUT, History
from .questions import ALLOW, Question, approval
from .wire import encode

CONFIRMATION, INPUT = "adk_request_confirmation", "adk_request_input"


class ModelError(Exception):
    """ADK reports some errors as events."""


class Adapter:
    def __init__(self, thing: Any) -> None:
        if not isinstance(thing, Runner):
            app = thing if isinstance(thing, App) else App(name=thing.name, root_agent=thing)
            thing = Runner(app=app, session_service=InMemorySessionService())
        self._runner: Runner = thing
        self.description: str = thing.agent.description

    async def run(self, run: Run) -> Finished | Paused:
        runner, service = copy.copy(self._runner), self._runner.session_service
        runner.artifact_service = runner.artifact_service or InMemoryArtifactService()
        # ADK shares `user:` state between a user's sessions, so anonymous callers must not be one user.
        app, user = runner.app_name, run.turn.caller or run.key
        ids: dict[str, Any] = {"app_name": app, "user_id": user, "session_id": run.key}
        if type(service) is not InMemorySessionService:
            if not await service.get_session(**ids):
                await service.create_session(**ids)
            calls, result = await _stream(runner, run, ids)
            return _paused(calls, None) if calls else Finished(result, None)

        # Such a service forgets at a restart, so it holds the session only while a turn runs.
        session = Session(id=run.key, app_name=app, user_id=user)
        if saved := run.paused["session"] if run.paused else run.history:
            session.state = saved["state"]
            session.events = [Event.model_validate_json(encode(event)) for event in saved["events"]]
        # Each turn has its own sessions, since two may share an id. The copy still shares `user:` and `app:` state.
        service = runner.session_service = copy.copy(service)
        service.sessions = {app: {user: {run.key: session}}}
        calls, result = await _stream(runner, run, ids)
        session = await service.get_session(**ids) or session

        def to_json(events: list[Event]) -> object:
            dumped = [event.model_dump(mode="json", exclude_none=True) for event in events]
            return {"state": session.model_dump(mode="json", include={"state"})["state"], "events": dumped}

        if calls:
            return _paused(calls, to_json(session.events))
        return Finished(result, History(session.events, to_json, _is_prompt, _without_files))


async def _stream(runner: Runner, run: Run, ids: dict[str, Any]) -> tuple[list[types.FunctionCall], object]:
    """Gives the calls that wait for a person, and a workflow's output."""
    parts = [_answer(run, *call) for call in run.paused["calls"]] if run.paused else map(_part, run.prompt)
    # By default, ADK runs a blocking tool on the event loop.
    threads = ToolThreadPoolConfig(max_workers=MAX_THREADS)
    events = runner.run_async(
        user_id=ids["user_id"],
        session_id=ids["session_id"],
        new_message=types.Content(role="user", parts=list(parts)),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE, tool_thread_pool_config=threads),
    )
    waiting: list[types.FunctionCall] = []
    result, error, was_streamed = None, None, False
    async with aclosing(events):
        async for event in events:
            content = (event.content and event.content.parts) or []
            text = "".join(part.text for part in content if part.text and not part.thought)
            # After its tokens, ADK gives the whole message once more.
            if event.partial or not was_streamed:
                await run.say(text)
            was_streamed = bool(event.partial) and (was_streamed or bool(text))
            if event.error_code or content:
                error = event if event.error_code else None
            if event.partial:
                continue
            run.next_message()
            if event.output is not None or text:
                result = event.output
            for call in event.get_function_calls():
                if call.name in (CONFIRMATION, INPUT):
                    waiting.append(call)
                else:
                    await run.tool_called(call.name)
            for response in event.get_function_responses():
                if response.id not in event.actions.requested_tool_confirmations:
                    await run.tool_finished(response.name)
            for name in event.actions.artifact_delta:
                await _publish(runner, run, ids, name)
    if error:
        raise ModelError(f"{error.error_code} {error.error_message or ''}")
    return waiting, result


async def _publish(runner: Runner, run: Run, ids: dict[str, Any], name: str) -> None:
    part = runner.artifact_service and await runner.artifact_service.load_artifact(**ids, filename=name)
    if part and (blob := part.inline_data):
        await run.turn.artifact(name, File(name, blob.data or b"", blob.mime_type or ""))
    elif part and part.text:
        await run.turn.artifact(name, part.text)


def _part(piece: str | File) -> types.Part:
    if isinstance(piece, str):
        return types.Part(text=piece)
    if piece.url:
        return types.Part.from_uri(file_uri=piece.url, mime_type=piece.media_type)
    return types.Part.from_bytes(data=piece.data, mime_type=piece.media_type)


def _paused(calls: list[types.FunctionCall], session: object) -> Paused:
    state = {"session": session, "calls": [(call.id, call.name) for call in calls]}
    return Paused([_question(call.id or "", call.name, call.args or {}) for call in calls], state)


def _question(call_id: str, name: str | None, arguments: dict[str, Any]) -> Question:
    if name == INPUT:
        return Question(arguments.get("message") or "The agent needs input.", [], arguments, call_id)
    tool, hint = arguments["originalFunctionCall"], arguments["toolConfirmation"].get("hint", "")
    # ADK's own hint is for programmers, and says how to build the response.
    return approval(call_id, tool["name"], tool.get("args", {}), "" if "FunctionResponse" in hint else hint)


def _answer(run: Run, call_id: str, name: str) -> types.Part:
    answer = run.answers[call_id]
    response = {"confirmed": answer == ALLOW} if name == CONFIRMATION else {"result": answer}
    return types.Part(function_response=types.FunctionResponse(id=call_id, name=name, response=response))


def _is_prompt(event: Event) -> bool:
    return event.author == "user" and not event.get_function_responses()


def _without_files(event: Event) -> Event:
    if not (event.content and event.content.parts):
        return event
    parts = [_part(LEFT_OUT) if part.inline_data else part for part in event.content.parts]
    return event.model_copy(update={"content": event.content.model_copy(update={"parts": parts})})
