"""A planner in the OpenAI Agents SDK, as a `text` agent. All that it knows of a2ad is the URL and the token of its tools."""

import asyncio
import os
import sys

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp


async def main() -> None:
    # The mock of the model only streams, and the SDK reads its chat completions.
    set_default_openai_api("chat_completions")
    set_tracing_disabled(True)
    url, token = os.environ["A2A_SERVER_URL"], os.environ["A2AD_CLIENT_TOKEN"]
    tools = MCPServerStreamableHttp(
        {"url": f"{url}/mcp", "headers": {"authorization": f"Bearer {token}"}},
        # A call may take 50 s, and by default the SDK gives up after 5.
        client_session_timeout_seconds=60,
    )
    async with tools:
        run = Runner.run_streamed(Agent(name="planner", model="mock", mcp_servers=[tools]), sys.stdin.read())
        async for _ in run.stream_events():
            pass
        print(run.final_output)


asyncio.run(main())
