"""What the checks need: the binary, processes that never outlive a check, and loud comparisons."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BIN = Path(shutil.which(os.environ["BIN"]) or os.environ["BIN"]).absolute()
# Only a hang reaches this; nothing waits for it to pass.
PATIENCE_SECONDS = 120
# The caller's own settings must not change the servers, and no proxy may stand before loopback.
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("A2AD_")},
    "A2AD_LISTEN": "127.0.0.1:0",
    # Agents that delegate run `a2ad send`.
    "PATH": f"{BIN.parent}{os.pathsep}{os.environ['PATH']}",
    "no_proxy": "127.0.0.1",
}


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"FAIL {what}\n  expected: {expected!r}\n  actual:   {actual!r}")
    print(f"ok   {what}", flush=True)


@contextlib.contextmanager
def started(
    command: Sequence[str | Path],
    folder: Path,
    variables: Mapping[str, str],
    streams: tuple[int, int, int | None] = (subprocess.DEVNULL, subprocess.PIPE, None),
    pass_fds: Sequence[int] = (),
) -> Iterator[subprocess.Popen[str]]:
    stdin, stdout, stderr = streams
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**ENVIRONMENT, **variables},
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)


def output_of(command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> str:
    with started(command, folder, variables) as process:
        try:
            output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        except subprocess.TimeoutExpired as error:
            sys.exit(f"FAIL {command} hangs after:\n{(error.stdout or b'').decode(errors='replace')}")
    if process.returncode != 0:
        sys.exit(f"FAIL {command} exited with {process.returncode} after:\n{output}")
    return output


@contextlib.contextmanager
def serving(command: str, folder: Path, variables: Mapping[str, str]) -> Iterator[str]:
    """Runs an `a2ad serve` command line with `BIN`, and yields its address."""
    script = f'a2ad() {{ exec "$BIN" "$@" 2>"$LOG_FOLDER/server.log"; }}\n{command}'
    # The sandbox hides the log, which would change what an agent may do beside it.
    with (
        tempfile.TemporaryDirectory() as logs,
        started(["bash", "-c", script], folder, {**variables, "BIN": str(BIN), "LOG_FOLDER": logs}) as server,
    ):
        assert server.stdout
        try:
            is_ready = select.select([server.stdout], [], [], PATIENCE_SECONDS)[0]
            line = server.stdout.readline() if is_ready else ""
            if not line.startswith("listening on "):
                sys.exit(f"FAIL the server did not start: {command}")
            yield line.split()[-1]
        except BaseException:
            print(Path(logs, "server.log").read_text(), file=sys.stderr)
            raise


def post(address: str, path: str, body: object):
    request = urllib.request.Request(
        f"http://{address}/{path}", json.dumps(body).encode(), {"content-type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE_SECONDS) as response:
        return json.load(response)


def message(context: str, text: str, task: str = ""):
    ids = {"messageId": str(uuid.uuid4()), "contextId": context, "taskId": task}
    return {**ids, "role": "ROLE_USER", "parts": [{"text": text}]}


def chat(address: str, context: str, text: str, task: str = ""):
    """Sends a message, and gives the task once it has ended or needs an answer."""
    return post(address, "message:send", {"message": message(context, text, task)})["task"]
