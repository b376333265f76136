"""A LangGraph agent as an a2ad worker. It streams its answers, asks before it books, and remembers the chat."""

import asyncio
import json
import os
import sys
from typing import Any

from langchain_core.messages import (
    AIMessageChunk,
    HumanMessage,
    messages_from_dict,
    messages_to_dict,
    trim_messages,
)
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

# A context's memo holds up to 1 MiB.
REMEMBERED_MESSAGES = 40


@tool
def book_table(time: str) -> str:
    """Books a table for the user at the given time."""
    answer = interrupt(f"Book a table for {time}? Answer yes or no.")
    return f"Booked for {time}." if answer.strip().lower() == "yes" else "The user declined."


model = ChatOpenAI(model=os.environ["OPENAI_MODEL"]).bind_tools([book_table])


async def think(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode([book_table]))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")


def say(turn: dict[str, Any], **line: object) -> None:
    print(json.dumps({"taskId": turn["taskId"], **line}), flush=True)


async def run_graph(turn: dict[str, Any], answers: asyncio.Queue[str]) -> None:
    # The checkpoints serve only this turn's interrupts. What lasts is in the context's memo.
    graph = builder.compile(checkpointer=InMemorySaver())
    config: RunnableConfig = {"configurable": {"thread_id": turn["taskId"]}}
    step: Any = {"messages": [*messages_from_dict(turn["contextMemo"] or []), HumanMessage(turn["text"])]}
    while True:
        async for token, _ in graph.astream(step, config, stream_mode="messages"):
            if isinstance(token, AIMessageChunk) and token.text:
                say(turn, type="chunk", name="answer", text=token.text)
        state = await graph.aget_state(config)
        if not state.interrupts:
            break
        question = state.interrupts[0]
        say(turn, type="status", state="input_required", wait=True, text=question.value)
        step = Command(resume={question.id: await answers.get()})

    messages = state.values["messages"]
    kept = trim_messages(messages, max_tokens=REMEMBERED_MESSAGES, token_counter=len, start_on="human")
    say(turn, type="status", state="completed", contextMemo=messages_to_dict(kept))


async def main() -> None:
    running: dict[str, tuple[asyncio.Task[None], asyncio.Queue[str]]] = {}

    def start(turn: dict[str, Any]) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            del running[turn["taskId"]]
            if task.cancelled():
                say(turn, type="status", state="canceled")
            elif error := task.exception():
                print(repr(error), file=sys.stderr)
                say(turn, type="status", state="failed", text="The model could not answer. Try again.")

        answers: asyncio.Queue[str] = asyncio.Queue()
        task = asyncio.create_task(run_graph(turn, answers))
        task.add_done_callback(finish)
        running[turn["taskId"]] = task, answers

    while text := await asyncio.to_thread(sys.stdin.readline):
        line = json.loads(text)
        if line["type"] == "turn":
            start(line)
        elif line["taskId"] in running:
            task, answers = running[line["taskId"]]
            if line["type"] == "cancel":
                task.cancel()
            elif line["type"] == "message":
                answers.put_nowait(line["text"])


asyncio.run(main())
