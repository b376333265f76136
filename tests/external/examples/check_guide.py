"""Runs every code block of docs/agents.md and docs/agents/*.md as printed.

A block is a file (after "Save this as `NAME`:"), the client's functions, commands that end in `a2ad serve`,
or a console session with the server before it. Any other block is an error, so that none goes unchecked.
"""

import re
import sys
import tempfile
from pathlib import Path

from harness import ROOT, expect, output_of, serving

# The first page has the client.
PAGES = [ROOT / "docs/agents.md", *sorted((ROOT / "docs/agents").glob("*.md"))]
BLOCK = re.compile(r"(?:Save this as `([^`]+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SEPARATOR = "--- next command ---"
MULTI_TURN_AGENT, LINE_LIMIT = "order.py", 25


def check_session(folder: Path, client: str, serve: str, session: str) -> None:
    steps = STEP.findall(session)
    if not session.startswith("$ "):
        sys.exit(f"FAIL a session must start with a command:\n{session}")
    # One shell runs them all, because a command may use the variables of an earlier one.
    script = client + f"\necho '{SEPARATOR}'\n".join(command for command, _ in steps)
    with serving(serve, folder, {}) as address:
        output = output_of(["bash", "-euo", "pipefail", "-c", script], folder, {"ADDR": address})
        for (command, shown), printed in zip(steps, output.split(f"{SEPARATOR}\n"), strict=True):
            expect(command, printed, shown)


def main() -> None:
    files: dict[str, str] = {}
    client, serve, served = "", "", set[str]()
    guide = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    with tempfile.TemporaryDirectory() as folder:
        for name, language, body in BLOCK.findall(guide):
            if name:
                files[name] = body
                Path(folder, name).write_text(body)
            elif language == "sh" and body.splitlines()[-1].startswith("a2ad serve") and not serve:
                serve = body
            elif language == "sh" and "${ADDR:-" in body and not client:
                client = body
            elif language == "console" and client and serve:
                check_session(Path(folder), client, serve, body)
                served.update(re.split(r"[\s:]", serve))
                serve = ""
            else:
                sys.exit(f"FAIL nothing runs this block:\n{body}")

    expect("every server was called", serve, "")
    expect("every file was served", files.keys() - served, set())
    expect(
        "agents in shell, Python and Node", {".sh", ".py", ".mjs"} - {Path(n).suffix for n in files}, set()
    )
    length = len(files[MULTI_TURN_AGENT].splitlines())
    expect(f"{MULTI_TURN_AGENT} has {length} lines, under {LINE_LIMIT}", length < LINE_LIMIT, True)


if __name__ == "__main__":
    main()
