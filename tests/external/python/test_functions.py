"""Functions and generators, and what `check` says of an object that cannot be served."""

import base64
import re
import subprocess
from pathlib import Path

import pytest
from servers import (
    AGENTS,
    BIN,
    ENVIRONMENT,
    ROOT,
    Server,
    choices,
    new_id,
    output,
    parts,
    said,
    state,
    status,
    until,
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    tables = [
        f"[agents.{name}]\npython = '{AGENTS}/functions.py:{name}'" for name in ("blocking", "streaming")
    ]
    (folder / "a2ad.toml").write_text("\n".join(tables))
    with Server(folder, "--config", folder / "a2ad.toml") as server:
        yield server


@pytest.fixture
def blocking(server):
    return server.agent("blocking")


@pytest.fixture
def streaming(server):
    return server.agent("streaming")


def begin(agent, text):
    task = agent.send(text, wait=False)
    until(lambda: said(agent.get(task)) == "so far")
    return task


def test_results(blocking):
    assert parts(blocking.send("data")) == [{"data": {"points": [{"x": 1}], "none": None}}]
    assert output(blocking.send("nothing")) == ""
    assert output(blocking.send("odd")) == "a\u2028b\n\ufffd" + "é" * 100_000
    assert blocking.stream("count") == (["one ", "two"], [])


def test_files_and_data_go_in(blocking):
    file = {"raw": base64.b64encode(b"x" * 200_000).decode(), "filename": "a.txt"}
    task = blocking.send([{"text": "files"}, file, {"data": {"a": 1}}])
    assert parts(task) == [{"data": [["a.txt", "text/plain", "x" * 200_000], {"a": 1}]}]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("raise", "ValueError"),
        ("nan", "ValueError"),
        ("object", "TypeError"),
        ("exit", "SystemExit"),
        ("empty", "RuntimeError"),
    ],
)
def test_an_exception_fails_only_its_task(server, blocking, text, error):
    worker = output(blocking.send("pid"))
    task = blocking.send(text)
    assert (state(task), status(task)) == ("FAILED", f"The agent raised {error}.")
    until(lambda: f"{task['id']} {error}" in server.log())
    assert output(blocking.send("pid")) == worker


def test_an_exit_in_a_subtask_spares_the_others(streaming):
    other = begin(streaming, "hold")
    assert status(streaming.send("exit")) == "The agent raised SystemExit."
    assert state(streaming.cancel(other)) == "CANCELED"


def test_prints_go_to_the_log(server, blocking):
    assert output(blocking.send("noisy")) == "quiet"
    until(lambda: all(f"from {source}" in server.log() for source in ("Python", "C", "a child")))


def test_questions(blocking, streaming):
    context = new_id()
    task = blocking.send("order", context)
    assert choices(task) == ["small", "large"]
    assert status(blocking.send("huge", task=task["id"])).startswith("That answer is none of the choices.")
    assert status(blocking.send(" LARGE ", context)) == "For whom?"
    task = blocking.send("Ann", context)
    assert output(task) == "large for Ann"
    assert parts(task, "receipt.png") == [
        {"raw": "iVBORw==", "filename": "receipt.png", "mediaType": "image/png"}
    ]

    assert streaming.stream("order", context)[1][0] == "Asking."
    assert parts(streaming.send("small", context), "size") == [{"data": {"size": "small"}}]


def test_a_lock_refuses_a_cancel(blocking):
    task = blocking.send("locked")
    with pytest.raises(OSError, match="HTTP Error 4"):
        blocking.cancel(task)
    assert output(blocking.send("yes", task=task["id"])) == "yes"


def test_a_context_takes_one_turn_at_a_time(blocking):
    context = new_id()
    for _ in range(20):
        blocking.send("remember", context, wait=False)
    assert parts(blocking.send("remember", context)) == [{"data": {"before": 20, "caller": "ann"}}]
    assert parts(blocking.send("remember", context, caller="bob")) == [
        {"data": {"before": None, "caller": "bob"}}
    ]


def test_blocked_threads_hold_up_no_one(blocking):
    worker = output(blocking.send("pid"))
    waiting = [blocking.send("order") for _ in range(80)]
    assert {state(blocking.cancel(task)) for task in waiting} == {"CANCELED"}
    assert output(blocking.send("pid")) == worker


@pytest.mark.parametrize(("name", "text"), [("blocking", "spin"), ("streaming", "hold")])
def test_a_cancel_stops_only_its_turn(server, name, text):
    agent = server.agent(name)
    other, task = agent.send("order"), begin(agent, text)
    task = agent.cancel(task)
    assert (state(task), said(task)) == ("CANCELED", "so far")
    until(lambda: f"stopped:{task['id']}" in server.log())
    assert not re.search(f"did not answer a cancel.*{task['id']}", server.log())
    assert state(agent.send("small", task=other["id"])) in ("INPUT_REQUIRED", "COMPLETED")


