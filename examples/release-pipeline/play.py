"""Plays the people around the planner. Usage: play.py HOST:PORT"""

import fcntl
import os
import sys
import textwrap
from pathlib import Path

import a2a_pb2 as a2a
import grpc
from planner import DEPLOYER, RUNNER, Planner, artifact, data_of, text_of

SITE = Path(os.environ["SITE"])


def answer(task: a2a.Task) -> str:
    if task.status.state == a2a.TASK_STATE_INPUT_REQUIRED:
        return "preview"
    approval = SITE / data_of(task.status.message)["file"]
    approval.parent.mkdir(parents=True, exist_ok=True)
    approval.touch()
    return "approved"


def log_of(task: a2a.Task) -> str:
    return text_of(artifact(task, "output"))


def show_log(task: a2a.Task) -> None:
    print(textwrap.indent(log_of(task).strip(), "  | ", lambda _: True))


def play(planner: Planner) -> None:
    print("# An unknown commit")
    planner.release("no-such-commit", "staging")

    print("\n# A failing test stops the release")
    failing = planner.release("broken", "staging")
    show_log(failing)

    print("\n# The fix passes, but production is refused")
    passing = planner.release("fixed", "production", retries=failing)

    print("\n# No environment is given")
    planner.release("fixed")

    print("\n# A test hangs and is canceled")
    hung = planner.finish(RUNNER, planner.start(RUNNER, "hangs"), lambda task: "test_dashes" in log_of(task))
    show_log(planner.cancel(RUNNER, hung))

    print("\n# Two cancels come too late")
    planner.cancel(RUNNER, hung)
    planner.cancel(RUNNER, passing)

    print("\n# A cancel comes during the switch")
    # Use the live release as a server would, so that the deployer has to wait inside its lock.
    in_use = os.open(SITE / "staging", os.O_RDONLY)
    fcntl.flock(in_use, fcntl.LOCK_SH)
    task = planner.start(DEPLOYER, "fixed staging")
    task = planner.finish(DEPLOYER, task, lambda task: text_of(task.status.message).startswith("Switched"))
    planner.cancel(DEPLOYER, task)
    os.close(in_use)
    planner.finish(DEPLOYER, task)


if __name__ == "__main__":
    # The server is local, whatever proxy the environment names.
    with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
        play(Planner(channel, answer))
