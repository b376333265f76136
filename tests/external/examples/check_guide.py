"""Runs every code block of the README, docs/guides, docs/agents.md and docs/agents as printed, with `BIN` as a2ad.

Arguments name pages to check alone. So `BIN=PATH check_guide.py README.md` tries an installed binary.
Each page gets an empty folder, one shell, and a network that has only loopback, so its ports are free.

| A block | Is |
| after "Save this as `NAME`:" or "Add this to `NAME`:" | written to that file, which a later block must name |
| `sh`, and ends in `a2ad serve` | the server from here on, which a later block must call |
| any other `sh` | run, and must succeed |
| `console` | run, and each command must print what is shown |
| `crontab` | run twice, as cron would |

Any other block is an error, so that none goes unchecked. In what is shown, `…` stands for any text in its line, or
alone in a line for any lines. The shell of the README and the guides is a terminal, where a line that begins with `> ` is typed.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cron
from guide_model import KEY, model_variables
from harness import BIN, ROOT, expect, serving
from shell import PROMPT, Shell, shell

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
REFERENCE = [ROOT / "docs/agents.md", *sorted((ROOT / "docs/agents").glob("*.md"))]
TOOLS = ROOT / "target/ci-tools"
BLOCK = re.compile(
    r"(?:(Save|Add)\sthis\s(?:as|to)\s`([^`]+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
MULTI_TURN_AGENT, LINE_LIMIT = "order.py", 25
# The last `unshare` makes the reader an ordinary user.
OWN_NETWORK = [
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    'ip link set lo up && exec unshare --map-user=1000 --map-group=1000 "$@"',
    "sh",
]
# The verb and the name, if it is a file, then its language and its text.
Block = tuple[str, str, str, str]


def blocks(page: Path) -> list[Block]:
    text = page.read_text(encoding="utf-8")
    found = BLOCK.findall(text)
    if text.count("```") != 2 * len(found):
        sys.exit(f"FAIL nothing runs an indented or open block of {page.name}")
    return found


def is_as_shown(printed: str, shown: str) -> bool:
    lines = shown.splitlines(keepends=True)
    patterns = ("(?:.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".*") for line in lines)
    return re.fullmatch("".join(patterns), printed) is not None


def check_session(reader: Shell, session: str) -> None:
    if not session.startswith("$ "):
        sys.exit(f"FAIL a session must start with a command:\n{session}")
    for command, shown in STEP.findall(session):
        typed = [line.removeprefix(PROMPT) for line in shown.splitlines() if line.startswith(PROMPT)]
        printed, code = reader.run(command, typed if reader.is_terminal else [])
        # A terminal shows stderr, so there a page can show a failure.
        may_fail = reader.is_terminal and shown.strip("…\n")
        if not is_as_shown(printed, shown) or (code and not may_fail) or KEY in printed:
            sys.exit(f"FAIL {command}\n--- is shown as:\n{shown}--- but exited with {code} after:\n{printed}")
        print(f"ok   {command}", flush=True)


def follow(steps: Sequence[Block], reader: Shell, variables: Mapping[str, str]) -> None:
    unused_files, uncalled_server = set[str](), ""
    with contextlib.ExitStack() as server:
        for verb, name, language, body in steps:
            unused_files = {one for one in unused_files if Path(one).stem not in body}
            if name:
                with (reader.folder / name).open("w" if verb == "Save" else "a") as file:
                    file.write(body)
                unused_files.add(name)
            elif language == "sh" and body.splitlines()[-1].startswith("a2ad serve"):
                expect("the last server was called", uncalled_server, "")
                server.close()
                server.enter_context(serving(body, reader.folder, variables))
                uncalled_server = body
            elif language == "sh":
                reader.run(f"set -e\n{body}set +e")
                print(f"ok   {body.splitlines()[0]}", flush=True)
            elif language == "console":
                check_session(reader, body)
                uncalled_server = ""
            elif language == "crontab":
                cron.run_twice(body, Path(variables["HOME"]))
            else:
                sys.exit(f"FAIL nothing runs this block:\n{body}")
    expect("the last server was called", uncalled_server, "")
    expect("every file was used", unused_files, set())


def check_guide(page: Path, home: Path, variables: Mapping[str, str]) -> None:
    """A guide starts from nothing but a2ad, where Cargo installs it, and a model's key."""
    (home / ".cargo/bin").mkdir(parents=True)
    (home / ".cargo/bin/a2ad").symlink_to(BIN)
    modules = TOOLS / "acp/node_modules"
    path = [
        home / ".cargo/bin",
        TOOLS / "python/bin" if page.stem == "python-agent" else Path(sys.executable).parent,
        modules / "@anthropic-ai/claude-agent-sdk-linux-x64",
        modules / ".bin",
        os.environ["PATH"],
    ]
    with model_variables() as model:
        variables = {
            **variables,
            **model,
            "HOME": str(home),
            "PATH": os.pathsep.join(map(str, path)),
            "TERM": "dumb",
            "NO_COLOR": "1",
            "NPM_PACKAGES": str(ROOT / "tests/external/acp/package.json"),
            "UV": str(TOOLS / "uv/bin/uv"),
        }
        with shell(home, variables, is_terminal=True) as reader:
            reader.run(Path(__file__).with_name("installed.sh").read_text())
            follow(blocks(page), reader, variables)
    written = (file for file in home.rglob("*") if file.is_file() and not file.is_symlink())
    expect("no file has the model's key", [file for file in written if KEY.encode() in file.read_bytes()], [])


