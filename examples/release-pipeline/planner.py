"""A `jsonl` mode agent that has a commit tested, and then deployed. A cancel needs no code here."""

import json
import subprocess
import sys
from typing import Any, NoReturn


def end(state: str, parts: object) -> NoReturn:
    print(json.dumps({"type": "status", "state": state, "parts": parts}), flush=True)
    sys.exit()


def delegate(agent: str, text: str) -> dict[str, Any]:
    """The child task, once it has completed. Any other ending ends this task too."""
    # With --wait, the child's questions show at this task, for whoever called the planner.
    command = ["a2ad", "send", "--json", "--wait", "--agent", agent, "--id", agent]
    sent = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=False)
    if not sent.stdout:
        end("failed", [{"text": f"The {agent} could not be reached."}])
    task: dict[str, Any] = json.loads(sent.stdout)
    status = task["status"]
    if status["state"] == "TASK_STATE_REJECTED":
        end("rejected", status["message"]["parts"])
    if status["state"] != "TASK_STATE_COMPLETED":
        # The server adds which child has failed, and why.
        end("failed", [{"text": "Not deployed."}])
    return task


def main() -> None:
    words: list[str] = json.loads(input())["text"].split()
    name, environment, *_ = [*words, "", ""]
    tests = delegate("test-runner", name)

    # COMPLETED says that the tests ran, not that they passed.
    summary = next(one for one in tests["artifacts"] if one["name"] == "summary.json")["parts"][0]["data"]
    if summary["failed"] or not summary["passed"]:
        end("failed", [{"text": f"Not deployed: {summary['failed']} failed, {summary['passed']} passed."}])

    # The hash that was tested, since a branch may have moved by now.
    deployed = delegate("deployer", f"{summary['commit']} {environment}".strip())
    end("completed", deployed["status"]["message"]["parts"])


if __name__ == "__main__":
    main()
