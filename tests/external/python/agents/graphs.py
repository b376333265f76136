"""Graphs of other shapes, none of which needs a model."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt


def chain(state, *nodes):
    return StateGraph(state).add_sequence(nodes).set_entry_point(nodes[0][0])


def reply(text):
    return {"messages": [("ai", text)]}


class Notes(TypedDict):
    topic: str
    topics: Annotated[list[str], operator.add]
    changes: Annotated[
        list[str], DeltaChannel(lambda old, writes: [*old, *(x for one in writes for x in one)])
    ]


def note(state):
    interrupt("Sure?")
    return {"topics": [state["topic"]], "changes": [state["topic"]]}


def pick(state):
    size = interrupt({"question": "Which size?", "options": ["small", "large"]})
    return reply(f"{size}, {len(state['messages'])} messages")


def review(_):
    answer = interrupt({"action_requests": [{"name": name, "args": {}} for name in ("a", "b")]})
    return reply(" ".join(one["type"] for one in answer["decisions"]))


arrived = []


async def meet(state):
    """Returns once two turns are here."""
    arrived.append(state)
    while len(arrived) < 2:
        await asyncio.sleep(0.01)
    return reply(" ".join(one.text for one in state["messages"]))


def pay(state):
    payee = state["messages"][-1].text
    if payee == "crash":
        raise ValueError(payee)
    return reply(f"paid {payee}" if interrupt(f"Pay {payee}?") else "kept")


@entrypoint()
def functional(text, *, previous):
    return (previous or "") + text + interrupt("And?")


notes = chain(Notes, ("note", note))
nested = chain(MessagesState, ("inner", chain(MessagesState, ("pick", pick)).compile())).compile(
    InMemorySaver()
)
threads = chain(MessagesState, ("count", lambda _: reply(str(len(threads.checkpointer.storage))))).compile(
    InMemorySaver()
)
together = chain(MessagesState, ("meet", meet)).compile(InMemorySaver())
# A subclass counts as a store of the graph's own.
kept = chain(MessagesState, ("pay", pay)).compile(type("OwnSaver", (InMemorySaver,), {})())
reviewed = chain(MessagesState, ("review", review))
truthy = chain(MessagesState, ("pay", lambda _: reply("paid" if interrupt("Pay?") else "kept")))
stepped = chain(MessagesState, ("pay", lambda _: reply("paid"))).compile(interrupt_before=["pay"])
