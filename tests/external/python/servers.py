"""The real binary on loopback, and a small client for it."""

import json
import os
import select
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
AGENTS = Path(__file__).with_name("agents")
BIN = os.environ["BIN"]
# Only a hang reaches this; nothing waits for it to pass.
PATIENCE = 180
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("A2AD_")},
    "A2AD_LISTEN": "127.0.0.1:0",
    "A2AD_DRAIN": "0s",
    "no_proxy": "127.0.0.1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def new_id():
    return str(uuid.uuid4())


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def status(task):
    return "".join(part.get("text", "") for part in task["status"].get("message", {}).get("parts", []))


def choices(task):
    return [one["optionId"] for one in task["status"]["message"]["parts"][1]["data"]["options"]]


def parts(task, name="output"):
    return [part for one in task.get("artifacts", []) if one["artifactId"] == name for part in one["parts"]]


def output(task):
    assert state(task) == "COMPLETED", task["status"]
    return said(task)


def said(task):
    return "".join(part["text"] for part in parts(task))


class Server:
    """With `is_shared`, it has the callers ann and bob, and so its agents are in the sandbox."""

    def __init__(self, folder, *arguments, is_shared=True, variables=None, cwd=AGENTS, binary=BIN):
        self.log_file = folder / "server.log"
        self.command = [binary, "serve", *map(str, arguments)]
        if is_shared:
            (folder / "tokens").write_text("ann:ann-token\nbob:bob-token\n")
            self.command[2:2] = ["--tokens", str(folder / "tokens")]
        self.options = {"cwd": cwd, "env": {**ENVIRONMENT, **(variables or {})}, "text": True}
        self.start()

    def start(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log, **self.options)
        is_ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
        line = self.process.stdout.readline() if is_ready else ""
        if not line.startswith("listening on "):
            self.kill()
            raise AssertionError(self.log())
        self.address = line.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()

    def log(self):
        return self.log_file.read_text()

    def open(self, path, body=None, caller="ann"):
        headers = {"content-type": "application/json", "authorization": f"Bearer {caller}-token"}
        data = None if body is None else json.dumps(body).encode()
        return DIRECT.open(
            urllib.request.Request(f"http://{self.address}/{path}", data, headers), timeout=PATIENCE
        )

    def call(self, path, body=None, caller="ann"):
        with self.open(path, body, caller) as response:
            return json.load(response)

    def agent(self, name=""):
        return Agent(self, name and f"{name}/")


class Agent:
    def __init__(self, server, prefix):
        self.server, self.prefix = server, prefix

    @staticmethod
    def message(content, context="", task=""):
        content = [{"text": content}] if isinstance(content, str) else content
        return {
            "messageId": new_id(),
            "role": "ROLE_USER",
            "contextId": context,
            "taskId": task,
            "parts": content,
        }

    def send(self, content, context="", task="", caller="ann", wait=True):
        body = {
            "message": self.message(content, context, task),
            "configuration": {"returnImmediately": not wait},
        }
        return self.server.call(f"{self.prefix}message:send", body, caller)["task"]

    def stream(self, content, context=""):
        """Gives the texts of the chunks, and those of the progress notes."""
        with self.server.open(
            f"{self.prefix}message:stream", {"message": self.message(content, context)}
        ) as lines:
            events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
        updates = [one["artifactUpdate"]["artifact"] for one in events if "artifactUpdate" in one]
        notes = [status(one["statusUpdate"]) for one in events if "statusUpdate" in one]
        return [part["text"] for one in updates for part in one["parts"] if part["text"]], list(
            filter(None, notes)
        )

    def get(self, task):
        return self.server.call(f"{self.prefix}tasks/{task['id']}")

    def cancel(self, task):
        return self.server.call(f"{self.prefix}tasks/{task['id']}:cancel", {})

    def card(self):
        return self.server.call(f"{self.prefix}.well-known/agent-card.json")
