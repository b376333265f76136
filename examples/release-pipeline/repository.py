"""The git repository in $REPOSITORY, as both agents read it."""

import os
import subprocess
from pathlib import Path

GIT = ["git", "-C", os.environ["REPOSITORY"]]


def resolve(name: str) -> str | None:
    """The hash of the commit with this name, if there is one."""
    if not name.isprintable():
        return None
    # The name is a client's text: no shell sees it, and git cannot take it for an option.
    command = [*GIT, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"]
    found = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout.strip()
    # For `^NAME`, git answers `^HASH`.
    return found if found.isalnum() else None


def check_out(commit: str, folder: Path) -> None:
    """Writes the files of a hash from `resolve` into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output([*GIT, "archive", commit])
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=archive, check=True)
