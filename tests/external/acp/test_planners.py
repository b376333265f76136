"""Models as parents: each calls two children, passes on an approval, and is canceled while a child runs."""

import json
import os
import subprocess
import time
from pathlib import Path

import agents
import pytest
from model import mock_model

HERE = Path(__file__).parent
SDK_PYTHON = HERE.parents[2] / "target/ci-tools/planner/bin/python"
PATIENCE_SECONDS = 180

CHILDREN = """
[agents.tester]
command = ["tr", "a-z", "A-Z"]

[agents.sleeper]
command = ["sh", "-c", "echo started; exec sleep 1000"]

[agents.deployer]
command = ["python3", "deployer.py"]
mode = "jsonl"
allow-agents = ["planner"]
approvers = ["ann"]
"""

DEPLOYER = """
import json
by = json.loads(input())["message"].get("metadata", {}).get("a2ad.answeredBy")
state, text = ("completed", f"deployed for {by['caller']}") if by else ("input_required", "Deploy?")
print(json.dumps({"type": "status", "state": state, "text": text}))
"""


def coding_agent(set_up):
    def planner(model_url, site):
        (site / "template").mkdir()
        agent = set_up(model_url, site / "template")
        # The planner's own requests are to use its tools. It has no say in the deployer's.
        options = {"mode": "acp", "approve": "allow", "context-dir": "contexts", "home": "template"}
        options["allow-net"] = [model_url.removeprefix("http://")]
        return {"command": agent.command, "start-timeout": "2m", **options}, agent.variables

    return planner


def agents_sdk(model_url, site):
    # With -P, `agents` is the SDK and not the module beside the script.
    command = [str(SDK_PYTHON), "-P", str(HERE / "sdk_planner.py")]
    return {"command": command}, {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "none"}


PLANNERS = {
    "claude": coding_agent(agents.claude),
    "opencode": coding_agent(agents.opencode),
    "sdk": agents_sdk,
}


@pytest.fixture(params=PLANNERS)
def server(request, tmp_path):
    with mock_model() as model_url:
        options, variables = PLANNERS[request.param](model_url, tmp_path)
        options["may-call"] = ["tester", "deployer", "sleeper"]
        planner = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        agents.put(tmp_path / "a2ad.toml", f"[agents.planner]\n{planner}{CHILDREN}")
        agents.put(tmp_path / "deployer.py", DEPLOYER)
        agents.put(tmp_path / "tokens", "ci:ci-token\nann:ann-token\n")
        server = agents.Server(tmp_path, ["--config", "a2ad.toml", "--tokens", "tokens"], variables)
        yield server
        server.stop()


def until(find):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()):
        assert time.monotonic() < give_up
        time.sleep(0.2)
    return found


def test_planner(server):
    def a2ad(caller, *words, code=0):
        command = [os.environ["BIN"], *words, "--json", "--addr", server.url, "--token", f"{caller}-token"]
        done = subprocess.run(
            command, input="", capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False
        )
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout.splitlines()[-1]) if done.stdout else done.stderr

    def children(root, code):
        metadata = a2ad("ci", "get", root["id"], code=code).get("metadata", {})
        return metadata.get("a2ad.children", [])

    root = a2ad("ci", "send", "--context", "chat", "[[call tester v1]] [[call deployer v1]]", code=5)
    assert root["status"]["message"]["parts"][0]["text"] == "Deploy?"
    assert "only ann may answer" in a2ad("ci", "send", "--task", root["id"], "yes", code=6)
    (approval,) = a2ad("ann", "list", "--approvals")["tasks"]
    a2ad("ann", "send", "--task", approval["id"], "yes")
    a2ad("ci", "watch", root["id"])
    assert "deployed for ann" in a2ad("ci", "get", root["id"])["artifacts"][0]["parts"][0]["text"]
    assert [child["agent"] for child in children(root, 0)] == ["tester", "deployer"]

    # An ACP agent's process is the same as before, and its calls must now be this task's children.
    root = a2ad("ci", "send", "--detach", "--context", "chat", "[[call sleeper now]]")
    working = ["list", "--agent", "sleeper", "--state", "working"]
    (sleeper,) = until(lambda: a2ad("ci", *working)["tasks"])
    assert sleeper["metadata"]["a2ad.parent"] == root["id"]
    until(lambda: "sleep 1000" in server.processes(sleeper["contextId"]))
    assert server.processes("chat")
    a2ad("ci", "cancel", root["id"])
    a2ad("ci", "get", sleeper["id"], code=4)
    assert server.processes("chat") + server.processes(sleeper["contextId"]) == []
