"""The wheel, in a new environment outside the checkout, with no Rust on the PATH."""

import re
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

    run(re.search("^pip install dist/.*", (ROOT / "README.md").read_text(), re.MULTILINE)[0])
    run(f"BIN=a2ad python {ROOT}/tests/external/examples/check_guide.py {ROOT}/README.md >&2")

    (tmp_path / "app.py").write_text(AGENT)
    options = {"is_shared": False, "variables": variables, "cwd": tmp_path, "binary": "a2ad"}
    with Server(tmp_path, "--python", "app:agent", **options) as server:
        assert run(f"a2ad send hello --addr {server.address}").strip() == "HELLO"
    run("python -c 'import app' && test -f venv/lib/*/site-packages/a2ad/py.typed")
