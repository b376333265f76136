"""A reader's shell, which runs one command after another and keeps its variables and its folder."""

import contextlib
import os
import pty
import re
import select
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from harness import PATIENCE_SECONDS, started

END = b"\0exit code "
COLOR = re.compile(r"\x1b\[[\d;]*m")
# What `a2ad send` prints when it waits for an answer.
PROMPT = "> "


@dataclass
class Shell:
    pid: int
    commands: BinaryIO
    screen: int
    is_terminal: bool

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}/cwd").resolve()

    def run(self, command: str, answers: Sequence[str] = ()) -> tuple[str, int]:
        """Types an answer at each prompt. Gives what the command printed, and its exit code."""
        self.commands.write(command.encode() + b"\0")
        printed, untyped = b"", list(answers)
        while END not in printed or not printed.endswith(b"\n"):
            if not select.select([self.screen], [], [], PATIENCE_SECONDS)[0]:
                sys.exit(f"FAIL {command} hangs after:\n{printed.decode(errors='replace')}")
            if not (more := self._read()):
                sys.exit(f"FAIL {command} ended the shell after:\n{printed.decode(errors='replace')}")
            printed += more
            if untyped and printed.endswith(f"\n{PROMPT}".encode()):
                os.write(self.screen, f"{untyped.pop(0)}\n".encode())
        output, _, code = printed.partition(END)
        return COLOR.sub("", output.decode()).replace("\r\n", "\n"), int(code)

    def _read(self) -> bytes:
        try:
            return os.read(self.screen, 65536)
        except OSError:
            return b""  # This is how a terminal tells of its end.


@contextlib.contextmanager
def shell(folder: Path, variables: Mapping[str, str], *, is_terminal: bool) -> Iterator[Shell]:
    """At a terminal, commands can ask questions and their stderr is printed too. Otherwise only stdout is."""
    screen, device = pty.openpty() if is_terminal else os.pipe()
    source, commands = os.pipe()
    loop = f"""set -uo pipefail
        while IFS= read -r -d '' typed <&{source}; do eval "$typed"; printf '\\0exit code %d\\n' $?; done"""
    streams = (device, device, device) if is_terminal else (subprocess.DEVNULL, device, None)
    with (
        open(commands, "wb", buffering=0) as writer,
        started(["bash", "-c", loop], folder, variables, streams, [source]) as process,
    ):
        os.close(device)
        os.close(source)
        yield Shell(process.pid, writer, screen, is_terminal)
    os.close(screen)
