"""Runs a crontab's jobs as cron does, without waiting for their time."""

import re
import subprocess
import sys
import time
from pathlib import Path

from harness import PATIENCE_SECONDS, expect

SETTING = re.compile(r"(\w+) *= *(.*)")
JOB = re.compile(r"(?:[\d*,/-]+ +){5}(.*)")
# This ends the command, and cron gives the rest to it as stdin.
BARE_PERCENT = re.compile(r"(?<!\\)%")


def run_twice(crontab: str, home: Path) -> None:
    """The page then shows that the second run made no second task."""
    # It is noon in this zone, so both runs see the same date.
    zone = f"NOON{time.gmtime().tm_hour - 12}"
    variables = {"HOME": str(home), "SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", "TZ": zone}
    for line in crontab.splitlines():
        if setting := SETTING.fullmatch(line):
            variables[setting[1]] = setting[2]
        elif job := JOB.fullmatch(line):
            command, *lines = (part.replace(r"\%", "%") for part in BARE_PERCENT.split(job[1]))
            for run in ("first", "second"):
                done = subprocess.run(
                    ["/bin/sh", "-c", command],
                    cwd=home,
                    env=variables,
                    input="\n".join(lines).encode(),
                    timeout=PATIENCE_SECONDS,
                    check=False,
                )
                expect(f"cron's {run} run of {command}", done.returncode, 0)
        else:
            sys.exit(f"FAIL this is no line of a crontab: {line}")
