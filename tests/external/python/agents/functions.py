"""One function for each thing that a function can do. The message names the one to run."""

import asyncio
import ctypes
import dataclasses
import os
import subprocess
import sys
import time

import a2ad


@dataclasses.dataclass
class Point:
    x: int


def shout(text):
    """Says it louder,
    and at once.

    This paragraph is for programmers.
    """
    return text.upper()


def tell(event):
    print(f"{event}:{a2ad.current_turn().task_id}")


def count():
    yield "one "
    yield "two"


def spin():
    yield "so far"
    try:
        while True:
            pass
    finally:
        tell("stopped")


def sleep():
    yield "so far"
    time.sleep(600)


def noisy():
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    subprocess.run(["sh", "-c", "cat; echo from a child"], check=True)
    return "quiet"


def order(turn):
    turn.progress("Asking.")
    size = turn.ask("Which size?", ["small", "large"])
    turn.artifact("receipt.png", b"\x89PNG")
    return f"{size} for {turn.ask('For whom?')}"


def locked(turn):
    turn.lock()
    answer = turn.ask("Go on?")
    turn.unlock()
    return answer


def remember(turn):
    turn.remember((turn.context_memo or 0) + 1)
    return {"before": turn.context_memo, "caller": turn.caller}


def child(turn):
    return subprocess.run(script(turn), shell=True, check=True, stdout=subprocess.PIPE)


def script(turn):
    return f"sleep 600 & echo child:{turn.task_id}:$! >&2; wait"


def blocking(text, turn):
    return {
        "count": count,
        "spin": spin,
        "sleep": sleep,
        "noisy": noisy,
        "order": lambda: order(turn),
        "locked": lambda: locked(turn),
        "remember": lambda: remember(turn),
        "child": lambda: child(turn),
        "data": lambda: {"points": [Point(1)], "none": None},
        "nothing": lambda: None,
        "files": lambda: (
            [[file.name, file.media_type, file.data.decode()] for file in turn.files] + [turn.data]
        ),
        "odd": lambda: "a\u2028b\n\ud83d" + "é" * 100_000,
        "nan": lambda: float("nan"),
        "object": object,
        "raise": lambda: int("the secret"),
        "exit": lambda: sys.exit(3),
        "empty": lambda: next(iter([])),
        "pid": lambda: str(os.getpid()),
        "params": lambda: turn.params,
    }[text]()


async def leave():
    sys.exit(3)


async def streaming(text, turn):
    yield "so far"
    if text == "order":
        await turn.progress("Asking.")
        await turn.lock()
        await turn.unlock()
        await turn.artifact("size", {"size": await turn.ask("Which size?", ["small", "large"])})
    elif text == "child":
        await (await asyncio.create_subprocess_shell(script(turn))).wait()
    elif text == "exit":
        await asyncio.create_task(leave())
    elif text == "retry" and turn.attempt > 1:
        yield f", from step {turn.memo}"
    else:
        await turn.checkpoint(1)
        try:
            await asyncio.Event().wait()
        finally:
            tell("stopped")
