"""Fits a conversation into the context's memo, and says what that has cost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from .wire import encode

M = TypeVar("M")
# The server's limit, less some room for what is stored beside the history.
MAX_BYTES = (1 << 20) - 1024
LEFT_OUT = "[A file was here. It was too large to remember.]"
FULL = "The conversation has reached the 1 MiB that is kept of it, so the agent will not remember "


@dataclass
class History(Generic[M]):
    """A framework's messages, and what is needed to shorten them."""

    messages: list[M]
    to_json: Callable[[list[M]], object]
    # Whether the user wrote it. A cut anywhere else could part a tool's call from its result.
    is_prompt: Callable[[M], bool]
    # A copy that has `LEFT_OUT` in the place of each file.
    without_files: Callable[[M], M]

    def fit(self, previous: object) -> tuple[object, str]:
        """Gives the JSON to keep, and a warning if that is not all."""
        for messages, lost in self._ever_shorter():
            kept = self.to_json(messages)
            if len(encode(kept)) <= MAX_BYTES:
                return kept, lost and f"{FULL}{lost}."
        return previous, f"{FULL}this exchange."

    def _ever_shorter(self) -> Iterator[tuple[list[M], str]]:
        yield self.messages, ""
        starts = [index for index, message in enumerate(self.messages) if self.is_prompt(message)]
        if not starts:
            return
        bare = [self.without_files(message) for message in self.messages]
        yield bare[: starts[-1]] + self.messages[starts[-1] :], "the files of earlier messages"
        yield bare, "the files in it"
        files = "" if bare == self.messages else " or the files in it"
        dropped = 0
        while dropped < len(starts) - 1:
            # Dropping a quarter makes room for many turns. What precedes the first prompt is the system's.
            dropped += max(1, (len(starts) - dropped) // 4)
            lost = "its oldest exchange" if dropped == 1 else f"its {dropped} oldest exchanges"
            yield bare[: starts[0]] + bare[starts[dropped] :], lost + files
