"""The same scenes for each framework, on a shared server with a SQL store."""

import base64
import itertools

import pytest
from model import SECRET
from servers import Server, choices, new_id, output, state, status, until


@pytest.fixture(scope="module", params=["langgraph", "pydantic_ai", "openai_agents", "adk"])
def agent(request, tmp_path_factory, variables):
    folder = tmp_path_factory.mktemp(request.param)
    options = ["--python", f"with_{request.param}:agent", "--store", f"sqlite:{folder}/db"]
    with Server(folder, *options, variables=variables) as server:
        yield server.agent()


@pytest.fixture
def context():
    return new_id()


def bookings(agent, task):
    # Once a later print is in the log, so are all before it.
    marker = agent.send("nap", wait=False)
    until(lambda: f"began:{marker['id']}" in agent.server.log())
    agent.cancel(marker)
    return [
        time for time in ("eight", "nine") for _ in range(agent.server.log().count(f"{time}:{task['id']}"))
    ]


def file(name, data):
    return {"raw": base64.b64encode(data).decode(), "filename": name}


def test_the_card(agent):
    assert agent.card()["description"] == "Books tables."


def test_memory_and_tokens(agent, context):
    assert output(agent.send("one", context)) == "<one>"
    assert agent.stream("two", context) == (["<one>", "<two>"], [])
    assert output(agent.send("three", context, caller="bob")) == "<three>"
    assert output(agent.send("four")) == "<four>"


def test_a_tool_is_progress_and_may_print(agent):
    chunks, notes = agent.stream("shout")
    assert "Shouted." in "".join(chunks)
    assert notes == ["Tool call: shout", "Tool finished: shout"]
    until(lambda: all(f"from {one}" in agent.server.log() for one in ("Python", "the descriptor", "a child")))


def test_files_go_in(agent, context, mock):
    files = [file("a.png", b"\x89PNG"), file("b.txt", b"in the file")]
    assert output(agent.send([{"text": "see"}, *files], context)) == "<see+image_url+The>"
    assert output(agent.send("again", context)) == "<see+image_url+The><again>"
    assert "data:image/png;base64,iVBORw==" in str(mock.last_messages)
    assert "in the file" in str(mock.last_messages)


@pytest.mark.parametrize(("answer", "booked"), [("allow", ["eight"]), ("deny", []), ("Yes", ["eight"])])
def test_an_approval(agent, context, answer, booked):
    asked = agent.send("book", context)
    assert (state(asked), choices(asked)) == ("INPUT_REQUIRED", ["allow", "deny"])
    assert "book_table" in status(asked) and "eight" in status(asked)
    assert "none of the choices" in status(agent.send("maybe", task=asked["id"]))
    task = agent.send(answer, context)
    assert task["id"] == asked["id"]
    assert ("Booked for eight." in output(task)) == bool(booked)
    assert bookings(agent, task) == booked
    assert output(agent.send("next", context)) == "<book><next>"


def test_two_approvals_at_once(agent, context):
    first = agent.send("book,book", context)
    assert state(agent.send("deny", context)) == "INPUT_REQUIRED"
    task = agent.send("allow", context)
    assert state(task) == "COMPLETED"
    assert bookings(agent, task) == ["nine" if "eight" in status(first) else "eight"]


def test_the_user_moves_on(agent, context):
    agent.send("one", context)
    asked = agent.send("book", context)
    assert output(agent.send("two", context)) == "<one><two>"
    assert agent.get(asked)["status"]["message"]["metadata"]["a2ad.reason"] == "superseded"
    agent.send("book", context)
    assert "Booked" in output(agent.send("allow", context))


@pytest.mark.parametrize("tool", ["nap", "grind"])
def test_a_cancel_inside_a_tool(agent, context, tool):
    agent.send("one", context)
    task, other = agent.send(tool, context, wait=False), agent.send(tool, wait=False)
    until(lambda: all(f"began:{one['id']}" in agent.server.log() for one in (task, other)))
    assert state(agent.cancel(task)) == "CANCELED"
    until(lambda: f"stopped:{task['id']}" in agent.server.log())
    assert output(agent.send("two", context)) == "<one><two>"
    assert state(agent.get(other)) == "WORKING" and f"stopped:{other['id']}" not in agent.server.log()
    agent.cancel(other)
    assert "did not answer a cancel" not in agent.server.log()


def test_a_models_error(agent, context):
    agent.send("one", context)
    task = agent.send("break", context)
    assert state(task) == "FAILED"
    assert SECRET not in str(task)
    until(lambda: any(task["id"] in line and SECRET in line for line in agent.server.log().splitlines()))
    assert output(agent.send("two", context)) == "<one><two>"


def test_a_long_conversation(agent, context, mock):
    agent.send("shout", context)
    tasks = [agent.send(f"{number} {'x' * 180_000}", context) for number in range(8)]
    assert status(tasks[0]) == ""
    for before, task in itertools.pairwise(tasks):
        has_forgotten = not output(task).startswith(output(before))
        assert has_forgotten == ("oldest exchange" in status(before))
    assert output(tasks[-1]).endswith("<5><6><7>") and "<0>" not in output(tasks[-1])
    assert "Be brief." in str(mock.last_messages[0])


def test_what_is_too_large_to_remember(agent, context):
    task = agent.send([{"text": "see"}, file("a.png", bytes(2 << 20))], context)
    assert output(task) == "<see+image_url>" and "files" in status(task)
    task = agent.send("huge " + "x" * (2 << 20), context)
    assert "this exchange" in status(task) and task["status"]["message"]["metadata"]["a2ad.warning"]
    assert output(agent.send("next", context)).replace("\n", "+") == "<see+[A><next>"


def test_a_kill_between_question_and_answer(agent, context):
    agent.send("one", context)
    agent.send("book", context)
    agent.server.kill()
    agent.server.start()
    task = agent.send("allow", context)
    assert "Booked for eight." in output(task)
    assert bookings(agent, task) == ["eight"]
    assert output(agent.send("two", context)) == "<one><book><two>"
