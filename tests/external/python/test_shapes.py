"""Agents of other shapes, agents with stores of their own, and examples/langgraph."""

import os
import re
import shlex
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from servers import AGENTS, ROOT, Server, choices, new_id, output, parts, said, state, status, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    names = ["notes", "functional", "nested", "reviewed", "truthy", "stepped", "threads"]
    tables = [f"[agents.{name}]\npython = '{AGENTS}/graphs.py:{name}'" for name in names]
    tables.append(f"[agents.by-task]\npython = '{AGENTS}/graphs.py:truthy'\nanswer-by-context = false")
    for name in ("kept", "together"):
        options = "answer-by-context = false\nserial-contexts = false\nworkers = 1"
        tables.append(f"[agents.{name}]\npython = '{AGENTS}/graphs.py:{name}'\n{options}")
    (folder / "a2ad.toml").write_text("\n".join(tables))
    with Server(folder, "--config", folder / "a2ad.toml") as server:
        yield server


def chat(agent, *texts):
    context = new_id()
    return [agent.send(text, context) for text in texts]


def test_a_graph_without_messages(server):
    task = chat(server.agent("notes"), "tea", "yes", [{"data": {"topic": "milk"}}], "yes")[-1]
    assert parts(task) == [{"data": {"topic": "milk", "topics": ["tea", "milk"], "changes": ["tea", "milk"]}}]


def test_the_functional_api(server):
    assert output(chat(server.agent("functional"), "a", "b", "c", "d")[-1]) == "abcd"


def test_choices_in_a_subgraph(server):
    asked, first, _, second = chat(server.agent("nested"), "tea", "large", "milk", "small")
    assert (status(asked), choices(asked)) == ("Which size?\nAnswer `small` or `large`.", ["small", "large"])
    assert (output(first), output(second)) == ("large, 1 messages", "small, 3 messages")


def test_an_in_memory_saver_does_not_grow(server):
    assert [output(server.agent("threads").send("count")) for _ in range(3)] == ["0"] * 3


def test_langchains_review_of_tool_calls(server):
    assert output(chat(server.agent("reviewed"), "go", "deny", "allow")[-1]) == "reject approve"


def test_a_no_is_false(server):
    refusals = ["No", "No.", "no thanks", "Don't!", "please cancel", "denied"]
    for answer in [*refusals, "yes", "now"]:
        task = chat(server.agent("truthy"), "go", answer)[-1]
        assert output(task) == ("kept" if answer in refusals else "paid"), answer


def test_two_turns_of_one_context_do_not_share_an_in_memory_saver(server):
    agent, context = server.agent("together"), new_id()
    tasks = [agent.send(text, context, wait=False) for text in ("one", "two")]
    until(lambda: all(state(agent.get(task)) not in ("SUBMITTED", "WORKING") for task in tasks))
    tasks = [agent.get(task) for task in tasks]
    assert [said(task) for task in tasks] == ["one", "two"]
    # The later one may not overwrite the context's memo.
    (failed,) = [task for task in tasks if state(task) != "COMPLETED"]
    assert failed["status"]["message"]["metadata"]["a2ad.reason"] == "conflict"


def test_an_answer_does_not_resume_where_another_task_has_left_the_thread(server):
    agent = server.agent("kept")
    asked, failed = chat(agent, "ann", "crash")
    assert state(failed) == "FAILED"
    late = agent.send("yes", task=asked["id"])
    assert state(late) == "REJECTED" and "has gone on" in status(late)
    assert output(agent.send("yes", task=agent.send("bob")["id"])) == "paid bob"


def test_a_breakpoint(server):
    tasks = chat(server.agent("stepped"), "go", "deny", "go", "allow")
    assert (output(tasks[1]), output(tasks[3])) == ("The step was denied.", "paid")


def test_an_outdated_answer_is_not_used(server):
    agent = server.agent("by-task")
    older, newer = chat(agent, "go", "go")
    assert state(agent.send("yes", task=older["id"])) == "REJECTED"
    assert output(agent.send("yes", task=newer["id"])) == "paid"


@pytest.mark.parametrize(
    ("name", "query"),
    [("graph", "SELECT DISTINCT thread_id FROM checkpoints"), ("runner", "SELECT id FROM sessions")],
)
def test_a_store_of_its_own(tmp_path, variables, name, query):
    stores = tmp_path / "stores"
    stores.mkdir()
    options = ["--python", f"own_stores:{name}", "--allow-write", stores]
    with Server(tmp_path, *options, variables={**variables, "STORES": str(stores)}) as server:
        agent = server.agent()
        agent.send("one", "same")
        assert output(agent.send("two", "same", caller="bob")) == "<two>"
        agent.send("book", "same")
        assert "Booked" in output(agent.send("allow", "same"))
        # Neither a question that is left nor a cancel may leave a history that the model refuses.
        agent.send("book", "same")
        task = agent.send("nap", "same", wait=False)
        until(lambda: f"began:{task['id']}" in server.log() or state(agent.get(task)) == "FAILED")
        agent.cancel(task)
        assert output(agent.send("three", "same")) == "<one><book><book><nap><three>"
    assert len(sqlite3.connect(stores / f"{name}.db").execute(query).fetchall()) == 2


def test_a_workflow_of_adk(tmp_path):
    with Server(tmp_path, "--python", "workflow:agent") as server:
        asked, task = chat(server.agent(), "go", "Ann")
        assert (status(asked), parts(task)) == ("For whom?", [{"data": {"guest": "Ann"}}])
        assert parts(task, "card.png")[0]["raw"] == "iVBORw=="


def test_deps_a_deferred_call_and_a_structured_result(tmp_path):
    with Server(tmp_path, "--python", "structured:agent") as server:
        asked, task = chat(server.agent(), "go", "sunny")
        assert "look_outside" in status(asked)
        assert (parts(task), parts(task, "caller")) == ([{"data": {"euros": 3}}], [{"text": "ann"}])


def test_the_mcp_servers_of_an_openai_agent(tmp_path, variables):
    with Server(tmp_path, "--python", "with_mcp:waiter", variables=variables) as server:

        def pid():
            return int(re.search(r"pid (\d+)", output(server.agent().send("shout")))[1])

        first = pid()
        assert pid() == first
        os.kill(first, signal.SIGKILL)
        until(lambda: not Path(f"/proc/{first}").exists())
        assert pid() != first
    with Server(tmp_path, "--python", "with_mcp:host", variables=variables) as server:
        assert "waiter" in output(server.agent().send("nap"))


def test_the_example(tmp_path, variables):
    example = ROOT / "examples/langgraph"
    command = re.search(r"^a2ad serve (.*)", (example / "README.md").read_text(), re.MULTILINE)[1]
    shutil.copy(example / "agent.py", tmp_path)
    with Server(
        tmp_path, *shlex.split(command), is_shared=False, variables=variables, cwd=tmp_path
    ) as server:
        tasks = chat(server.agent(), "book", "allow", "book", "deny", "more")
        answers = ["[Booked for eight.]", "[The user declined.]", "<book><book><more>"]
        assert [output(tasks[index]) for index in (1, 3, 4)] == answers
