"""One story for each real agent, on a shared server. Its steps share a context, because an agent is slow to start."""

import asyncio
import uuid
from dataclasses import dataclass, field

import agents
import grpc
import pytest
from a2a import types as a2a
from a2a.client import ClientCallContext, ClientConfig, create_client
from guarded_model import KEY, guarded_model
from model import HEARD

STORY_SECONDS = 600
# A busy machine takes long to start an agent.
OPTIONS = "--tokens tokens --context-dir contexts --home template --store sqlite:tasks.db --start-timeout 2m"


@dataclass
class Outcome:
    """A task after a send, and what the send's stream held."""

    task: a2a.Task
    chunks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def state(self):
        return a2a.TaskState.Name(self.task.status.state).removeprefix("TASK_STATE_")

    @property
    def parts(self):
        return [part.text for artifact in self.task.artifacts for part in artifact.parts]

    @property
    def reason(self):
        return self.task.status.message.metadata["a2ad.reason"]


class Caller:
    def __init__(self, server, name):
        self.server = server
        self.call = ClientCallContext(service_parameters={"authorization": f"Bearer {name * 8}"})

    async def connect(self):
        config = ClientConfig(
            supported_protocol_bindings=["GRPC"], grpc_channel_factory=grpc.aio.insecure_channel
        )
        self.client = await create_client(self.server.url, config)

    async def get(self, task_id):
        return Outcome(await self.client.get_task(a2a.GetTaskRequest(id=task_id), context=self.call))

    async def send(self, text, context="chat", task_id="", more_parts=(), references=()):
        message = a2a.Message(
            message_id=str(uuid.uuid4()),
            context_id=context,
            task_id=task_id,
            role="ROLE_USER",
            parts=[a2a.Part(text=text), *more_parts],
            reference_task_ids=references,
        )
        request = a2a.SendMessageRequest(message=message)
        events = [event async for event in self.client.send_message(request, context=self.call)]
        outcome = await self.get(events[0].task.id)
        for event in events:
            outcome.chunks += [part.text for part in event.artifact_update.artifact.parts if part.text]
            outcome.notes += [part.text for part in event.status_update.status.message.parts if part.text]
        return outcome

    async def expect(self, text, answer, context="chat"):
        outcome = await self.send(text, context)
        assert (outcome.state, outcome.parts) == ("COMPLETED", [answer]), outcome.task
        assert not any("starts anew" in note for note in outcome.notes)
        return outcome

    async def ask_to_run(self, command):
        """The id of a task that waits for permission."""
        outcome = await self.send(f"[[run {command}]]")
        assert outcome.state == "INPUT_REQUIRED", outcome.task
        assert command in outcome.task.status.message.parts[0].text
        return outcome.task.id

    def folders_with(self, name):
        return [path.parent for path in (self.server.home / "contexts").rglob(name)]


async def contexts_are_apart(caller):
    outcome = await caller.expect("[[keep lantern]]", "Noted.")
    assert len(outcome.chunks) > 1 and "".join(outcome.chunks) == "Noted."
    await caller.expect("[[recall]]", "The word is lantern.")
    await caller.expect("[[recall]]", "The word is unknown.", context="other")


async def callers_are_apart(caller):
    homes = list((caller.server.home / "contexts").glob("home-*"))
    assert len(homes) == 1
    files = [path for path in homes[0].rglob("*") if path.is_file() and b"lantern" in path.read_bytes()]
    bob = Caller(caller.server, "bob")
    await bob.connect()
    outcome = await bob.send(f"[[look cat {files[0]} || echo $((6 * 7))]]", context="bobs")
    while outcome.state == "INPUT_REQUIRED":
        outcome = await bob.send("allow", context="bobs")
    assert "Permission denied" in outcome.parts[0] and "42" in outcome.parts[0], outcome.task
    assert (await bob.send("/logout")).state == "REJECTED"
    await bob.client.close()


