"""A `jsonl` agent, or a worker, whose message says how much to write: `SHAPE COUNT BYTES`, and then any padding."""

import json
import os
import sys
from pathlib import Path
from typing import Any

LETTERS = "abcdefghijklmnopqrstuvw"


def letters(start: int, count: int) -> str:
    """That stretch of `LETTERS`, repeated without end."""
    start %= len(LETTERS)
    return (LETTERS * (count // len(LETTERS) + 2))[start : start + count]


def content(shape: str, index: int, size: int) -> dict[str, object]:
    """For `parts` and `options`, the size is a number of items."""
    if shape == "records":
        return {"type": "artifact", "data": [{"a": {}}] * min(size // 10, 100_000)}
    if shape == "parts":
        return {"type": "chunk", "parts": [{"data": f"item-{index * size + n}"} for n in range(size)]}
    if shape == "letters":
        return {"type": "chunk", "text": letters(index * size, size)}
    return {"type": "chunk" if shape == "chunks" else "artifact", "text": "x" * size}


def serve(turn: dict[str, Any]) -> None:
    def say(**line: object) -> None:
        print(json.dumps({"taskId": turn["taskId"], **line}), flush=True)

    shape, *numbers = turn["text"].split(maxsplit=3)[:3]
    count, size = map(int, numbers)
    if shape == "options":
        options = [f"item-{n}" for n in range(size)]
        say(type="status", state="input_required", text="Which?", data={"options": options})
        return
    for index in range(count):
        say(id="output", **content(shape, index, size))
    if shape == "ask":
        say(type="status", state="input_required", contextMemo="x" * min(size, 1_000_000))
    else:
        say(type="status", state="completed")


def leave_cap() -> None:
    """The cap on memory is for the server alone."""
    if outside := os.environ.get("BENCH_OUTSIDE_CAP"):
        Path(outside).write_text(str(os.getpid()), encoding="ascii")


def main() -> None:
    leave_cap()
    for line in sys.stdin.buffer:
        if (turn := json.loads(line))["type"] == "turn":
            serve(turn)


if __name__ == "__main__":
    main()
