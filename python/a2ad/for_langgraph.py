"""A LangGraph graph, which includes LangChain's agents."""

from contextlib import aclosing
from typing import Any, get_type_hints

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, StateSnapshot

from . import langgraph_checkpoints as checkpoints
from .chat import OUTDATED, Finished, Paused, Rejected, Run
from .content import File
from .history import LEFT_OUT, History
from .langgraph_interrupts import questions_of, resume_value
from .questions import DENY, approval

# The id of the question at a breakpoint, such as one of `interrupt_before`.
BREAKPOINT = "breakpoint"


class Adapter:
    description = ""

    def __init__(self, graph: Any) -> None:
        self._graph = graph.compile() if isinstance(graph, StateGraph) else graph
        builder = getattr(self._graph, "builder", None)
        # The functional API has no builder, and takes any value.
        self._inputs = get_type_hints(builder.input_schema) if builder else None
        self._is_chat = "messages" in (self._inputs or {})

    async def run(self, run: Run) -> Finished | Paused:
        own = self._graph.checkpointer
        if isinstance(own, BaseCheckpointSaver) and type(own) is not InMemorySaver:
            return await self._run(run, own, in_memo=False)
        # This kind forgets at a restart and grows without bound. Each turn has its own, since two may share a thread.
        saver = InMemorySaver(serde=getattr(own, "serde", None))
        checkpoints.restore(saver, run.key, run.paused["checkpoints"] if run.paused else run.history)
        return await self._run(run, saver, in_memo=True)

    async def _run(self, run: Run, saver: checkpoints.Saver, in_memo: bool) -> Finished | Paused:
        config: RunnableConfig = {"configurable": {"thread_id": run.key}}
        graph = self._graph.copy({"checkpointer": saver})
        try:
            state = await graph.aget_state(config)
        except NotImplementedError:
            graph = self._graph = graph.copy({"checkpointer": checkpoints.with_threads(saver)})
            state = await graph.aget_state(config)

        # A task that failed or was canceled has left the memo alone, but may have moved the thread to its own question.
        if run.paused and not in_memo and run.paused.get("at") != _checkpoint_id(state):
            raise Rejected(OUTDATED)
        is_denied = run.answers.get(BREAKPOINT) == DENY
        if not is_denied:
            start = _resume(state, run) if run.paused else self._input(state, run)
            await _stream(graph, start, config, run, "exit" if in_memo else None)
            state = await graph.aget_state(config)
        saved = list(saver.list(config)) if in_memo else []
        if not is_denied and (state.interrupts or state.next):
            questions = [question for one in state.interrupts for question in questions_of(one)]
            if not questions:
                calls = [
                    {"name": one["name"], "args": one["args"]} for one in _open_calls(self._messages(state))
                ]
                questions = [approval(BREAKPOINT, ", ".join(state.next), calls)]
            dumped = in_memo and checkpoints.dump(saver, saved)
            return Paused(questions, {"checkpoints": dumped, "at": _checkpoint_id(state)})
        history = self._history(saver, saved, state) if in_memo else None
        return Finished("The step was denied." if is_denied else self._result(state), history, is_whole=True)

    def _messages(self, state: StateSnapshot) -> list[BaseMessage]:
        return convert_to_messages(state.values.get("messages") or []) if self._is_chat else []

    def _input(self, state: StateSnapshot, run: Run) -> object:
        turn = run.turn
        if self._inputs is None:
            return turn.text if turn.data is None else turn.data
        if self._is_chat:
            earlier, prompt = self._messages(state), run.prompt
            # Models refuse a history in which a call has no result, as a cancel or a denial leaves it.
            results = [
                ToolMessage("It did not finish.", tool_call_id=one["id"]) for one in _open_calls(earlier)
            ]
            is_plain = len(prompt) == 1 and isinstance(prompt[0], str)
            message = HumanMessage(str(prompt[0]) if is_plain else [_block(piece) for piece in prompt])
            kept = earlier if isinstance(self._graph.channels["messages"], LastValue) else []
            return {**turn.params, "messages": [*kept, *results, message]}
        given = turn.params or (turn.data if isinstance(turn.data, dict) else {})
        texts = [
            name for name, kind in self._inputs.items() if kind in (str, str | None) and name not in given
        ]
        if not (given or texts):
            raise Rejected(f"Send a data part: an object with the graph's input ({', '.join(self._inputs)}).")
        return {**given, texts[0]: turn.text} if texts and (turn.text or not given) else given

    def _result(self, state: StateSnapshot) -> object:
        if self._inputs is None:
            return state.values
        values = {key: value for key, value in state.values.items() if key in self._graph.output_channels}
        if not self._is_chat:
            return values
        texts: list[str] = []
        for message in self._messages(state):
            if isinstance(message, HumanMessage):
                texts.clear()
            elif isinstance(message, AIMessage) and message.text:
                texts.append(message.text)
        values.pop("messages", None)
        return values.get("structured_response") or "\n\n".join(texts) or values or None

    def _history(
        self, saver: checkpoints.Saver, saved: list[Any], state: StateSnapshot
    ) -> History[BaseMessage]:
        latest = checkpoints.latest(saved)
        values = latest[""].checkpoint["channel_values"]
        if self._inputs is not None:
            # Some channels store only their changes, and the checkpoints that have those are not kept.
            values.update(state.values)
        messages = self._messages(state)

        def to_json(kept: list[BaseMessage]) -> object:
            if kept is not messages:
                values["messages"] = kept
            return checkpoints.dump(saver, latest.values())

        return History(messages, to_json, lambda message: isinstance(message, HumanMessage), _without_files)


def _checkpoint_id(state: StateSnapshot) -> object:
    return state.config["configurable"].get("checkpoint_id")


def _resume(state: StateSnapshot, run: Run) -> Command[Any] | None:
    if BREAKPOINT in run.answers:
        return None
    if not state.interrupts:
        raise Rejected("The graph's checkpointer no longer has this question. Send the request again.")
    return Command(resume={one.id: resume_value(one, run.answers) for one in state.interrupts})


async def _stream(
    graph: Any, start: object, config: RunnableConfig, run: Run, durability: str | None
) -> None:
    modes, last_id = ["messages", "custom"], None
    events = graph.astream(start, config, stream_mode=modes, subgraphs=True, durability=durability)
    async with aclosing(events):
        async for namespace, mode, payload in events:
            if mode == "custom":
                await run.turn.progress(payload)
                continue
            message, metadata = payload
            if isinstance(message, ToolMessage):
                await run.tool_finished(message.name)
            elif isinstance(message, AIMessage):
                if message.id != last_id:
                    run.next_message()
                last_id = message.id
                # What a model writes inside a tool is for the agent, and not for the caller.
                if "tools" not in (metadata.get("langgraph_node"), *(one.split(":")[0] for one in namespace)):
                    await run.say(message.text)
                for call in getattr(message, "tool_call_chunks", message.tool_calls):
                    if call["name"]:
                        await run.tool_called(call["name"])


def _open_calls(messages: list[BaseMessage]) -> list[Any]:
    """The tool calls at the end of `messages` that have no result."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            return [call for call in getattr(message, "tool_calls", []) if call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []


def _block(piece: str | File) -> Any:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    if piece.url:
        return {"type": "image", "url": piece.url}
    source = {"base64": piece.base64, "mime_type": piece.media_type}
    return (
        {"type": "image", **source} if piece.is_image else {"type": "file", **source, "filename": piece.name}
    )


def _without_files(message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message
    bare = [_block(LEFT_OUT) if isinstance(one, dict) and "base64" in one else one for one in message.content]
    return message.model_copy(update={"content": bare})
