"""Runs a tool in a shell or through a shared server. `run` provides the user and the HOME."""

import base64
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 300
HOME = Path.home()
INSTALLED = set(HOME.iterdir())
DURATION = r"\d+(\.\d+)? ?m?s\b|duration_ms:? [\d.]+|\(\d+:\d\d:\d\d\)"
GITCONFIG = "[user]\nname = Ada\nemail = ada@example.com\n"
# These keep the tools off the network and dates out of their files. None says where a tool may write.
ENVIRONMENT = os.environ | {
    "GOPROXY": "off",
    "GOTOOLCHAIN": "local",
    "UV_OFFLINE": "1",
    "npm_config_update_notifier": "false",
    "SOURCE_DATE_EPOCH": "1700000000",
}


@dataclass
class Outcome:
    exit_code: int
    stdout: str
    files: dict


def outcome(tool, exit_code, stdout, files):
    for pattern in filter(None, [DURATION, tool.varies]):
        stdout = re.sub(pattern, "", stdout)
    # Tools print the folder that they run in, and a copy has another path.
    stdout = re.sub(r"\S*/(tmp|projects)/\S*", "PATH", stdout)
    return Outcome(exit_code, stdout, {name: content(name, data) for name, data in files.items()})


def content(name, data):
    """A PDF holds the time at which it was made, so its text stands for it."""
    if name.endswith(".pdf"):
        return subprocess.run(["pdftotext", "-", "-"], input=data, capture_output=True, check=True).stdout
    return data


def words(command):
    return [os.path.expanduser(word) for word in shlex.split(command)]


def new_project(name):
    """Drops the caches that other tools left in HOME, and makes a checkout with one edit in it."""
    for entry in set(HOME.iterdir()) - INSTALLED:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    (HOME / ".gitconfig").write_text(GITCONFIG)
    (HOME / "secrets").mkdir()
    (HOME / "secrets/tokens").write_text("alice:token-of-alice\nbob:token-of-bob\n")
    project = shutil.copytree(HOME / "projects" / name, HOME / "work/projects" / name, symlinks=True)
    script = "go telemetry off && git init -q && echo one >NOTES && git add . && git commit -qm Start && echo two >NOTES"
    subprocess.run(script, shell=True, cwd=project, check=True)
    return project


def in_shell(tool, project):
    with tempfile.TemporaryDirectory() as output:
        done = subprocess.run(
            words(tool.command.replace("{a2a.output}", output)),
            cwd=project,
            env=ENVIRONMENT,
            input=tool.stdin,
            stdout=subprocess.PIPE,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        files = {path.name: path.read_bytes() for path in Path(output).iterdir()}
    assert done.returncode == tool.exit_code, done.stdout
    assert tool.shows in done.stdout or tool.shows in files, done.stdout
    return outcome(tool, done.returncode, done.stdout, files)


@contextmanager
def serving(tool, project, **variables):
    """Yields a function that sends the tool's input as a caller, and returns the task."""
    options = ["--listen", "127.0.0.1:0", "--tokens", HOME / "secrets/tokens", *words(tool.options)]
    command = ["a2ad", "serve", *options, "--", *words(tool.command)]
    environment = ENVIRONMENT | variables
    with subprocess.Popen(command, cwd=project, env=environment, stdout=subprocess.PIPE, text=True) as server:

        def send(caller):
            client = ["a2ad", "send", "--json", "--addr", ready.split()[-1], "--token", f"token-of-{caller}"]
            done = subprocess.run(
                client,
                input=tool.stdin,
                stdout=subprocess.PIPE,
                text=True,
                timeout=PATIENCE_SECONDS,
                check=False,
            )
            return json.loads(done.stdout)

        try:
            ready = server.stdout.readline()
            assert ready.startswith("listening on "), "the server did not start"
            yield send
        finally:
            server.terminate()


def metadata(task):
    return task["status"].get("message", {}).get("metadata", {})


def as_served(tool, task):
    """The outcome of a task that ended as its program chose, with no warning."""
    ending = metadata(task)
    assert "a2ad.warning" not in ending, task["status"]
    if tool.exit_code == 0:
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task["status"]
    else:
        assert ending["a2ad.reason"] == "exit", task["status"]
    files = {
        artifact["artifactId"]: b"".join(
            base64.b64decode(part["raw"]) if "raw" in part else part["text"].encode()
            for part in artifact["parts"]
        )
        for artifact in task.get("artifacts", [])
    }
    return outcome(tool, ending.get("a2ad.exitCode", 0), files.pop("output", b"").decode(), files)
