"""Runs the package that the binary holds, with nothing installed and no file written.

The server puts each module's source in a variable. This copy beats an installed one, which may be of another version.
"""

import sys

# A file in the working folder must not take the place of a module that the runner needs.
sys.path[:] = [folder for folder in sys.path if folder]

import os
import runpy
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader

PREFIX = "A2A_PYTHON_"
# The agent's own child processes have no use for these variables.
SOURCES = {name[len(PREFIX) :]: os.environ.pop(name) for name in list(os.environ) if name.startswith(PREFIX)}


class Embedded(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        is_ours = (
            fullname.partition(".")[0] == "a2ad" and (fullname.partition(".")[2] or "__init__") in SOURCES
        )
        return spec_from_loader(fullname, self) if is_ours else None

    def get_filename(self, fullname: str) -> str:
        return "<a2ad>/" + (fullname.partition(".")[2] or "__init__") + ".py"

    def get_data(self, path: str) -> bytes:
        return os.fsencode(SOURCES[path[len("<a2ad>/") : -len(".py")]])


if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("this needs Python 3.10 or later, and " + sys.executable + " is older")
sys.meta_path.insert(0, Embedded())
runpy.run_module("a2ad", run_name="__main__")
