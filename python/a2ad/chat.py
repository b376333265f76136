"""What all frameworks share: the streamed answer, the history in the context's memo, and questions in the task's.

A question ends the turn, so nothing waits in the process, and any replica can take the answer.
"""

import asyncio
import hashlib
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from .content import File, prompt_of
from .history import History
from .questions import Question
from .turn import Turn
from .wire import encode

OUTDATED = (
    "The conversation has gone on since this question, so the answer was not used. Send the request again."
)
FOREIGN = (
    "Another program kept this conversation so far, so the agent does not remember its earlier messages."
)


@dataclass
class Run:
    """What an adapter gets for one run of its framework."""

    turn: Turn
    # A name for the conversation that no other caller's has, for a framework's own store.
    key: str
    # The JSON of the last `Finished.history`, or `None`.
    history: Any
    # The last `Paused.state` and the answers to its questions by id, if this run resumes one.
    paused: Any = None
    answers: dict[str, Any] = field(default_factory=dict)
    # All that the task has streamed.
    said: list[str] = field(default_factory=list)
    _needs_gap: bool = True

    @property
    def prompt(self) -> list[str | File]:
        return prompt_of(self.turn.message)

    def next_message(self) -> None:
        self._needs_gap = True

    async def say(self, token: str) -> None:
        if token:
            chunk = "\n\n" + token if self._needs_gap and any(self.said) else token
            self._needs_gap = False
            self.said.append(chunk)
            await self.turn._chunk(chunk)

    async def tool_called(self, name: str | None) -> None:
        """The note has no arguments or results, since those may be large or private."""
        self.next_message()
        await self.turn.progress(f"Tool call: {name or 'untitled'}")

    async def tool_finished(self, name: str | None) -> None:
        await self.turn.progress(f"Tool finished: {name or 'untitled'}")


@dataclass
class Finished:
    # Text or data. It takes the place of what was streamed, unless that ends with it.
    result: object
    # `None` if the framework has a store of its own.
    history: History[Any] | None
    # The result is all that should be kept of what was streamed.
    is_whole: bool = False


@dataclass
class Paused:
    questions: list[Question]
    # JSON, from which the adapter can go on.
    state: object


class Rejected(Exception):
    """The message is not of the kind that the agent takes. The caller is told why."""


class Adapter(Protocol):
    description: str

    async def run(self, run: Run) -> Finished | Paused: ...


class Chat:
    def __init__(self, adapter: Adapter, name: str) -> None:
        self._adapter = adapter
        self._name = name
        self._format = type(adapter).__module__
        self.description = adapter.description

    async def run(self, turn: Turn) -> None:
        context, waiting, warnings = turn.context_memo, turn.memo, []
        if not (isinstance(context, dict) and context.get("format") == self._format):
            warnings += [] if context is None else [FOREIGN]
            context = {"format": self._format, "runs": 0, "history": None}
        key = hashlib.sha256(encode([self._name, turn.caller, turn.context_id])).hexdigest()[:32]
        run = Run(turn, key, context["history"])
        try:
            if isinstance(waiting, dict) and "questions" in waiting:
                # To resume from an older state would erase the messages since.
                if waiting["runs"] != context["runs"]:
                    raise Rejected(OUTDATED)
                if not _take_answer(turn, waiting):
                    return
                run.paused, run.answers, run.said = waiting["state"], waiting["answers"], [waiting["said"]]
            turn._drop_last_attempt("".join(run.said))
            outcome = await self._adapter.run(run)
        except Rejected as cause:
            turn._ending = {"state": "rejected", "text": str(cause)}
            return

        context = {**context, "runs": context["runs"] + 1}
        said = "".join(run.said)
        if isinstance(outcome, Paused):
            questions = [asdict(question) for question in outcome.questions]
            memo = {"runs": context["runs"], "state": outcome.state, "said": said}
            _ask_next(turn, {**memo, "questions": questions, "answers": {}})
        else:
            result = outcome.result
            was_said = isinstance(result, str) and (
                said == result if outcome.is_whole else said.endswith(result)
            )
            if result is not None and not was_said:
                turn._set_output(result)
            if outcome.history:
                context["history"], warning = await asyncio.to_thread(outcome.history.fit, context["history"])
                warnings += [warning] if warning else []
            if warnings:
                turn._ending = {"text": "\n".join(warnings), "metadata": {"a2ad.warning": True}}
        turn._ending["contextMemo"] = context


def _ask_next(turn: Turn, waiting: dict[str, Any]) -> None:
    """Questions are put one at a time, so that a single word can answer each."""
    turn._ending = {**Question(**waiting["questions"][0]).fields(is_repeated=False), "memo": waiting}


def _take_answer(turn: Turn, waiting: dict[str, Any]) -> bool:
    """Gives whether all questions have their answers now. If not, the turn ends with one."""
    question = Question(**waiting["questions"][0])
    if question.options:
        answer = question.chosen(turn.text)
    else:
        answer = turn.text if turn.data is None else turn.data
    if answer is None:
        turn._ending = question.fields(is_repeated=True)
        return False
    waiting["answers"][question.id] = answer
    del waiting["questions"][0]
    if waiting["questions"]:
        _ask_next(turn, waiting)
    return not waiting["questions"]
