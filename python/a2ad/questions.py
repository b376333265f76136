"""A question with its choices, and what an answer chooses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .wire import encode

ALLOW, DENY = "allow", "deny"
# These have the form of an ACP agent's, which the console and MCP clients show as buttons.
APPROVAL = [
    {"optionId": ALLOW, "name": "Yes", "kind": "allow_once"},
    {"optionId": DENY, "name": "No", "kind": "reject_once"},
]


@dataclass
class Question:
    text: str
    # With none, any answer will do.
    options: list[dict[str, str]] = field(default_factory=list)
    # JSON for clients, which goes beside the text.
    details: dict[str, Any] = field(default_factory=dict)
    # How the adapter that asks knows the answer.
    id: str = ""

    def chosen(self, text: str) -> str | None:
        """The server matches in the same way, to tell an answer from a new message."""
        text = text.strip()
        exact = [one for one in self.options if one["optionId"] == text]
        alike = [
            one for one in self.options if text.lower() in (one["optionId"].lower(), one["name"].lower())
        ]
        return next((one["optionId"] for one in exact + alike), None)

    def fields(self, is_repeated: bool) -> dict[str, object]:
        """The fields of the status line that asks it."""
        lines, data = [self.text], dict(self.details)
        if is_repeated:
            lines.insert(0, "That answer is none of the choices.")
        if self.options:
            lines.append("Answer " + " or ".join(f"`{one['optionId']}`" for one in self.options) + ".")
            data["options"] = self.options
        return {"state": "input_required", "text": "\n".join(lines), **({"data": data} if data else {})}


def options_of(choices: Sequence[str]) -> list[dict[str, str]]:
    return [{"optionId": choice, "name": choice} for choice in choices]


def approval(question_id: str, tool: str, arguments: object, hint: str = "") -> Question:
    # JSON keeps a model's arguments on one line, so that they cannot pass for a part of the question.
    text = f"The agent asks for permission: {tool} {encode(arguments).decode()}"
    details = {"toolCall": {"title": tool, "rawInput": arguments}}
    return Question(f"{text}\n{hint}".strip(), APPROVAL, details, question_id)
