"""A `jsonl` mode agent that points $SITE/ENVIRONMENT at a release. Each turn is a new process."""

import fcntl
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import repository

SITE = Path(os.environ["SITE"])
ENVIRONMENTS = ["staging", "preview"]
ANSWERS = ["approve", "deny"]


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def end_turn(state: str, text: str, **more: object) -> NoReturn:
    say(type="status", state=state, text=text, **more)
    sys.exit()


def deploy(commit: str, environment: str, task_id: str, approver: str) -> NoReturn:
    new, link = SITE / "releases" / task_id, SITE / environment
    repository.check_out(commit, new)

    say(type="lock")
    if json.loads(input())["type"] != "locked":
        shutil.rmtree(new)
        end_turn("canceled", f"Nothing in {environment} has changed.")

    old = link.resolve() if link.is_symlink() else None
    next_link = new.with_suffix(".link")
    next_link.symlink_to(new.relative_to(SITE))
    next_link.replace(link)
    if old:
        # Whoever uses a release holds a shared flock on its folder.
        say(type="status", state="working", text="Switched. Waiting until the old release is out of use.")
        fcntl.flock(os.open(old, os.O_RDONLY), fcntl.LOCK_EX)
        shutil.rmtree(old)

    # No `unlock`: the lock lasts to the turn's end, so a release that went live never reads as CANCELED.
    release = {"commit": commit, "environment": environment, "approver": approver}
    say(type="artifact", name="release.json", data=release)
    end_turn("completed", f"The release is live in {environment}, approved by {approver}.")


def read_request(text: str) -> tuple[str, str]:
    """The commit's hash and the environment."""
    name, environment, *_ = [*text.split(), "", ""]
    commit = repository.resolve(name)
    if commit is None:
        end_turn("failed", f"There is no commit {name!r}.")
    if environment not in ENVIRONMENTS:
        text = f"This agent does not deploy to {environment!r}. Deploy to {' or '.join(ENVIRONMENTS)}."
        end_turn("rejected", text, data={"alternatives": ENVIRONMENTS})
    return commit, environment


def main() -> None:
    turn = json.loads(input())
    # The memo holds what the approver was asked about, so an answer cannot change that.
    commit, environment = turn["memo"] or read_request(turn["text"])
    answer = turn["text"].strip().lower() if turn["memo"] else None
    if answer not in ANSWERS:
        question = f"Deploy {commit[:12]} to {environment}? Answer {' or '.join(ANSWERS)}."
        end_turn("input_required", question, data={"options": ANSWERS}, memo=[commit, environment])

    # The server takes an answer only from the `approvers` in a2ad.toml, and says which of them it was.
    approver = turn["message"]["metadata"]["a2ad.answeredBy"]["caller"]
    if answer == "deny":
        end_turn("rejected", f"The release was denied by {approver}.")
    deploy(commit, environment, turn["taskId"], approver)


if __name__ == "__main__":
    main()