@pytest.mark.parametrize("name", ["blocking", "streaming"])
def test_a_cancel_kills_the_process_that_the_turn_waits_for(server, name):
    task = server.agent(name).send("child", wait=False)
    pid = until(lambda: re.search(rf"child:{task['id']}:(\d+)", server.log()))[1]
    assert state(server.agent(name).cancel(task)) == "CANCELED"
    until(lambda: not Path("/proc", pid).exists())
    assert not re.search(f"did not answer a cancel.*{task['id']}", server.log())


def test_code_that_is_stuck_in_c_costs_its_worker(tmp_path):
    with Server(tmp_path, "--python", "functions:blocking", "--cancel-grace", "200ms") as server:
        agent = server.agent()
        worker, other = output(agent.send("pid")), agent.send("locked")
        assert said(agent.cancel(begin(agent, "sleep"))) == "so far"
        assert output(agent.send("pid")) != worker
        assert output(agent.send("spared", task=other["id"])) == "spared"
        until(lambda: not Path("/proc", worker).exists())


def test_a_retry_does_not_repeat_the_output(tmp_path):
    options = ["--python", "functions:streaming", "--store", f"sqlite:{tmp_path}/db", "--retries", "1"]
    with Server(tmp_path, *options) as server:
        agent = server.agent()
        task = begin(agent, "retry")
        # The store takes its writes in order, so after this one it has the memo too.
        agent.send("order")
        server.kill()
        server.start()
        until(lambda: state(agent.get(task)) != "WORKING")
        assert output(agent.get(task)) == "so far, from step 1"


def test_parameters(tmp_path):
    with Server(tmp_path, "--python", "functions:blocking", "--param=n:integer", "--param=unit=kg") as server:
        task = server.agent().send([{"text": "params"}, {"data": {"n": 2}}])
        assert parts(task) == [{"data": {"n": 2, "unit": "kg"}}]


def test_the_only_user_sees_the_error(tmp_path):
    with Server(tmp_path, "--python", "functions:blocking", is_shared=False) as server:
        assert "'the secret'" in status(server.agent().send("raise"))


@pytest.mark.parametrize("target", ["functions:shout", "functions.py:shout"])
@pytest.mark.parametrize("options", [["--sandbox"], ["--worker-scope=caller"], ["--work-dir=/"]])
def test_the_card_and_other_options(tmp_path, target, options):
    with Server(tmp_path, "--python", target, *options) as server:
        card = server.agent().card()
        assert (card["name"], card["description"]) == ("functions", "Says it louder, and at once.")
        assert output(server.agent().send("hi")) == "HI"


@pytest.mark.parametrize("target", ["shop.app:agent", "shop/app.py:agent"])
def test_a_package_in_the_strict_sandbox(tmp_path, target):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("NAME = 'shop'")
    (tmp_path / "shop/app.py").write_text(
        "from . import NAME\nimport mark\nagent = lambda _: NAME + mark.END"
    )
    (tmp_path / "mark.py").write_text("END = '!'")
    # The runner needs the standard library's module of this name.
    (tmp_path / "queue.py").write_text("raise SystemExit")
    with Server(tmp_path, "--python", target, "--sandbox", "--allow-read=mark.py", cwd=tmp_path) as server:
        assert output(server.agent().send("hi")) == "shop!"


@pytest.mark.parametrize("verb", ["check", "serve"])
@pytest.mark.parametrize(
    ("arguments", "source", "cause"),
    [
        ("app", "", "write MODULE:NAME"),
        ("nowhere:agent", "", "No module named 'nowhere'"),
        ("nowhere.py:agent", "", "there is no file"),
        ("app:agnet", "agent = str.upper", "has no `agnet`; the nearest is `agent`"),
        ("app:agent", "import missing", "No module named 'missing'"),
        ("app:agent", "def (", "SyntaxError"),
        ("app:agent", "import os; os._exit(0)", "ended during the import"),
        ("app:agent", "agent = 3", "it is of the type int"),
        ("app:agent", "class agent: pass", "name an instance"),
        ("app:agent", "def agent(): pass", "must take (text) or (text, turn)"),
        ("app:agent -- cat", "agent = str.upper", "either this or a command"),
        ("app:agent --remote http://127.0.0.1:1", "agent = str.upper", "not both"),
        ("app:agent --mode acp", "agent = str.upper", "only the mode jsonl"),
    ],
)
def test_faults(tmp_path, verb, arguments, source, cause):
    (tmp_path / "app.py").write_text(source)
    command = [BIN, verb, "--python", *arguments.split()]
    result = subprocess.run(
        command, cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_the_binary_holds_every_module():
    listed = (ROOT / "src/agent/process/python.rs").read_text()
    assert [file.name for file in (ROOT / "python/a2ad").glob("*.py") if f'"{file.stem}"' not in listed] == []
