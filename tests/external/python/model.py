"""A mock of OpenAI's chat API. It calls the tools that the user names, and otherwise says what it has been told."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = {"book": "book_table", "nap": "nap", "grind": "grind", "shout": "shout"}
SECRET = "sk-in-the-error"


def summary(content):
    """A message's text cut to its first word, and the kinds of its other parts."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return "+".join(one["text"].split(" ")[0] if one["type"] == "text" else one["type"] for one in parts)


def deltas_for(messages):
    if messages[-1]["role"] == "tool":
        last_call = max(index for index, one in enumerate(messages) if one["role"] == "assistant")
        return [{"content": f"[{one['content']}]"} for one in messages[last_call + 1 :]]
    names = summary(messages[-1]["content"]).split(",")
    if not all(name in TOOLS for name in names):
        return [{"content": f"<{summary(one['content'])}>"} for one in messages if one["role"] == "user"]
    times = [json.dumps({"time": time}) for time in ("eight", "nine")]
    functions = [{"name": TOOLS[name], "arguments": time} for name, time in zip(names, times, strict=False)]
    calls = [{"id": uuid.uuid4().hex, "type": "function", "function": one} for one in functions]
    return [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]


def has_open_call(messages):
    calls = {call["id"] for one in messages for call in one.get("tool_calls") or []}
    return calls != {one["tool_call_id"] for one in messages if one["role"] == "tool"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        self.server.last_messages = messages
        # The real API refuses a call that has no result, and a result that has no call.
        if has_open_call(messages) or summary(messages[-1]["content"]) == "break":
            return self.respond(400, "application/json", json.dumps({"error": {"message": SECRET}}))
        deltas = deltas_for(messages)
        choices = [{"delta": {"role": "assistant", **delta}} for delta in deltas]
        choices.append({"delta": {}, "finish_reason": "tool_calls" if "tool_calls" in deltas[0] else "stop"})
        head = {"id": uuid.uuid4().hex, "object": "chat.completion.chunk", "created": 1, "model": "mock"}
        events = [json.dumps({**head, "choices": [{"index": 0, **choice}]}) for choice in choices]
        self.respond(200, "text/event-stream", "".join(f"data: {one}\n\n" for one in [*events, "[DONE]"]))

    def respond(self, status, media_type, body):
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def start():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
