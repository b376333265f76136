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


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def end_turn(state: str, text: str, **more: object) -> NoReturn:
    say(type="status", state=state, text=text, **more)
    sys.exit()


def deploy(commit: str, environment: str, task_id: str) -> NoReturn:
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
    say(type="artifact", name="release.json", data={"commit": commit, "environment": environment})
    end_turn("completed", f"The release is live in {environment}.")


def main() -> None:
    turn = json.loads(input())
    # The memo holds the words that earlier turns have settled.
    words: list[str] = (turn["memo"] or []) + turn["text"].split()
    name, environment, *_ = [*words, "", ""]

    commit = repository.resolve(name)
    if commit is None:
        end_turn("failed", f"There is no commit {name!r}.")
    if environment == "production":
        text = "This agent does not deploy to production. Deploy to staging instead."
        end_turn("rejected", text, data={"alternative": "staging"})
    if environment not in ENVIRONMENTS:
        end_turn("input_required", f"Which environment: {' or '.join(ENVIRONMENTS)}?", memo=[commit])

    # A client cannot approve by saying so: it takes the right to write to the site.
    approval = f"approvals/{turn['taskId']}"
    if not (SITE / approval).exists():
        text = f"A release to {environment} needs approval. Create the approval file, then send any message."
        end_turn("auth_required", text, data={"file": approval}, memo=[commit, environment])

    deploy(commit, environment, turn["taskId"])


if __name__ == "__main__":
    main()
