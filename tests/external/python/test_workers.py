"""When workers start, and what a cancel does to the threads and processes that a turn has started."""

import re
import signal

import pytest
from servers import AGENTS, Server, output, parts, state, until


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pools")
    variables = {"RELEASE": str(folder / "release")}
    with Server(folder, "--python", "pools:agent", is_shared=False, variables=variables) as server:
        yield server.agent()


def begin(agent, text, sign="began"):
    agent.send("hold")
    task = agent.send(text, wait=False)
    until(lambda: f"{sign}:{task['id']}" in agent.server.log())
    return task


def fate(agent, task):
    return until(lambda: re.search(f"(stopped|finished):{task['id']}", agent.server.log()))[1]


def test_a_pool_gives_its_usual_results(agent):
    named = {"function": 1, "self": 2, "plain": 3, "pool": 4, "fn": 5}
    assert parts(agent.send("results")) == [{"data": [named, ["TypeError", "ZeroDivisionError"], [8, 9]]}]


@pytest.mark.parametrize("text", ["own_pool", "result", "map", "to_thread"])
def test_a_cancel_stops_the_jobs_that_the_turn_waits_for(agent, text):
    task = begin(agent, text)
    assert state(agent.cancel(task)) == "CANCELED"
    assert fate(agent, task) == "stopped"
    assert "did not answer a cancel" not in agent.server.log()


@pytest.mark.parametrize("text", ["background", "shielded", "shielded_process"])
def test_a_cancel_spares_what_the_turn_does_not_wait_for(agent, text):
    task = begin(agent, text)
    assert state(agent.cancel(task)) == "CANCELED"
    agent.send("release")
    agent.server.log_file.with_name("release").touch()
    assert fate(agent, task) == "finished"
    agent.server.log_file.with_name("release").unlink()


def test_a_timeout_is_no_cancel(agent):
    task = begin(agent, "timed_out")
    until(lambda: state(agent.get(task)) == "COMPLETED")
    agent.send("release")
    assert fate(agent, task) == "finished"


def test_a_cancel_spares_a_job_that_another_turn_waits_for(tmp_path):
    with Server(tmp_path, "--python", "pools:agent", "--cancel-grace", "200ms") as server:
        agent = server.agent()
        first, second = begin(agent, "shared"), begin(agent, "shared", "waits")
        # The first turn's thread waits in C, so its worker takes no new turns. This one is there already.
        releaser = agent.send("ask_and_release")
        assert state(agent.cancel(first)) == "CANCELED"
        agent.send("now", task=releaser["id"])
        until(lambda: state(agent.get(second)) != "WORKING")
        assert output(agent.get(second)) == "done"


def test_workers_start_before_the_first_turn(tmp_path):
    config = tmp_path / "a2ad.toml"
    config.write_text(f"[agents.pools]\npython = '{AGENTS}/pools.py:agent'\nworkers = 2")
    with Server(tmp_path, "--config", config) as server:

        def imported():
            return re.findall(r"imported:(\d+)", server.log())

        until(lambda: len(imported()) == 2)
        assert output(server.agent("pools").send("pid")) in imported()[:2]
        server.process.send_signal(signal.SIGHUP)
        until(lambda: len(imported()) == 4)
        assert output(server.agent("pools").send("pid")) in imported()[2:4]
