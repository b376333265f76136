from dataclasses import replace

import pytest
from catalog import CHROMIUM, LIBREOFFICE, MAKE, TOOLS
from harness import HOME, as_served, in_shell, metadata, new_project, serving


def compare(tool, project, **variables):
    with serving(tool, project, **variables) as send:
        assert as_served(tool, send("alice")) == in_shell(tool, project)

    # The shell has left caches in the server's HOME, and what it built in the project.
    with (project / "NOTES").open("a") as notes:
        notes.write("three\n")
    with serving(tool, project, **variables) as send:
        first, second = (as_served(tool, send("bob")) for _ in range(2))
    assert first == second == in_shell(tool, project)


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool.name)
def test_a_tool_answers_as_in_a_shell(tool):
    compare(tool, new_project(tool.project))


@pytest.mark.parametrize(
    ("tool", "path"),
    [(MAKE, "projects/c/square"), (LIBREOFFICE, "/tmp/OSL_PIPE_"), (CHROMIUM, "/proc/")],
    ids=["make", "libreoffice", "chromium"],
)
def test_a_tool_that_is_hindered_fails_with_its_path(tool, path, capfd):
    with serving(tool, new_project(tool.project)) as send:
        task = send("alice")
    assert task["status"]["state"] == "TASK_STATE_FAILED"
    assert metadata(task)["a2ad.reason"] == "sandbox"
    log = capfd.readouterr().err.splitlines()
    assert any("refused a write" in line and path in line for line in log), log


def test_the_recipe_for_libreoffice():
    project = new_project(LIBREOFFICE.project)
    (HOME / "tmp").mkdir()
    compare(replace(LIBREOFFICE, options="--allow-write /tmp"), project, TMPDIR=str(HOME / "tmp"))