def check_reference(page: Path, folder: Path, variables: Mapping[str, str]) -> None:
    """These pages use the client that the first of them defines."""
    client = next(body for *_, body in blocks(REFERENCE[0]) if "send()" in body)
    with shell(folder, variables, is_terminal=False) as reader:
        reader.run(client)
        follow(blocks(page), reader, variables)


def check_readme(page: Path, folder: Path, variables: Mapping[str, str]) -> None:
    """`BIN` is what one of the page's install commands has made, so those are left out."""
    steps = [block for block in blocks(page) if not block[-1].startswith(("cargo install ", "pip install "))]
    path = os.pathsep.join([str(BIN.parent), str(TOOLS / "grpcurl/bin"), os.environ["PATH"]])
    with shell(folder, {**variables, "PATH": path}, is_terminal=True) as reader:
        follow(steps, reader, variables)


def check_page(page: Path) -> None:
    check = {"README": check_readme}.get(page.stem, check_guide if page in GUIDES else check_reference)
    with tempfile.TemporaryDirectory() as folder:
        # An empty variable counts as unset, so servers take their usual port.
        check(page, Path(folder), {"A2AD_LISTEN": ""})


def check_apart(page: Path) -> bool:
    command = [*OWN_NETWORK, sys.executable, "-B", __file__, "--here", str(page)]
    start = time.monotonic()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    print(f"-- {page} ({time.monotonic() - start:.0f} s)\n{done.stdout}", end="", flush=True)
    return done.returncode == 0


def main() -> None:
    if sys.argv[1:2] == ["--here"]:
        check_page(Path(sys.argv[2]))
        return
    pages = [Path(name).resolve() for name in sys.argv[1:]] or [*GUIDES, *REFERENCE, ROOT / "README.md"]
    with ThreadPoolExecutor(2) as pool:
        passes = list(pool.map(check_apart, pages))
    expect("the pages that failed", [page.name for page, ok in zip(pages, passes, strict=True) if not ok], [])

    if sys.argv[1:]:
        return
    files = {name: body for page in REFERENCE for _, name, _, body in blocks(page)}
    expect(
        "agents in shell, Python and Node", {".sh", ".py", ".mjs"} - {Path(n).suffix for n in files}, set()
    )
    length = len(files[MULTI_TURN_AGENT].splitlines())
    expect(f"{MULTI_TURN_AGENT} has {length} lines, under {LINE_LIMIT}", length < LINE_LIMIT, True)


if __name__ == "__main__":
    main()
