"""A `text` mode agent: a commit's name on stdin, the log on stdout, the counts in summary.json."""

import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

import repository


class Result(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1


def main() -> None:
    name = sys.stdin.read().strip()
    commit = repository.resolve(name)
    if commit is None:
        sys.exit(f"There is no commit {name!r}.")

    # The server removes this folder however the task ends, so a cancel needs no code here.
    folder = Path(tempfile.mkdtemp(dir=os.environ["A2A_INPUT_DIR"]))
    repository.check_out(commit, folder)
    os.chdir(folder)

    # The type stubs of unittest accept no plain subclass here.
    runner = unittest.TextTestRunner(sys.stdout, verbosity=2, resultclass=Result)  # type: ignore[arg-type]
    result = runner.run(unittest.defaultTestLoader.discover("."))
    assert isinstance(result, Result)

    # The exit code is 0 even if tests failed: the job was to run them, and the verdict is data.
    failed = len(result.failures) + len(result.errors) + len(result.unexpectedSuccesses)
    summary = {"commit": commit, "passed": result.passed, "failed": failed}
    Path(os.environ["A2A_OUTPUT_DIR"], "summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main()
