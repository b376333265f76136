"""Books tables at a restaurant, and asks before it does."""

import os

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt


@tool
def book_table(time: str) -> str:
    """Books a table for the user at the given time."""
    if interrupt(f"Book a table for {time}?", response_schema=bool):
        return f"Booked for {time}."
    return "The user declined."


model = ChatOpenAI(model=os.environ["OPENAI_MODEL"]).bind_tools([book_table])


async def think(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node("think", think)
builder.add_node("tools", ToolNode([book_table]))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile()
