"""A function or a generator, async or blocking, as an agent."""

import asyncio
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing
from typing import Any

from .turn import Turn


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises `TypeError` if it cannot be called with a message."""
        self._function = function
        self._takes_turn = _takes_turn(function)
        inner = function.func if isinstance(function, functools.partial) else function
        self.description = inspect.getdoc(inner) or ""
        self._is_async = any(
            inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one)
            for one in (function, type(function).__call__)
        )

    async def run(self, turn: Turn) -> None:
        turn._drop_last_attempt()
        arguments = (turn.text, turn) if self._takes_turn else (turn.text,)
        if self._is_async:
            result = self._function(*arguments)
        else:
            result = await asyncio.to_thread(self._run_blocking, turn, arguments)
        # A plain function, such as a lambda or a decorator's wrapper, may give these too.
        if isinstance(result, Awaitable):
            result = await result
        if isinstance(result, AsyncGenerator):
            async with aclosing(result):
                async for chunk in result:
                    if chunk is not None:
                        await turn._chunk(chunk)
        elif result is not None:
            turn._set_output(result)

    def _run_blocking(self, turn: Turn, arguments: tuple[object, ...]) -> object:
        try:
            result = self._function(*arguments)
        except StopIteration as error:
            # A future cannot hold this one, so the turn would never end.
            raise RuntimeError("the function raised StopIteration") from error
        if not isinstance(result, Generator):
            return result
        # All of a generator runs on one thread, as a database's connection may need.
        with closing(result):
            for chunk in result:
                if chunk is not None:
                    turn._wait_for(turn._chunk(chunk))
        return None


def _takes_turn(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        # Some built-in functions do not tell.
        return False
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    defaults = [one.default for one in signature.parameters.values() if one.kind in positional]
    # A second parameter with a value of its own, such as `width=70`, is not meant for the turn.
    takes_turn = len(defaults) > 1 and (defaults[1] is None or defaults[1] is inspect.Parameter.empty)
    try:
        signature.bind(*["text", "turn"][: 1 + takes_turn])
    except TypeError:
        raise TypeError(f"it takes {signature}, and must take (text) or (text, turn)") from None
    return takes_turn
