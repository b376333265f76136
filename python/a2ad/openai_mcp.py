"""Connects the MCP servers of an OpenAI agent, which the SDK leaves to the program that runs it."""

import asyncio
import contextlib
from typing import Any

from .blocking import current_work

# A lost connection fails at once, so a server that takes longer than this is only busy.
PROBE_SECONDS = 1


class Connection:
    """All of a worker's turns share it. One that is lost is made again for the next turn."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._guard = asyncio.Lock()
        self._holder: asyncio.Task[None] | None = None
        self._ready: asyncio.Future[None] | None = None

    async def open(self) -> None:
        async with self._guard:
            if self._holder and await self._is_lost():
                self._holder.cancel()
                await asyncio.wait([self._holder])
            if not (self._ready and self._holder) or self._holder.done():
                self._ready = asyncio.get_running_loop().create_future()
                self._holder = asyncio.create_task(self._hold(self._ready))
            ready = self._ready
        await asyncio.shield(ready)

    async def _is_lost(self) -> bool:
        session = getattr(self._server, "session", None)
        if session is None:
            return False
        try:
            await asyncio.wait_for(session.list_tools(), PROBE_SECONDS)
        except Exception as error:  # noqa: BLE001
            return not isinstance(error, asyncio.TimeoutError)
        return False

    async def _hold(self, ready: "asyncio.Future[None]") -> None:
        """The MCP library needs one task to both open and close a connection. That task is part of no turn."""
        current_work.set(None)
        try:
            await self._server.connect()
            ready.set_result(None)
            await asyncio.Event().wait()
        except BaseException as error:  # noqa: BLE001
            if not ready.done():
                ready.set_exception(error if isinstance(error, Exception) else ConnectionError())
            with contextlib.suppress(Exception):
                await self._server.cleanup()


def connections_of(root: object) -> list[Connection]:
    """Covers the agents that `root` hands off to or has as tools, and leaves out servers that are connected already."""
    agents: list[Any] = [root]
    servers = {}
    for agent in agents:
        servers.update({id(server): server for server in agent.mcp_servers})
        handoffs = [one._agent_ref() if getattr(one, "_agent_ref", None) else one for one in agent.handoffs]
        for other in handoffs + [getattr(tool, "_agent_instance", None) for tool in agent.tools]:
            if hasattr(other, "mcp_servers") and all(other is not known for known in agents):
                agents.append(other)
    return [Connection(server) for server in servers.values() if getattr(server, "session", None) is None]
