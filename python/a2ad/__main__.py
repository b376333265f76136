"""The worker that `a2ad serve --python` starts."""

import argparse
import os
import sys

from . import blocking, loader
from .wire import Wire, encode
from .worker import Worker

MAX_DESCRIPTION = 2000


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m a2ad", description="Serves an object as a jsonl worker."
    )
    parser.add_argument("target", help="MODULE:NAME or FILE.py:NAME")
    parser.add_argument("--folder", default=".", help="where the module or the file is")
    parser.add_argument("--show-errors", action="store_true", help="tell callers what an exception says")
    parser.add_argument("--describe", action="store_true", help="print the description as JSON, and exit")
    options = parser.parse_args()
    # A module that reads its own options as it is imported must not get these.
    sys.argv[:] = [options.target]

    # Both come before the agent's import, which may already print or start threads.
    wire = Wire()
    blocking.install()
    try:
        agent = loader.load(options.target, options.folder)
    except loader.CannotServe as cause:
        print(cause, file=sys.stderr, flush=True)
        # A usual exit would wait for any thread that the import has started.
        os._exit(1)
    if options.describe:
        wire.write(b"\n" + encode(agent.description[:MAX_DESCRIPTION]) + b"\n")
        os._exit(0)
    Worker(agent, wire, options.show_errors).serve()


if __name__ == "__main__":
    main()
