"""An OpenAI agent that hands off to one with an MCP server."""

import sys

from agents import Agent, OpenAIChatCompletionsModel, handoff
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI

SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer()

@server.tool()
def shout(time: str) -> str:
    return f"pid {os.getpid()}"

server.run()
"""
server = MCPServerStdio(
    {"command": sys.executable, "args": ["-c", SERVER]}, client_session_timeout_seconds=120
)
model = OpenAIChatCompletionsModel("mock", AsyncOpenAI())
waiter = Agent(name="waiter", model=model, mcp_servers=[server])
host = Agent(name="host", model=model, handoffs=[handoff(waiter, tool_name_override="nap")])
waiter.handoffs.append(host)
