"""The guide's chat agent, as printed, remembers its user through two workers, a restart and an idle stop."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from check_guide import blocks
from harness import PATIENCE_SECONDS, ROOT, chat, expect, message, post, serving

LINE_LIMIT = 15


def said(task) -> str:
    return task["status"]["message"]["parts"][0]["text"]


def wait_until(what: str, is_so) -> None:
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not is_so():
        if time.monotonic() > give_up:
            sys.exit(f"FAIL gave up waiting until {what}")
        time.sleep(0.02)


def main() -> None:
    (_, name, _, agent), (*_, serve), *_ = blocks(ROOT / "docs/agents/conversations.md")
    expect(f"{name} has under {LINE_LIMIT} lines", len(agent.splitlines()) < LINE_LIMIT, True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / name).write_text(agent)
        # This `python3` notes the id of each worker.
        (folder / "python3").write_text(f'#!/bin/sh\necho $$ >>workers\nexec "{sys.executable}" "$@"\n')
        (folder / "python3").chmod(0o700)
        variables = {"PATH": f"{folder}:{os.environ['PATH']}"}

        def workers() -> list[int]:
            return [int(pid) for pid in (folder / "workers").read_text().split()]

        with serving(serve, folder, variables) as address:
            expect("the first worker learns the name", said(chat(address, "ann", "I am Ann")), "Hello, Ann.")
            os.kill(workers()[0], signal.SIGSTOP)
            # One of these fills the paused worker, so the other needs a second.
            later = {"message": message("ann", "Hi"), "configuration": {"returnImmediately": True}}
            for _ in range(2):
                post(address, "message:send", later)
            wait_until("a second worker starts", lambda: len(workers()) == 2)
            expect("the second worker knows it", said(chat(address, "ann", "Hi")), "Hello, Ann.")
            os.kill(workers()[0], signal.SIGCONT)

        with serving(serve, folder, {**variables, "A2AD_WORKER_IDLE": "100ms"}) as address:
            expect("after a restart", said(chat(address, "ann", "Hi")), "Hello, Ann.")
            wait_until("the idle worker stops", lambda: not Path(f"/proc/{workers()[-1]}").exists())
            expect("after an idle stop", said(chat(address, "ann", "Hi")), "Hello, Ann.")
            expect("four workers had a turn", len(workers()), 4)


if __name__ == "__main__":
    main()
