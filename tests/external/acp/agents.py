"""The real coding agents, each set up in a scratch HOME with the mock as its model, and no updates or telemetry."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Agent:
    command: list[str]
    variables: dict[str, str]


def opencode(model_url: str, home: Path) -> Agent:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model_url}/v1", "apiKey": "{env:OPENAI_API_KEY}"},
        "models": {"mock": {"name": "mock"}},
    }
    config = {"provider": {"mock": provider}, "model": "mock/mock"}
    features = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
    variables = {f"OPENCODE_DISABLE_{feature}": "true" for feature in features}
    variables |= {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "none"}
    variables["OPENCODE_PERMISSION"] = json.dumps({"bash": "ask", "edit": "ask"})
    return Agent(["opencode", "acp"], {**variables, "OPENCODE_CONFIG_CONTENT": json.dumps(config)})


def qwen(model_url: str, home: Path) -> Agent:
    settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    put(home / ".qwen/settings.json", json.dumps(settings))
    variables = {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "none", "OPENAI_MODEL": "mock"}
    return Agent(["qwen", "--acp"], variables)


def claude(model_url: str, home: Path) -> Agent:
    variables = {
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "none",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # The mock cannot search for a tool, so it must be given them all.
        "ENABLE_TOOL_SEARCH": "false",
    }
    return Agent(["claude-agent-acp"], variables)


def codex(model_url: str, home: Path) -> Agent:
    settings = f"""
        model = "mock"
        model_provider = "mock"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        model_providers.mock = {{ name = "mock", base_url = "{model_url}/v1", requires_openai_auth = true }}
    """
    put(home / ".codex/config.toml", settings)
    return Agent(["codex-acp"], {"OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "none"})


def gemini(model_url: str, home: Path) -> Agent:
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    put(home / ".gemini/settings.json", json.dumps(settings))
    variables = {
        "GOOGLE_GEMINI_BASE_URL": model_url,
        "GEMINI_API_KEY": "none",
        "GEMINI_MODEL": "gemini-2.5-flash",
    }
    return Agent(["gemini", "--acp"], variables)


def put(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Server:
    """a2ad with these options, and with all of its files under `home`."""

    def __init__(self, home: Path, options: list[str], variables: dict[str, str]) -> None:
        self.home, self.options, self.variables = home, options, variables
        self.start()

    def start(self, *more_options: str) -> None:
        command = [os.environ["BIN"], "serve", "--listen", "127.0.0.1:0", "--drain", "0s"]
        variables = {"PATH": os.environ["PATH"], "TEST_SITE": str(self.home), **self.variables}
        self.process = subprocess.Popen(
            [*command, *more_options, *self.options],
            cwd=self.home,
            env=variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout
        ready = self.process.stdout.readline()
        assert ready.startswith("listening on "), "the server did not start"
        self.url = f"http://{ready.split()[-1]}"

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()
        assert self.process.returncode == 0

    def processes(self, context: str) -> list[str]:
        """The command lines of all that the context's agent has started, and its own."""
        marks = {f"TEST_SITE={self.home}".encode(), f"A2A_CONTEXT_ID={context}".encode()}
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if marks <= set((folder / "environ").read_bytes().split(b"\0")):
                    found.append((folder / "cmdline").read_text().replace("\0", " ").strip())
            except OSError:
                continue  # It has exited, or is someone else's.
        return found
