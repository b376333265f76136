"""The real coding agents as a2ad's clients: each has tools called, and its model must get the exact answer."""

import json
import os
import subprocess

import agents
import pytest
from model import HEARD, mock_model

PROMPT = "[[call shout three  little words]]"
ANSWER = "THREE  LITTLE WORDS"
TOOLS = """
[agents.resize]
command = ["ffmpeg", "-v", "error", "-i", "{a2a.input}", "-vf", "scale={a2a.param.width}:-1", "{a2a.output}/small.png"]
params.width = { type = "integer", description = "The new width in pixels." }

[agents.measure]
command = ["ffprobe", "-v", "error", "-show_entries", "stream=width,height", "-of", "csv=s=x:p=0", "{a2a.input}"]
"""
APPROVE = 'mcp_servers.a2ad.default_tools_approval_mode="approve"'
# What each client needs to add a server, and to run a prompt.
CLIENTS = {
    "claude": (["--transport", "http", "a2ad"], ["--allowedTools", "mcp__a2ad", "-p"]),
    "codex": (["a2ad", "--url"], ["exec", "--skip-git-repo-check", "-c", APPROVE]),
    "opencode": (["a2ad", "--url"], ["run"]),
}


@pytest.fixture
def url(tmp_path):
    server = agents.Server(tmp_path, ["--name", "shout", "--", "sh", "-c", "tr a-z A-Z"], {})
    yield server.url
    server.stop()


@pytest.fixture
def run(tmp_path):
    """Sets an agent up, and gives a function that runs a command in its HOME."""
    with mock_model() as model_url:

        def prepare(set_up):
            variables = {
                "PATH": os.environ["PATH"],
                "HOME": str(tmp_path),
                **set_up(model_url, tmp_path).variables,
            }

            def command(*words):
                done = subprocess.run(
                    words,
                    cwd=tmp_path,
                    env=variables,
                    input="",
                    capture_output=True,
                    text=True,
                    timeout=60,
                    check=False,
                )
                assert done.returncode == 0, done.stdout + done.stderr
                return done.stdout

            return command

        yield prepare


def test_claude_code(run, url):
    command = run(agents.claude)
    command("claude", "mcp", "add", "--transport", "http", "a2ad", f"{url}/mcp")
    assert f"It gave: {ANSWER}" in command("claude", "-p", PROMPT, "--allowedTools", "mcp__a2ad")


def test_codex(run, url):
    command = run(agents.codex)
    command("codex", "mcp", "add", "a2ad", "--url", f"{url}/mcp")
    assert ANSWER in command("codex", "exec", "--skip-git-repo-check", "-c", APPROVE, PROMPT)


def test_opencode(run, url):
    command = run(agents.opencode)
    command("opencode", "mcp", "add", "a2ad", "--url", f"{url}/mcp")
    assert f"It gave: {ANSWER}" in command("opencode", "run", PROMPT)


def test_gemini_cli_with_a_remote_agent(run, url, tmp_path):
    command = run(agents.gemini)
    settings = tmp_path / ".gemini/settings.json"
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | login))
    agents.put(
        tmp_path / ".gemini/agents/shout.md", f"---\nkind: remote\nname: shout\nagent_card_url: {url}\n---\n"
    )
    said = command("gemini", "--yolo", "--skip-trust", "--output-format", "json", "-p", PROMPT)
    assert json.loads(said)["response"].strip() == f"It gave: Artifact (output):\n{ANSWER}"


@pytest.fixture
def tools_url(tmp_path):
    (tmp_path / "tools.toml").write_text(TOOLS)
    server = agents.Server(tmp_path, ["--config", "tools.toml"], {})
    yield server.url
    server.stop()


@pytest.mark.parametrize("client", CLIENTS)
def test_an_image_is_resized_by_a_parameter_and_measured_by_its_link(run, tools_url, tmp_path, client):
    photo = tmp_path / "photo.png"
    draw = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc=size=640x480", "-frames:v", "1", photo]
    subprocess.run(draw, check=True)
    resize = {"width": 200, "files": [{"name": "photo.png", "path": str(photo)}]}
    measure = {"files": [{"name": "small.png", "url": "LINK"}]}
    # OpenCode would escape the quotes of a prompt that has spaces.
    orders = f"[[use resize {json.dumps(resize)}]] [[use measure {json.dumps(measure)}]]".replace('"', "'")

    command, (add, prompt) = run(getattr(agents, client)), CLIENTS[client]
    command(client, "mcp", "add", *add, f"{tools_url}/mcp")
    HEARD.clear()
    assert "200x150" in command(client, *prompt, orders)
    assert any(b"The new width in pixels." in body and b"This tool works on files" in body for body in HEARD)
