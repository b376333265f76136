"""LangGraph's interrupts as questions, and their answers as the values that resume them."""

import re
from typing import Any

from langgraph.types import Interrupt

from .questions import ALLOW, APPROVAL, Question, approval, options_of
from .wire import encode

# How an answer that refuses begins.
REFUSING = re.compile(
    r"\W*(please\W+)?(n|no|nope|nah|not|never|do not|don\W?t|deny|denied|false|abort|stop"
    r"|cancel(l?ed)?|declined?|refused?|reject(ed)?)\b",
    re.IGNORECASE,
)


class Refusal(str):
    """A "no" that is false. Graphs often write `if interrupt(...)`, which any other text would pass."""

    def __bool__(self) -> bool:
        return False


def questions_of(interrupt: Interrupt) -> list[Question]:
    value = interrupt.value
    details = value if isinstance(value, dict) else {} if isinstance(value, str) else {"value": value}
    # This is how LangChain's `HumanInTheLoopMiddleware` asks.
    if actions := details.get("action_requests"):
        return [approval(f"{interrupt.id} {n}", one["name"], one["args"]) for n, one in enumerate(actions)]
    schema = _schema(interrupt)
    choices = schema.get("enum") or details.get("options") or details.get("choices") or []
    are_words = isinstance(choices, list | tuple) and all(isinstance(one, str) for one in choices)
    options = APPROVAL if schema.get("type") == "boolean" else options_of(choices) if are_words else []
    # All that the graph shows is in the text, since many clients show nothing else.
    rest = {key: one for key, one in details.items() if not (are_words and one is choices)}
    key = next((key for key in ("question", "message") if isinstance(rest.get(key), str)), None)
    lines = [value if isinstance(value, str) else rest.pop(key, ""), encode(rest).decode() if rest else ""]
    return [Question("\n".join(filter(None, lines)), options, rest and {"interrupt": value}, interrupt.id)]


def resume_value(interrupt: Interrupt, answers: dict[str, Any]) -> object:
    if interrupt.id not in answers:
        are_allowed = [answers[question.id] == ALLOW for question in questions_of(interrupt)]
        return {"decisions": [{"type": "approve" if one else "reject"} for one in are_allowed]}
    answer = answers[interrupt.id]
    if _schema(interrupt).get("type") == "boolean":
        return bool(answer == ALLOW)
    return Refusal(answer) if isinstance(answer, str) and REFUSING.match(answer) else answer


def _schema(interrupt: Interrupt) -> dict[str, Any]:
    return getattr(interrupt, "response_schema", None) or {}
