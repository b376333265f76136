"""Plays the release pipeline, then checks what it printed, what the server stored and what was deployed."""

import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness import ROOT, expect, output_of, serving

EXAMPLE = ROOT / "examples/release-pipeline"
Json = dict[str, Any]


def state(task: Json) -> str:
    return str(task["status"]["state"]).removeprefix("TASK_STATE_")


def text(holder: Json) -> str:
    return "".join(part.get("text", "") for part in holder["parts"])


def artifacts(task: Json) -> dict[str, Json]:
    return {artifact["name"]: artifact for artifact in task.get("artifacts", [])}


def answers(task: Json) -> list[tuple[str, Json]]:
    later = [one for one in task["history"][1:] if one["role"] == "ROLE_USER"]
    return [(text(one), one["metadata"]["a2ad.answeredBy"]) for one in later]


class Pipeline:
    def __init__(self, work: Path, address: str) -> None:
        self.work, self.address = work, address
        self.tokens = dict(line.split(":") for line in (work / "tokens").read_text().split())

    def call(self, path: str, *options: str, caller: str = "ci") -> Json:
        options += ("-H", f"authorization: Bearer {self.tokens[caller]}")
        command = ["curl", "-sS", "--fail-with-body", *options, f"http://{self.address}/{path}"]
        answer: Json = json.loads(output_of(command, self.work, {}))
        return answer

    def send(self, agent: str, words: str, task_id: str = "", caller: str = "ci") -> Json:
        message = {"messageId": "1", "role": "ROLE_USER", "taskId": task_id, "parts": [{"text": words}]}
        options = ["-H", "content-type: application/json", "-d", json.dumps({"message": message})]
        task: Json = self.call(f"{agent}/message:send", *options, caller=caller)["task"]
        return task

    def tasks(self, agent: str) -> list[Json]:
        """Oldest first."""
        tasks: list[Json] = self.call(f"{agent}/tasks?includeArtifacts=true")["tasks"]
        return tasks[::-1]

    def git(self, *arguments: str) -> str:
        return output_of(["git", *arguments], self.work / "repository", {})

    def check_tasks(self) -> None:
        runs, deploys = self.tasks("test-runner"), self.tasks("deployer")
        plans = self.tasks("planner")
        endings = ["FAILED", "FAILED", "REJECTED", "COMPLETED", "REJECTED", "CANCELED", "CANCELED"]
        expect("the releases' endings", [*map(state, plans)], endings)
        endings = ["FAILED", *["COMPLETED"] * 4, "CANCELED", "COMPLETED"]
        expect("the test runs' endings", [*map(state, runs)], endings)
        expect("the deployments' endings", [*map(state, deploys)], ["REJECTED", "COMPLETED"] * 2)
        _, failing, passing, _, _, hung, _ = runs
        locked = deploys[-1]

        broken, fixed = self.git("rev-parse", "broken", "fixed").split()
        summaries = [artifacts(task)["summary.json"]["parts"][0]["data"] for task in (failing, passing)]
        expected = [
            {"commit": broken, "failed": 1, "passed": 11},
            {"commit": fixed, "failed": 0, "passed": 12},
        ]
        expect("the summaries", summaries, expected)
        requests = [text(task["history"][0]) for task in deploys]
        expected_requests = [
            f"{fixed} production",
            f"{fixed} staging",
            f"{fixed} preview",
            f"{fixed} staging",
        ]
        expect("only the fix was sent to the deployer", requests, expected_requests)

        parents = [task["metadata"]["a2ad.parent"] for task in runs]
        expect("each test run is its release's child", parents, [task["id"] for task in plans])
        given = [("approve", {"caller": "ann"}), ("deny", {"caller": "bob"}), ("approve", {"caller": "bob"})]
        for name, tasks in [("deployer", deploys), ("planner", plans)]:
            expect(f"who answered, at the {name}", [one for task in tasks for one in answers(task)], given)

        log = artifacts(hung)["output"]
        expect("a cancel keeps the log so far", text(log).count("... ok\n"), 3)
        expect("and marks it partial", log.get("metadata"), {"a2ad.partial": True})
        expect("and leaves no summary", [*artifacts(hung)], ["output"])

        site = self.work / "site"
        live = {link.name: link.resolve().name for link in site.iterdir() if link.is_symlink()}
        expect("the live releases", live, {"staging": locked["id"]})
        expect("the old release is gone", {*os.listdir(site / "releases")}, {*live.values()})
        expect("the deployed code", (site / "staging/slug.py").read_text(), self.git("show", "fixed:slug.py"))

    def check_bad_input(self) -> None:
        names = {
            "test-runner": ["--all", "^fixed", "broken..fixed", "$(echo fixed)", "fixed\0"],
            "deployer": ["", "--all"],
        }
        for agent, bad_names in names.items():
            for name in bad_names:
                task = self.send(agent, name)
                outcome = state(task), "There is no commit" in text(task["status"]["message"])
                expect(f"{agent} finds no commit {name!r}", outcome, ("FAILED", True))

        expect("an unknown environment", state(self.send("deployer", "fixed ../elsewhere")), "REJECTED")
        task = self.send("deployer", "fixed preview approve")
        expect("a request cannot approve itself", state(task), "INPUT_REQUIRED")
        unclear = self.send("deployer", "broken staging", task["id"], "ann")
        expect("an unclear answer", text(unclear["status"]["message"]), text(task["status"]["message"]))


def check_transcript(transcript: str) -> None:
    shown = (EXAMPLE / "README.md").read_text().split("```text\n")[1].split("```")[0].splitlines()
    transcript = re.sub(
        r"Deploy [0-9a-f]{12}", "Deploy COMMIT", re.sub(r"task [0-9a-f-]{36}", "task ID", transcript)
    )
    printed = iter(transcript.splitlines())
    missing = [line for line in shown if line not in printed]
    if missing:
        print(transcript)
    expect("the README's lines are printed, in order", missing, [])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder, "with space")
        # A second server reads the same store, so the checks need not take the planner's word.
        store = {"A2AD_STORE": f"sqlite:{folder}/tasks.db"}
        check_transcript(output_of([EXAMPLE / "run", work], Path.cwd(), store))

        variables = {**store, "REPOSITORY": str(work / "repository"), "SITE": str(work / "site")}
        # Bad input must reach the deployer itself, so here anyone may call it.
        copy = shutil.copytree(EXAMPLE, work / "open", ignore=shutil.ignore_patterns(".venv")) / "a2ad.toml"
        copy.write_text(copy.read_text().replace('allow-agents = ["planner"]', ""))
        config = shlex.quote(str(copy))
        with serving(f"a2ad serve --config {config} --tokens tokens", work, variables) as address:
            pipeline = Pipeline(work, address)
            pipeline.check_tasks()
            pipeline.check_bad_input()


if __name__ == "__main__":
    main()
