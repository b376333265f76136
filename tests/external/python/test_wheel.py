"""The wheel, in a new environment outside the checkout, with no Rust on the PATH."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from servers import BIN, ENVIRONMENT, ROOT, Server

AGENT = """
import a2ad

async def agent(text: str, turn: a2ad.Turn) -> str:
    await turn.progress("Working.")
    return text.upper()
"""


def test_the_wheel(tmp_path):
    cargo = Path(__file__).with_name("cargo-without-compiling")
    # maturin moves the file that it is given.
    shutil.copy(BIN, tmp_path / "a2ad")
    stand_in = {"CARGO": str(cargo), "BUILT": str(tmp_path / "a2ad")}
    build = ["maturin", "build", "--profile=dev", "--compression-level=1", "--out", tmp_path / "dist"]
    subprocess.run(build, cwd=ROOT, env={**ENVIRONMENT, **stand_in}, check=True)
    subprocess.run(["python3", "-m", "venv", tmp_path / "venv"], check=True)

    path = f"{tmp_path}/venv/bin:/usr/bin:/bin"
    assert not any(shutil.which(name, path=path) for name in ("cargo", "rustc", "a2ad"))
    variables = {**ENVIRONMENT, "PATH": path}

    def run(command):
        return subprocess.check_output(["bash", "-c", command], cwd=tmp_path, env=variables, text=True)

    readme = (ROOT / "README.md").read_text()

    def documented(start):
        return re.search(f"^{re.escape(start)}(.*\\\\\n)*.*", readme, re.MULTILINE)[0]

    def serving(command):
        arguments = shlex.split(command)[2:]
        return Server(tmp_path, *arguments, is_shared=False, variables=variables, cwd=tmp_path, binary="a2ad")

    run(documented("pip install dist/"))
    with serving(documented("a2ad serve -- ")) as server:
        assert run(f"{documented('a2ad send ')} --addr {server.address}") == "3\n"
        assert '"3\\n"' in run(documented("curl ").replace("localhost:50051", server.address))

    (tmp_path / "app.py").write_text(AGENT)
    with serving(documented("a2ad serve --python ")) as server:
        assert run(f"a2ad send hello --addr {server.address}").strip() == "HELLO"
    run("python -c 'import app' && test -f venv/lib/*/site-packages/a2ad/py.typed")
