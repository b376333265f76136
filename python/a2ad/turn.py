"""The work on one message, as the agent's code sees it."""

import asyncio
import queue
from collections.abc import Awaitable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from .blocking import Work, current_work
from .content import File, fields_of, file_of
from .questions import Question, options_of
from .wire import Wire, encode

T = TypeVar("T")
# The artifact that holds the result.
OUTPUT = "output"

if TYPE_CHECKING:

    class Answer(str, Awaitable[str]):
        """A string in blocking code, and something to await in async code."""


class _Field(Generic[T]):
    """A field of the `turn` line. It is looked up only when it is used, since most turns use few."""

    def __init__(self, key: str) -> None:
        self._key = key

    @overload
    def __get__(self, turn: None, _: type) -> "_Field[T]": ...
    @overload
    def __get__(self, turn: "Turn", _: type) -> T: ...
    def __get__(self, turn: "Turn | None", _: type) -> Any:
        return self if turn is None else turn._line.get(self._key)


class Turn(Work):
    """Messages and tasks are in A2A's JSON form. Async code awaits the methods, and blocking code just calls them."""

    task_id = _Field[str]("taskId")
    context_id = _Field[str]("contextId")
    caller = _Field[str]("caller")
    text = _Field[str]("text")
    message = _Field[dict[str, Any]]("message")
    task = _Field[dict[str, Any]]("task")
    references = _Field[list[dict[str, Any]]]("references")
    metadata = _Field[dict[str, Any]]("metadata")
    memo = _Field[Any]("memo")
    context_memo = _Field[Any]("contextMemo")
    context_tasks = _Field[list[dict[str, Any]]]("contextTasks")
    context_dir = _Field[str | None]("contextDir")
    attempt = _Field[int]("attempt")
    delegation = _Field[dict[str, Any] | None]("delegation")
    accepted_output_modes = _Field[list[str]]("acceptedOutputModes")
    extensions = _Field[list[str]]("extensions")
    traceparent = _Field[str | None]("traceparent")
    tracestate = _Field[str | None]("tracestate")

    def __init__(self, line: dict[str, Any], wire: Wire) -> None:
        super().__init__()
        self._line = line
        self._wire = wire
        # The fields of the status that ends the turn, if it is not just `completed`.
        self._ending: dict[str, object] = {}
        self._is_over = False
        self._has_chunks = False
        self._tasks: list[asyncio.Task[Any]] = []
        self._reply: asyncio.Future[dict[str, Any]] | None = None

    @property
    def params(self) -> dict[str, Any]:
        """The values of the agent's parameters."""
        return self._line.get("params") or {}

    @property
    def data(self) -> Any:
        """The message's first data part, or `None`."""
        return next((part["data"] for part in self.message["parts"] if "data" in part), None)

    @property
    def files(self) -> list[File]:
        return [file for part in self.message["parts"] if (file := file_of(part))]

    def ask(self, question: str, choices: Sequence[str] = ()) -> "Answer":
        """Waits for the caller's answer. With `choices`, it asks until the answer is one of them."""
        return cast("Answer", self._call(self._ask(Question(question, options_of(choices)))))

    def progress(self, note: object) -> Awaitable[None]:
        """Tells clients what the agent is doing. The task's history does not keep it."""
        return self._call(self._tell("status", {"state": "working", **fields_of(note)}))

    def artifact(self, name: str, content: object) -> Awaitable[None]:
        """Adds a result beside the returned one, or replaces the one of that name."""
        if isinstance(content, bytes):
            content = File(name, content)
        return self._call(self._tell("artifact", {"name": name, **fields_of(content)}))

    def lock(self) -> Awaitable[None]:
        """Begins a step that no cancel interrupts. If a cancel came first, this raises `CancelledError`."""
        return self._call(self._request("lock", {}))

    def unlock(self) -> Awaitable[None]:
        return self._call(self._tell("unlock", {}))

    def checkpoint(self, memo: object) -> Awaitable[None]:
        """Stores JSON that a retry of this turn gets as `memo`."""
        return self._call(self._tell("status", {"state": "working", "memo": memo}))

    def remember(self, context_memo: object) -> Awaitable[None]:
        """Stores up to 1 MiB of JSON that the context's later turns get as `context_memo`."""
        return self._call(self._tell("status", {"state": "working", "contextMemo": context_memo}))

    def _call(self, step: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
        """Runs `step` on the worker's event loop, from wherever the agent's code is."""
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return cast("Awaitable[Any]", self._wait_for(step))
        return step if loop is self._wire.loop else asyncio.to_thread(self._wait_for, step)

    def _wait_for(self, step: Coroutine[Any, Any, T]) -> T:
        # Unlike a future, this queue has no lock that a cancel could leave held.
        done: queue.SimpleQueue[asyncio.Task[T]] = queue.SimpleQueue()

        def start() -> None:
            task = self._wire.loop.create_task(step)
            self._tasks.append(task)
            task.add_done_callback(self._tasks.remove)
            task.add_done_callback(done.put)

        self._wire.loop.call_soon_threadsafe(start)
        return done.get().result()

    def _send(self, kind: str, fields: dict[str, object]) -> None:
        # A background task that outlives its turn must not write into the task's next one.
        if not self._is_over:
            self._wire.send(encode({"type": kind, "taskId": self._line["taskId"], **fields}) + b"\n")

    async def _tell(self, kind: str, fields: dict[str, object]) -> None:
        self._send(kind, fields)
        # The line goes out now, and code that never awaits anything else can still be canceled.
        await asyncio.sleep(0)

    async def _chunk(self, chunk: object) -> None:
        self._has_chunks = True
        await self._tell("chunk", {"name": OUTPUT, **fields_of(chunk)})

    def _set_output(self, result: object) -> None:
        self._has_chunks = False
        self._send("artifact", {"name": OUTPUT, **fields_of(result)})

    def _drop_last_attempt(self, earlier_text: str = "") -> None:
        """A turn that runs again says everything again, so what it had streamed must go."""
        if self.attempt > 1 and any(one["artifactId"] == OUTPUT for one in self.task.get("artifacts", [])):
            self._set_output(earlier_text)

    async def _request(self, kind: str, fields: dict[str, object]) -> dict[str, Any]:
        """Sends a line, and gives the server's answer. Parallel tools take turns."""
        while self._reply and not self._reply.done():
            await asyncio.wait([self._reply])
        if self.is_stopped or self._is_over:
            raise asyncio.CancelledError
        self._reply = self._wire.loop.create_future()
        self._send(kind, fields)
        return await self._reply

    async def _ask(self, question: Question) -> str:
        is_repeated = False
        while True:
            text: str = (await self._request("status", {**question.fields(is_repeated), "wait": True}))[
                "text"
            ]
            answer = question.chosen(text) if question.options else text
            if answer is not None:
                return answer
            is_repeated = True


def current_turn() -> Turn:
    """The turn that this code runs for, such as in a framework's tool."""
    turn = current_work.get()
    if not isinstance(turn, Turn):
        raise LookupError("this code does not run in a turn")  # noqa: TRY004
    return turn
