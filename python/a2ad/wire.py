"""The worker's end of the two pipes. Only the event loop's thread may use it."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import json
import os
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

READ_BYTES = 1 << 16
# Past this much unsent output, the worker waits for the server to take it.
MAX_UNSENT_BYTES = 1 << 16


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | pathlib.PurePath | uuid.UUID):
        return str(value)
    raise TypeError(f"a value of the type {type(value).__name__} cannot be sent as JSON")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
_decode = json.JSONDecoder().raw_decode


def encode(value: object) -> bytes:
    # Half of a surrogate pair has no UTF-8, and its escape is the same in Python and in JSON.
    return _encode(value).encode("utf-8", "backslashreplace")


class Wire:
    """Takes stdin and stdout for itself. Other code, C libraries and child processes get /dev/null and stderr."""

    def __init__(self) -> None:
        self._input, self._output = os.dup(0), os.dup(1)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._unread = bytearray()
        self._unsent = bytearray()
        self.loop = asyncio.new_event_loop()
        self.closed: asyncio.Future[None] = self.loop.create_future()

    def listen(self, on_line: Callable[[dict[str, Any]], None]) -> None:
        self.loop.add_reader(self._input, self._read, on_line)

    def _read(self, on_line: Callable[[dict[str, Any]], None]) -> None:
        block = os.read(self._input, READ_BYTES)
        if not block:
            self.loop.remove_reader(self._input)
            self.closed.set_result(None)
            return
        whole, has_end, rest = block.rpartition(b"\n")
        if has_end:
            lines = (self._unread + whole).decode().split("\n")
            self._unread.clear()
            for line in lines:
                on_line(_decode(line)[0])
        self._unread += rest

    def send(self, lines: bytes) -> None:
        """The lines of all turns that are ready together share one system call."""
        if not self._unsent:
            self.loop.call_soon(self.flush)
        self._unsent += lines
        if len(self._unsent) > MAX_UNSENT_BYTES:
            self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, bytearray()
        self.write(unsent)

    def write(self, lines: bytes | bytearray) -> None:
        rest = memoryview(lines)
        while rest:
            rest = rest[os.write(self._output, rest) :]
