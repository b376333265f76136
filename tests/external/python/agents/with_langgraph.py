"""Books tables."""

import tools
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt


def book_table(time: str) -> str:
    """Books a table."""
    is_allowed = interrupt(f"book_table for {time}?", response_schema=bool)
    return tools.book_table(time) if is_allowed else "Denied."


TOOLS = [book_table, tools.shout, tools.nap, tools.grind]
model = ChatOpenAI(model="mock").bind_tools(TOOLS)


def think(state):
    return {"messages": [model.invoke([("system", "Be brief."), *state["messages"]])]}


builder = StateGraph(MessagesState)
builder.add_node(think)
builder.add_node("tools", ToolNode(TOOLS))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
agent = builder.compile()
