"""The client commands and --remote, against a server on each official SDK and over each of its bindings.

Each server has the same agent. `reply` gets a bare message, and `ask`, `fail` and `reject` get that state. Any other
message gets a chunk for each word, with a pause after `slow` and `hold`, and then its files back.
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from harness import TIMEOUT_SECONDS, attempt, output, serve

BIN = os.environ["BIN"]
ALL = ["grpc", "jsonrpc", "rest"]
SERVERS = {
    "python": ([sys.executable, "server.py"], [*ALL, "polling"]),
    "js": (["node", "server.js"], ALL),
    "go": ([os.environ["GO_SERVER"]], ALL),
    "python-0.3": ([os.environ["PYTHON_0_3"], "server_0_3.py"], ["jsonrpc", "polling"]),
}
WAYS = [f"{sdk}/{binding}" for sdk, (_, bindings) in SERVERS.items() for binding in bindings]


@pytest.fixture(scope="module")
def servers() -> Iterator[dict[str, str]]:
    """Gives each SDK's URL."""
    with ExitStack() as stack:
        outputs = {}
        for sdk, (command, _) in SERVERS.items():
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            assert server.stdout
            outputs[sdk] = server.stdout
        yield {sdk: lines.readline().strip() for sdk, lines in outputs.items()}


@pytest.fixture(scope="module", params=WAYS)
def remote(request: pytest.FixtureRequest, servers: dict[str, str]) -> str:
    sdk, binding = request.param.split("/")
    assert servers[sdk], "the server did not start"
    return f"{servers[sdk]}/{binding}"


@pytest.fixture(scope="module")
def front(remote: str) -> Iterator[str]:
    with serve("--remote", remote) as address:
        yield address


@pytest.fixture(params=["direct", "through"])
def address(request: pytest.FixtureRequest, remote: str, front: str) -> str:
    return remote if request.param == "direct" else front


def get(address: str, task: str) -> Any:
    return json.loads(attempt(BIN, "get", "--json", "--addr", address, task).stdout)


def eventually(holds: Callable[[], bool]) -> None:
    give_up = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def remote_id(task: Any) -> str:
    return str(task["status"]["message"]["metadata"]["a2ad.remoteTask"])


def test_chunks_replies_and_endings(address: str) -> None:
    assert output(BIN, "send", "--addr", address, "one slow three") == "one\nslow\nthree\n"
    assert output(BIN, "send", "--addr", address, "reply") == "hi"
    for word, code in [("fail", 1), ("reject", 3)]:
        ended = attempt(BIN, "send", "--addr", address, word)
        assert (ended.returncode, ended.stdout) == (code, "")
        assert f"As told: {word}" in ended.stderr
    assert attempt(BIN, "get", "--addr", address, "unknown").returncode == 6


def test_questions(address: str) -> None:
    asked = attempt(BIN, "send", "--json", "--addr", address, "ask")
    assert asked.returncode == 5, asked.stderr
    assert "As told: ask" in asked.stderr
    answer = [BIN, "send", "--addr", address, "--task", json.loads(asked.stdout)["id"]]
    assert attempt(*answer, "ask").returncode == 5
    assert output(*answer, "slow blue") == "slow\nblue\n"


def test_a_file_goes_there_and_back(address: str, tmp_path: Path) -> None:
    (tmp_path / "a.bin").write_bytes(b"\x00\xff")
    output(BIN, "send", "--addr", address, "--file", tmp_path / "a.bin", "--save", tmp_path / "out")
    assert (tmp_path / "out/a.bin").read_bytes() == b"\x00\xff"


def test_watch_sees_a_cancel(address: str, remote: str) -> None:
    task = output(BIN, "send", "--detach", "--addr", address, "hold").strip()
    command = [BIN, "watch", "--stream", "--addr", address, task]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        assert watch.stdout and watch.stdout.readline() == "hold\n"
        output(BIN, "cancel", "--addr", address, task)
        assert watch.wait(TIMEOUT_SECONDS) == 4
    there = task if address == remote else remote_id(get(address, task))
    assert get(remote, there)["status"]["state"] == "TASK_STATE_CANCELED"


def test_list(remote: str, servers: dict[str, str]) -> None:
    task = json.loads(output(BIN, "send", "--json", "--addr", remote, "one"))
    listed = attempt(BIN, "list", "--addr", remote, "--context", task["contextId"], "--state", "completed")
    if remote.startswith(f"{servers['python-0.3']}/"):
        assert listed.returncode == 6
        assert "A2A 0.3" in listed.stderr
    else:
        assert [row.split()[0] for row in listed.stdout.splitlines()[1:]] == [task["id"]], listed.stderr


def test_the_card_has_the_remote_description_and_skills(front: str) -> None:
    def card() -> Any:
        with urllib.request.urlopen(f"http://{front}/.well-known/agent-card.json") as response:
            return json.load(response)

    eventually(lambda: card()["description"] == "Says each word.")
    assert [skill["id"] for skill in card()["skills"]] == ["say"]


def test_a_cancel_during_a_question_reaches_the_remote_task(front: str, remote: str) -> None:
    task = json.loads(attempt(BIN, "send", "--json", "--addr", front, "ask").stdout)
    output(BIN, "cancel", "--addr", front, task["id"])
    eventually(lambda: get(remote, remote_id(task))["status"]["state"] == "TASK_STATE_CANCELED")


def test_a_restart_leaves_no_gap_and_no_repeat(remote: str, tmp_path: Path) -> None:
    options = ["--remote", remote, "--store", f"sqlite:{tmp_path}/tasks.db"]
    words = [word for number in range(10) for word in (str(number), "slow")]
    with serve(*options) as address:
        task = output(BIN, "send", "--detach", "--addr", address, " ".join(words)).strip()
        eventually(lambda: "artifacts" in get(address, task))
    with serve(*options) as address:
        assert output(BIN, "watch", "--stream", "--addr", address, task).split() == words
