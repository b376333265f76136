"""A `jsonl` agent whose message is `CHILDREN BYTES`. Each child is sent that many bytes, and must give as many back.

Its argument is the agent to call. It passes one result on, or rejects the task if the server had room for none.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from heavy import leave_cap, letters


class NoRoomError(Exception):
    """The server has refused a call or a child, or has evicted a result."""


def request(delegation: dict[str, str], path: str, body: object = None) -> bytes:
    server = HTTPConnection(urlsplit(delegation["url"]).netloc)
    headers = {"authorization": f"Bearer {delegation['token']}", "a2a-version": "1.0"}
    if body is None:
        server.request("GET", path, headers=headers)
    else:
        server.request("POST", path, json.dumps(body), {**headers, "content-type": "application/json"})
    response = server.getresponse()
    answer = response.read()
    server.close()
    if response.status == HTTPStatus.TOO_MANY_REQUESTS or b"TASK_NOT_FOUND" in answer[:1000]:
        raise NoRoomError
    assert response.status == HTTPStatus.OK, answer[:300]
    return answer


def call(delegation: dict[str, str], number: int, size: int) -> str | None:
    """The child's output, if there was room for it."""
    message = {
        "messageId": str(number),
        "role": "ROLE_USER",
        "parts": [{"text": f"letters 1 {size}\n" + "p" * size}],
    }
    try:
        answer = request(delegation, f"/{sys.argv[1]}/message:send", {"message": message})
        task: dict[str, Any] = json.loads(answer)["task"]
        if task["status"].get("message", {}).get("metadata", {}).get("a2ad.reason") == "limit":
            return None
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task["status"]
        (part,) = task["artifacts"][0]["parts"]
        output: str = part.get("text") or request(delegation, urlsplit(part["url"]).path).decode()
    except NoRoomError:
        return None
    assert output == letters(0, size)
    return output


def main() -> None:
    leave_cap()
    turn = json.loads(input())
    children, size = map(int, turn["text"].split())
    with ThreadPoolExecutor(children) as pool:
        outputs = list(pool.map(lambda number: call(turn["delegation"], number, size), range(children)))
    if output := next(filter(None, outputs), None):
        print(json.dumps({"type": "artifact", "id": "output", "text": output}))
    print(json.dumps({"type": "status", "state": "completed" if output else "rejected"}))


if __name__ == "__main__":
    main()
