"""Plays CI, and the people who approve. Usage: play.py HOST:PORT TOKEN_FILE"""

import fcntl
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from collections.abc import Callable
from pathlib import Path

import a2a_pb2 as a2a
import grpc

from client import DEPLOYER, RUNNER, Client, Tree, artifact, describe, text_of

SITE = Path(os.environ["SITE"])
ADDRESS = sys.argv[1]
TOKENS = dict(line.split(":") for line in Path(sys.argv[2]).read_text().split())


def person_answers(name: str, answer: str) -> None:
    """What an approver does at a terminal: list what waits, and answer it."""
    variables = {**os.environ, "A2AD_CLIENT_ADDR": ADDRESS, "A2AD_CLIENT_TOKEN": TOKENS[name]}

    def a2ad(*words: str) -> str:
        return subprocess.check_output(["a2ad", *words], stdin=subprocess.DEVNULL, env=variables, text=True)

    (task,) = json.loads(a2ad("list", "--approvals", "--json"))["tasks"]
    print(f"{name}: {answer}")
    a2ad("send", "--detach", "--task", task["id"], answer)


def show_refusal(call: Callable[[], object]) -> None:
    try:
        call()
    except grpc.RpcError as error:
        print(f"refused: {error.details()}")


def log_of(task: a2a.Task) -> str:
    return text_of(artifact(task, "output"))


def show_log(task: a2a.Task) -> None:
    print(f"{RUNNER}: {describe(task)}")
    print(textwrap.indent(log_of(task).strip(), "  | ", lambda _: True))


def wait_until(ci: Client, root: a2a.Task, holds: Callable[[Tree], bool]) -> None:
    """Finds the moment for a scene's cancel."""
    while not holds(ci.tree(root)):
        time.sleep(0.05)


def play(ci: Client) -> None:
    print("# An unknown commit")
    ci.send("no-such-commit staging")

    print("\n# A failing test stops the release")
    show_log(ci.tree(ci.send("broken staging"))[RUNNER])

    print("\n# The fix passes, but production is refused")
    ci.send("fixed production")

    print("\n# CI cannot approve its own release, but Ann can")
    live = ci.send("fixed staging")
    show_refusal(lambda: ci.send("approve", live.id))
    person_answers("ann", "approve")
    ci.follow(live)

    print("\n# A denial stops the release")
    denied = ci.send("fixed preview")
    person_answers("bob", "deny")
    ci.follow(denied)

    print("\n# A test hangs, and the release is canceled")
    hung = ci.send("hangs staging", waits=False)
    wait_until(ci, hung, lambda tree: RUNNER in tree and "test_dashes" in log_of(tree[RUNNER]))
    ci.cancel(hung)
    show_log(ci.tree(hung)[RUNNER])

    print("\n# Two cancels come too late")
    ci.cancel(hung)
    ci.cancel(live)

    print("\n# A cancel comes during the switch")
    # Use the live release as a server would, so that the deployer has to wait inside its lock.
    in_use = os.open(SITE / "staging", os.O_RDONLY)
    fcntl.flock(in_use, fcntl.LOCK_SH)
    release = ci.send("fixed staging")
    person_answers("bob", "approve")
    wait_until(ci, release, lambda tree: text_of(tree[DEPLOYER].status.message).startswith("Switched"))
    canceling = threading.Thread(target=ci.cancel, args=[release])
    canceling.start()
    ci.follow(release)
    os.close(in_use)
    canceling.join()
    print(f"{DEPLOYER}: {describe(ci.tree(release)[DEPLOYER])}")

    print("\n# No one gets past the planner")
    show_refusal(lambda: ci.send("broken staging", agent=DEPLOYER))


if __name__ == "__main__":
    # The server is local, whatever proxy the environment names.
    with grpc.insecure_channel(ADDRESS, [("grpc.enable_http_proxy", 0)]) as channel:
        play(Client(channel, TOKENS["ci"]))
