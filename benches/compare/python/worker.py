"""The echo agent as an a2ad `jsonl` worker."""

import json
import sys


def main() -> None:
    for line in sys.stdin:
        turn = json.loads(line)
        if turn["type"] != "turn":
            continue
        task_id, text = turn["taskId"], turn["text"].removeprefix("echo ")
        artifact = {"type": "artifact", "taskId": task_id, "id": "output", "text": text}
        status = {"type": "status", "taskId": task_id, "state": "completed"}
        sys.stdout.write(f"{json.dumps(artifact)}\n{json.dumps(status)}\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
