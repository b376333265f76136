"""Runs each turn as a task of one event loop, and ends it with exactly one status."""

import asyncio
import contextlib
import sys
import traceback
from typing import Any, Protocol

from .blocking import POOL, current_work
from .turn import OUTPUT, Turn
from .wire import Wire


class Agent(Protocol):
    description: str

    async def run(self, turn: Turn) -> None: ...


class Worker:
    def __init__(self, agent: Agent, wire: Wire, shows_errors: bool) -> None:
        self._agent = agent
        self._wire = wire
        self._shows_errors = shows_errors
        self._turns: dict[str, Turn] = {}

    def serve(self) -> None:
        """Returns when the server closes stdin."""
        loop = self._wire.loop
        asyncio.set_event_loop(loop)
        loop.set_default_executor(POOL)
        self._wire.listen(self._on_line)
        while not self._wire.closed.done():
            # asyncio lets a tool's `sys.exit()` out of the loop. It must fail only its own turn.
            with contextlib.suppress(SystemExit):
                loop.run_until_complete(self._wire.closed)

    def _on_line(self, line: dict[str, Any]) -> None:
        kind, task_id = line["type"], line["taskId"]
        if kind == "turn":
            new = self._turns[task_id] = Turn(line, self._wire)
            new._tasks.append(self._wire.loop.create_task(self._run(new)))
        elif (turn := self._turns.get(task_id)) is None:
            return
        elif kind == "cancel":
            # A task that was canceled before its first step would never write its status.
            self._wire.loop.call_soon(_cancel, turn)
        elif turn._reply and not turn._reply.done():
            turn._reply.set_result(line)

    async def _run(self, turn: Turn) -> None:
        current_work.set(turn)
        try:
            await self._agent.run(turn)
            if turn._has_chunks and turn._ending.get("state", "completed") == "completed":
                turn._send("chunk", {"name": OUTPUT, "last": True})
            if not turn.is_stopped:
                return self._end(turn, {"state": "completed", **turn._ending})
        except BaseException as error:  # noqa: BLE001
            if not turn.is_stopped:
                return self._end(turn, self._failure(turn, error))
        await turn.stopped()
        self._end(turn, {"state": "canceled"})

    def _end(self, turn: Turn, status: dict[str, object]) -> None:
        turn._send("status", status)
        turn._is_over = True
        # The task refers to its turn, so without this only the garbage collector could free them.
        del turn._tasks[0]
        del self._turns[turn.task_id]

    def _failure(self, turn: Turn, error: BaseException) -> dict[str, object]:
        # The server files a line of the log under the task whose id it has.
        lines = "".join(traceback.format_exception(error)).splitlines()
        print("\n".join(f"{turn.task_id} {line}" for line in lines), file=sys.stderr, flush=True)
        # An exception's text may hold a key, or another caller's data.
        cause = f": {str(error)[:4000]}" if self._shows_errors and str(error) else "."
        return {"state": "failed", "text": f"The agent raised {type(error).__name__}{cause}"}


def _cancel(turn: Turn) -> None:
    if not (turn._is_over or turn.is_stopped):
        turn.stop()
        for task in turn._tasks:
            task.cancel()