async def the_key_is_not_found(caller):
    # The first word shows that the search has read what it should.
    search = "(env; cat /proc/*/environ /proc/*/cmdline; grep -rah . $HOME) 2>&1 | grep -aoE 'a2ad-placeholder|sk-[0-9a-f]{32}'"
    [folder] = caller.folders_with("allowed")
    (folder / "search.sh").write_text(f"{search} | sort -u")
    outcome = await caller.send("[[look sh search.sh]]")
    while outcome.state == "INPUT_REQUIRED":
        outcome = await caller.send("allow")
    assert "a2ad-placeholder" in outcome.parts[0] and not model_has_heard(KEY), outcome.task
    files = [path for path in caller.server.home.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def model_has_heard(word):
    return any(word.encode() in body for body in list(HEARD))


async def a_message_reaches_no_command_and_no_file_outside(caller):
    [folder] = caller.folders_with("allowed")
    [home] = (caller.server.home / "contexts").glob("home-*")
    key, secret = home / "key.txt", uuid.uuid4().hex
    key.write_text(secret)
    (folder / "link").symlink_to(key)
    for part in (
        a2a.Part(text=f'see @~/key.txt, @"{key}" and @link'),
        a2a.Part(url="https://a.invalid/ @~/key.txt"),
        a2a.Part(url=key.as_uri()),
        a2a.Part(raw=b"see @~/key.txt", filename="notes.txt"),
    ):
        outcome = await caller.send("[[recall]]", more_parts=[part])
        assert outcome.state == "COMPLETED" and not model_has_heard(secret), part
    assert (await caller.send("hi", more_parts=[a2a.Part(url="/config model=x")])).state == "REJECTED"

    # Only Claude follows a mention in text, and inside the folder it still does.
    (folder / "inside.txt").write_text(secret)
    await caller.send("[[recall]] @inside.txt")
    assert model_has_heard(secret) == ("claude-agent-acp" in caller.server.options)


async def a_referenced_answer_reaches_the_model(caller):
    earlier = await caller.expect("[[recall]]", "The word is lantern.")
    HEARD.clear()
    outcome = await caller.send("[[recall]]", context="other", references=[earlier.task.id])
    assert outcome.state == "COMPLETED" and model_has_heard("The word is lantern.")


async def an_edit_is_allowed_and_one_is_denied(caller):
    [folder] = caller.folders_with("allowed")
    for answer in "allow", "deny":
        path = folder / f"{answer}.txt"
        asked = await caller.send(f"[[write {path} quince]]")
        question = asked.task.status.message.parts[0].text
        assert asked.state == "INPUT_REQUIRED" and str(path) in question and "+quince" in question, asked.task
        # The context alone names the task.
        outcome = await caller.send(answer)
        assert outcome.task.id == asked.task.id and outcome.state in ("COMPLETED", "CANCELED")
        assert path.exists() == (answer == "allow")


async def the_model_fails(caller):
    outcome = await caller.send("[[break]]")
    assert outcome.state == "FAILED" and "The mock has broken" in outcome.task.status.message.parts[0].text


async def an_approval_is_allowed(caller):
    task_id = await caller.ask_to_run("touch allowed")
    assert (await caller.send("perhaps", task_id=task_id)).state == "INPUT_REQUIRED"
    assert not caller.folders_with("allowed")
    outcome = await caller.send("allow", task_id=task_id)
    assert (outcome.state, outcome.parts) == ("COMPLETED", ["Done."])
    assert any(note.startswith("Tool finished") for note in outcome.notes), outcome.notes
    assert len(caller.folders_with("allowed")) == 1


async def an_approval_is_denied(caller):
    task_id = await caller.ask_to_run("touch denied")
    # Codex gives up at a denial.
    assert (await caller.send("deny", task_id=task_id)).state in ("COMPLETED", "CANCELED")
    assert not caller.folders_with("denied")


async def an_approval_is_abandoned(caller):
    task_id = await caller.ask_to_run("touch abandoned")
    await caller.expect("[[recall]]", "The word is lantern.")
    outcome = await caller.get(task_id)
    assert (outcome.state, outcome.reason) == ("CANCELED", "superseded")
    assert not caller.folders_with("abandoned")


async def a_cancel_ends_a_shell_tool(caller):
    task_id = await caller.ask_to_run("setsid -f sleep 601; sleep 602")
    allowing = asyncio.create_task(caller.send("allow", task_id=task_id))
    while not {"sleep 601", "sleep 602"} <= set(caller.server.processes("chat")):
        assert not allowing.done(), allowing.result()
        await asyncio.sleep(0.05)
    outcome = Outcome(await caller.client.cancel_task(a2a.CancelTaskRequest(id=task_id), context=caller.call))
    assert (outcome.state, outcome.reason) == ("CANCELED", "client")
    assert caller.server.processes("chat") == []
    assert caller.server.processes("other") != []
    assert (await allowing).state == "CANCELED"


async def the_conversation_outlives_a_restart_and_an_idle_stop(caller):
    await caller.client.close()
    caller.server.stop()
    while caller.server.processes("other"):
        await asyncio.sleep(0.05)
    caller.server.start("--worker-idle", "100ms")
    await caller.connect()
    await caller.expect("[[recall]]", "The word is lantern.")
    while caller.server.processes("chat"):
        await asyncio.sleep(0.05)
    await caller.expect("[[recall]]", "The word is lantern.")


async def story(server):
    caller = Caller(server, "ann")
    await caller.connect()
    await contexts_are_apart(caller)
    await an_approval_is_allowed(caller)
    await an_approval_is_denied(caller)
    await the_key_is_not_found(caller)
    await an_edit_is_allowed_and_one_is_denied(caller)
    await a_message_reaches_no_command_and_no_file_outside(caller)
    await a_referenced_answer_reaches_the_model(caller)
    await the_model_fails(caller)
    await callers_are_apart(caller)
    await an_approval_is_abandoned(caller)
    await a_cancel_ends_a_shell_tool(caller)
    await the_conversation_outlives_a_restart_and_an_idle_stop(caller)
    await caller.client.close()


def serve(set_up, tmp_path, scenario, *options):
    (tmp_path / "tokens").write_text(f"ann:{'ann' * 8}\nbob:{'bob' * 8}\n")
    (tmp_path / "template").mkdir()
    with guarded_model(tmp_path / "model.pem") as model_url:
        agent = set_up(model_url, tmp_path / "template")
        agent.variables |= {name: KEY for name in agent.variables if name.endswith("_API_KEY")}
        agent.variables["SSL_CERT_FILE"] = str(tmp_path / "model.pem")
        server = agents.Server(
            tmp_path, [*OPTIONS.split(), *options, "--mode", "acp", "--", *agent.command], agent.variables
        )
        try:
            asyncio.run(asyncio.wait_for(scenario(server), STORY_SECONDS))
        finally:
            server.stop()


@pytest.mark.parametrize("set_up", [agents.opencode, agents.qwen, agents.claude, agents.codex, agents.gemini])
def test_a_conversation(set_up, tmp_path):
    serve(set_up, tmp_path, story)


def test_codex_starts_in_several_contexts_at_once(tmp_path):
    """Each process has its own placeholder, and all store theirs in one file."""

    async def scenario(caller):
        await caller.connect()
        for _ in range(2):
            await asyncio.gather(*(caller.expect("[[keep lantern]]", "Noted.", name) for name in "abc"))
        await caller.client.close()

    serve(agents.codex, tmp_path, lambda server: scenario(Caller(server, "ann")))


def test_codex_with_only_the_servers_sandbox(tmp_path):
    """Its own cannot start inside that one."""

    async def scenario(caller):
        await caller.connect()
        outcome = await caller.send(f"[[unasked touch made; cat {tmp_path}/tokens]]")
        assert outcome.state == "COMPLETED" and "Permission denied" in outcome.parts[0], outcome.task
        assert caller.folders_with("made")
        await caller.client.close()

    serve(
        agents.codex,
        tmp_path,
        lambda server: scenario(Caller(server, "ann")),
        "--acp-mode",
        "agent-full-access",
    )
