"""The tools of every framework's agent. They tell the tests what they do by printing it to the server's log."""

import asyncio
import os
from time import sleep

import a2ad


def tell(event: str) -> None:
    print(f"{event}:{a2ad.current_turn().task_id}")


def book_table(time: str) -> str:
    """Books a table."""
    tell(f"booked-{time}")
    return f"Booked for {time}."


def shout(time: str) -> str:
    """Prints in every way."""
    print("from Python")
    os.write(1, b"from the descriptor\n")
    os.system("echo from a child")
    return "Shouted."


async def nap(time: str) -> str:
    """Waits for ever."""
    tell("began")
    try:
        await asyncio.Event().wait()
    finally:
        tell("stopped")
    return ""


def grind(time: str) -> str:
    """Blocks for ever."""
    tell("began")
    try:
        while True:
            sleep(0.01)
    finally:
        tell("stopped")
