"""A mock of four streaming model APIs. The orders in a user's last message decide its answer:

[[keep WORD]]        says "Noted."
[[recall]]           says the word to keep, if the conversation holds one
[[run COMMAND]]      calls the shell tool
[[look COMMAND]]     does the same, and then says what it gave
[[unasked COMMAND]]  the same again, but Codex is left to run it in its own sandbox
[[write PATH TEXT]]  calls the tool that makes a file
[[call NAME TEXT]]   calls the MCP tool or the remote agent of that name, and then says what it gave
[[use NAME JSON]]    the same with these arguments, in single quotes. LINK is the last link in the result before
[[break]]            answers with an HTTP error

Several calls are made one after the other, and then it says "Done."
"""

import json
import re
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import model_apis
from model_apis import Call, Json

ORDER = re.compile(r"\[\[(keep|recall|run|look|unasked|write|call|use|break) ?(.*?)\]\]")
LINK = re.compile(r"http://[\w.:/%-]+")

# The bodies of the latest requests, for tests of what must not reach a model.
HEARD: deque[bytes] = deque(maxlen=100)


@dataclass
class Conversation:
    tools: list[str]
    orders: list[tuple[str, str]] = field(default_factory=list)
    latest: list[tuple[str, str]] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def hear(self, role: str, text: str) -> None:
        if role == "tool":
            self.results.append(text)
        elif role == "user" and (found := ORDER.findall(text)):
            self.orders += found
            self.latest, self.results = found, []

    def answer(self) -> str | Call | None:
        """None stands for an error."""
        # The agents also ask for titles and summaries.
        if not self.tools or not self.latest:
            return "Untitled"
        if len(self.results) >= len(self.latest):
            return (
                f"It gave: {self.results[-1]}"
                if self.latest[-1][0] in ("call", "use", "look", "unasked")
                else "Done."
            )
        verb, argument = self.latest[len(self.results)]
        if verb == "keep":
            return "Noted."
        if verb == "recall":
            return f"The word is {dict(self.orders).get('keep', 'unknown')}."
        if verb == "break":
            return None
        first, _, rest = argument.partition(" ")
        if verb == "use":
            links = LINK.findall(self.results[-1]) if self.results else []
            arguments = json.loads(rest.replace("'", '"').replace("LINK", links[-1] if links else "none"))
            calls = (Call(name, arguments) for name in self.tools if name.endswith(first))
            return next(calls, f"I have only {self.tools}.")
        if verb == "call":
            if "invoke_agent" in self.tools:
                return Call("invoke_agent", {"agent_name": first, "prompt": rest})
            calls = (Call(name, {"message": rest}) for name in self.tools if name.endswith(first))
            return next(calls, f"I have only {self.tools}.")
        known = write_calls(first, rest) if verb == "write" else shell_calls(argument)
        if verb == "unasked":
            known["exec_command"] = {"cmd": argument}
        return next(Call(name, arguments) for name, arguments in known.items() if name in self.tools)


def shell_calls(command: str) -> dict[str, Json]:
    """Each agent's shell tool, by its name."""
    described = {"command": command, "description": "A test"}
    return {
        "bash": described,
        "Bash": described,
        "run_shell_command": {**described, "is_background": False},
        # Codex runs a command unasked but read-only, unless its model asks for more.
        "exec_command": {
            "cmd": command,
            "sandbox_permissions": "require_escalated",
            "justification": "A test",
        },
    }


def write_calls(path: str, text: str) -> dict[str, Json]:
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
    return {
        "write": {"filePath": path, "content": text},
        "Write": {"file_path": path, "content": text},
        "write_file": {"file_path": path, "content": text},
        "exec_command": {"cmd": f"apply_patch <<'END'\n{patch}\nEND"},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        HEARD.append(body)
        request = json.loads(body)
        api = next(
            (api for ending, api in model_apis.BY_PATH.items() if self.path.split("?")[0].endswith(ending)),
            None,
        )
        if api is None:
            return self.refuse(404)
        conversation = Conversation(api.tools(request))
        for role, text in api.messages(request):
            conversation.hear(role, text)
        answer = conversation.answer()
        if answer is None:
            return self.refuse(400)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in api.events(answer, uuid.uuid4().hex):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def refuse(self, status: int) -> None:
        error = {"type": "invalid_request_error", "code": status, "message": "The mock has broken."}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def mock_model() -> Iterator[str]:
    """Yields the server's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


if __name__ == "__main__":
    with mock_model() as url:
        print(url, flush=True)
        threading.Event().wait()
